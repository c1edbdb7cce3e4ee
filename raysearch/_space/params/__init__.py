"""The `params` block of a search space: its distributions, and single points in it.

Start with `tree.py`.
"""
