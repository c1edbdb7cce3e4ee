"""Reads the search spaces that were written for other tuners.

Start with `wandb_sweep.py`, which turns a whole file into one of ours.
"""
