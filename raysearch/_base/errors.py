"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, a value or a data set cannot be used. The message names the cause and the way out.

    The command line prints it without a traceback and exits with status 2.
    """


class StudyError(RuntimeError):
    """A study broke, or none of its trials succeeded (exit status 1)."""


def suggest(word: object, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them when none is near."""
    names = {name.lower(): name for name in valid}
    if near := difflib.get_close_matches(str(word).lower(), names, n=1):
        return f"Did you mean '{names[near[0]]}'?"
    return f"Choose from: {', '.join(names.values())}." if names else "None is accepted here."


def brief(error: object) -> str:
    """Return as much of a foreign error's text as one of our messages has room for."""
    return str(error)[:200]
