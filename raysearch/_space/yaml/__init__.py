"""Reads a search-space file as plain values, with its overrides and its `${...}` macros.

Start with `document.py`.
"""
