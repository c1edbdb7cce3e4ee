"""Watches and sets the torch optimisers of the user's code: their rates and their weights.

Start with `weights.py`.
"""
