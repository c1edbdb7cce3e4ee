"""Turns a search-space file into a checked `Space`, without importing anything heavy.

Start with `settings.py`, which declares every key, and then `space.py`.
"""
