"""The problem of a study: all that is not searched, such as the code and the data.

Scores compare only within one problem. Start with `description.py`, which says what a problem
consists of, and `leaderboard.py`, which decides which stored trials can still win.
"""
