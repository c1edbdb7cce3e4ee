"""Runs a study: the main loop, its trials and its slots. It does not import Ray.

Start with `loop.py`, and then `driver.py`.
"""
