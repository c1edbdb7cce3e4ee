"""Trains a `Trainable` class. Start with `class_runner.py`."""
