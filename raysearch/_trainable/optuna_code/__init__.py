"""Recognises and loads code that was written for Optuna. Start with `objectives.py`."""
