"""`raysearch check`: rehearses one short trial, or reads a log. Start with `command.py`."""

from .command import run_check

__all__ = ["run_check"]
