"""Recognises and loads code that was written for Optuna."""
