"""Opens studies of format 1, which release 0.1.0 stored. Start with `record.py`."""
