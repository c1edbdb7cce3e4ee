"""A folder for a program's PYTHONPATH. See `imposed.py`."""
