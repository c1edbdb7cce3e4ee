"""Runs inside a user's program or function, and tells the worker what that code does.

Everything goes down one ordered stream (`stream.py`), so the worker knows after how many optimiser
updates each line was printed and each file was saved. Start with `observer.py`.

A program may run in any Python from 3.7, without raysearch. So this package imports only the
standard library, and its own modules by relative names. A fault in it must never end a training.
"""
