"""Fingerprints, by which a study knows that its code or its data has changed.

`data.py` has those of files and folders, `code.py` those of source files, and `objects.py` those of
code that was given from Python. Studies store them, so no function here may change its results.
"""
