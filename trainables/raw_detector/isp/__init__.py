"""The image pipeline in front of the detector, and its policy. Start with `filters.py`."""
