"""The schedulers, which decide which trial trains next and how far.

Start with `scheduler.py`, their base class, and then `halving.py`, the simplest of them.
"""
