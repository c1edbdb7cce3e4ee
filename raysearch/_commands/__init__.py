"""The commands of `raysearch`, one module for each.

Start with `cli.py`, which parses the arguments. `tune` and `train` go on to `_launch.py`.
"""
