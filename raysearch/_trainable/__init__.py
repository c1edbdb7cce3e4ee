"""The classes and helpers that trainables are written with. Start with `trainable.py`."""
