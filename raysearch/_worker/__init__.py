"""Runs a trial's code in a worker. It does not import Ray."""
