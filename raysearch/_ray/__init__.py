"""The Ray backend, which runs the slots. No other package imports Ray. Start with `backend.py`."""
