"""Decides what to run next. Its code takes plain values and returns a decision, with no I/O.

Start with `run.py`, a trial as this package sees it, and then `schedulers/`.
"""
