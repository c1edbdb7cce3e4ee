"""Refuses a search whose metric holds a searched loss weight: the least weight would win it.

Start with `verdict.py`.
"""

from .verdict import announce_experiment, check_metric

__all__ = ["announce_experiment", "check_metric"]
