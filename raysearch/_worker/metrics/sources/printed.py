"""The program's output as a source of metrics."""

import json
import re
from collections.abc import Iterator, Sequence
from copy import copy

from ...._space.program.code_checks import unnamed_groups
from ...clock import Moment
from ...reading import Reading, Unreadable
from ..query import Query
from ..records import LONGEST_SAMPLE, Record, record_of
from ..words import ANNOUNCING, EPOCH, STEP, Words, role_of
from .prose import parse_line
from .screen import Line, Screen
from .tables import Tables

_EPOCH_TITLE = re.compile(r"(?i)(?:^|\W)epoch \[?\d+\]?(?: ?(?:/|of) ?\d+\]?)?[\s=*#-]*$")
_EPOCHS = re.compile(rf"\b(?:{'|'.join(sorted(EPOCH))})(?:\(\w+\))?\W*([\d.]+)")
_DIGITS = re.compile(r"(?<![^\W_])\d+")
"""Numbers, but not the digits of a name such as `Set14`."""
_LONGEST_HEADING, _LONGEST_PROSE, _MOST_SHAPES = 10, 8000, 200


class Printed:
    """Turns output into records: lines of JSON, rows of tables, and free text."""

    active = True

    def __init__(self, metric: str | None = None, others: Sequence[str] = ()) -> None:
        """With no `metric`, every number is needed."""
        self._names = [Query.of(name).name for name in (metric, *others)] if metric else [""]
        self._screen, self._tables = Screen(self._names[0]), Tables()
        self._shapes: dict[str, tuple[Record, Words]] = {}
        """What was read of earlier lines that have no number that is needed."""
        self._records: list[Record] = []
        self._number = self._measured_at = 0
        self._heading: tuple[int, Words] = (0, ())
        self._above: tuple[int, Words] = (0, ())
        """The indent and the words of the last line, if it had no measurement."""

    def feed(self, text: str, at: Moment) -> None:
        """Takes a piece of output."""
        self._records += map(self._parse, self._screen.feed(text, at))

    def read(self, ended: bool) -> Iterator[Record]:
        records, self._records = self._records, []
        yield from records

    def _parse(self, line: Line) -> Record:
        self._number += 1
        text = line.text[:_LONGEST_PROSE]
        record, lead = self._read(line.text, line.at)
        record.at = line.at
        record.sample, record.indent = text.strip()[:LONGEST_SAMPLE], len(text) - len(text.lstrip())
        if line.position:
            record.position, record.bar_from, record.step = line.position, line.bar_from, ()
        record.interim = line.interim
        record.opens_epoch = bool(line.position or _EPOCH_TITLE.search(text))

        if self._above[1] and record.indent > self._above[0]:
            self._heading = (self._number - 1, self._above[1])
        # A heading is of the block of numbers below it, and a line of progress ends a block.
        progresses = _measures(record) and bool(record.counters or record.position)
        is_stale = progresses and self._measured_at > self._heading[0]
        record.heading = (0, ()) if is_stale else self._heading
        if progresses:
            self._heading = (0, ())
        if _measures(record):
            self._measured_at = self._number
        is_title = not _measures(record) and len(lead) <= _LONGEST_HEADING
        words = lead if is_title and not ANNOUNCING.intersection(lead) else ()
        self._above = (record.indent, words)
        if words and (role_of(words) or re.search(r": *\w*$", text)):
            self._heading = (self._number, words)
        return record

    def _read(self, text: str, at: Moment) -> tuple[Record, Words]:
        """Parses a line, unless one that differs only in numbers of no interest came before."""
        if record := _from_json(text, at):
            return record, ()
        text = text[:_LONGEST_PROSE]
        lower = text.lower()
        is_needed = any(name in lower for name in self._names)
        shape = "" if is_needed else repr(_EPOCHS.findall(lower)) + _DIGITS.sub("0", lower)
        if known := self._shapes.get(shape):
            self._tables.skip()
            return copy(known[0]), known[1]
        if record := self._tables.read(text, at):
            return record, ()
        record, lead = parse_line(text, at)
        if ANNOUNCING.intersection(lead) and not _measures(record):
            record.epoch = None  # "best epoch: 3" does not start an epoch
        if is_needed and self._tables.has_header:
            self._shapes.clear()  # they may be its rows from now on
        if shape and _DIGITS.search(text) and not self._tables.has_header:
            if len(self._shapes) > _MOST_SHAPES:
                self._shapes.clear()
            self._shapes[shape] = (copy(record), lead)
        return record, lead


def _measures(record: Record) -> bool:
    return any(field.name.lower() not in EPOCH | STEP for field in record.fields)


def _from_json(text: str, at: Moment) -> Record | None:
    """Reads a JSON object, which may follow a logger's prefix."""
    prefix, brace, rest = text.partition("{")
    if not brace or not rest.endswith("}"):
        return None
    try:
        values = json.loads(brace + rest)
    except (ValueError, RecursionError):
        return None
    before, lead = parse_line(prefix[:_LONGEST_PROSE], at)
    record = record_of(values, at, lead)
    record.fields += before.fields
    record.epoch = before.epoch if record.epoch is None else record.epoch
    record.epochs = record.epochs or before.epochs
    record.step = record.step or before.step
    record.counters = record.counters or before.counters
    return record


class Matches:
    """Reads the lines that match the user's `pattern`. Each is a report."""

    def __init__(self, pattern: str, metric: str) -> None:
        self._pattern, self._metric, self._screen = re.compile(pattern), metric, Screen()

    def feed(self, text: str, at: Moment) -> list[Reading]:
        lines = (line for line in self._screen.feed(text, at) if not line.overwritten)
        matches = ((self._pattern.search(line.text), line.at) for line in lines)
        return [Reading(self._numbers(found), at=printed) for found, printed in matches if found]

    def _numbers(self, found: re.Match[str]) -> dict[str, float]:
        groups = found.groupdict()
        if self._metric not in groups:
            groups[self._metric] = found[unnamed_groups(self._pattern)[0]]
        try:
            return {name: float(text) for name, text in groups.items() if text is not None}
        except ValueError as error:
            raise Unreadable(
                f"a group of the pattern is not a number ({error}). Fix the pattern."
            ) from None
