"""Runs a user's script just far enough to learn what settings it takes.

Start with `spaces.py`, which gives a search space its program's parser. `run.py` makes one run,
with `_hook/asking` inside the script.
"""

from .spaces import scoring_parsers, with_parsers

__all__ = ["scoring_parsers", "with_parsers"]
