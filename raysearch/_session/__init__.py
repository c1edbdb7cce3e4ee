"""One run of a study: it opens the record, starts a backend, and runs the driver to its end.

Start with `session.py`.
"""
