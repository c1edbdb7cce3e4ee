"""Errors, files, signals, GPUs and the console, which every other package uses.

The modules stand alone. Start with `errors.py`.
"""
