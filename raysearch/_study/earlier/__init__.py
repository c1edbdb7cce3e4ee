"""Reads the runs of other tools, for `search.learn_from`."""
