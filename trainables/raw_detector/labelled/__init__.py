"""Finds, reads and batches labelled images. Start with `catalogue.py`, and then `dataset.py`."""
