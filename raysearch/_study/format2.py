"""Gives what format 2 (release 0.2.0) stored today's form, as it is read."""

import json
from typing import Any

from .copies import is_sealed, sealed
from .notes import Notes
from .problem.input_files import name_within


def upgrade_line(line: bytes) -> bytes:
    """Add the checksum that a line of a record or a request lacked.

    A line whose checksum is wrong keeps that as a key too many, by which its reader rejects it.
    """
    try:
        return line if is_sealed(line) else sealed(json.loads(line))
    except ValueError:
        return b""


def upgrade_notes(notes: Notes) -> Notes:
    """Forget a metric's curve that was chosen with no count of updates. It is chosen anew."""
    source, _, curve = notes.get("decided", {}).get("metric_from", "").partition("\t")
    if curve and "trained" not in json.loads(curve):
        notes["decided"]["metric_from"] = source
    return notes


def upgrade_problems(stored: dict[str, Any]) -> dict[str, Any]:
    """Count what a program had downloaded into each of its inputs as files that trials write."""
    if downloads := stored.pop("downloads", None):
        names = [name_within(name, key) for name, keys in downloads.items() for key in keys]
        stored.setdefault("inputs", {})["written"] = [*names, *(f"{name}/" for name in names)]
    return stored
