"""Runs a trial's code in a worker. It does not import Ray.

Start with `messages.py`, which has all that the driver and a worker say to each other. `classes/`
runs a class, and `loop/` runs a function or a program.
"""
