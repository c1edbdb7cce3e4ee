"""Runs a training function in the worker's own process. Start with `function.py`."""
