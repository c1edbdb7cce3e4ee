"""What the user sees in the terminal: the plan, the progress and the outcome of a study.

Start with `plan.py`, `progress.py` and `outcome.py`, in that order.
"""
