"""Exports, and the commands that use a trained model. Start with `commands.py`."""
