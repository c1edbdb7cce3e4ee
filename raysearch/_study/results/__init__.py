"""What a study has found, worked out from its record: the trials, the winner and the verdict.

Start with `study.py`, which the commands read. `public.py` is what users get in Python.
"""
