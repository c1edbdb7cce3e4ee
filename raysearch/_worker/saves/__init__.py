"""Keeps the model that belongs to each report. Start with `held_models.py`."""
