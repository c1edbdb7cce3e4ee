"""Reads the earlier runs that `search.learn_from` names. Start with `warm_start.py`."""
