"""Lets a space use Ray Tune's own schedulers and searchers. Start with `given_objects.py`."""
