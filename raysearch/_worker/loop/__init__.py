"""Runs code that has a training loop of its own, whether it is a function or a program.

Start with `runner.py`, and then `trial.py`, which takes the code from one pause to the next.
"""
