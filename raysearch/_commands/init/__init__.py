"""`raysearch init`: drafts a search space for a script, or copies one that ships.

`survey.py` runs the script, `settings.py` finds where its settings lie, `roles.py` and `metric.py`
say what they mean, and `draft.py` writes the file.
"""

from .command import shipped_examples, write_starter

__all__ = ["shipped_examples", "write_starter"]
