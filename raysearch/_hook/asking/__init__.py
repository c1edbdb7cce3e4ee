"""Tells what settings a program takes, and ends it. This serves a run that only asks, not a trial.

`parsers.py` describes the parsers of the usual libraries, `settings.py` what the program holds when
its training begins, and `question.py` decides when enough is known.
"""
