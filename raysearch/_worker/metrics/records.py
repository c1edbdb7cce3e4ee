"""What every source of metrics gives: records of named numbers."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..._base.nested import flatten
from ..clock import Moment
from .words import EPOCH, GROUPS, STEP, Words, role_of, words_in

NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+\.\d+|\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf)\b)"
_NUMERIC = re.compile(rf"\s*({NUMBER})\.?\s*%?\s*", re.I)
TENSOR = (
    rf"(?:tf\.)?(?:tensor|array|np\.float\d+)\(\[*({NUMBER})\.?\]*"
    r"(?:, *[a-z](?:[^()]|\([^()]*\))*)?\)"
)
"""The ways in which tensors and arrays print one number."""
_TENSOR = re.compile(TENSOR, re.I)
_COUNT = re.compile(r"(\d+) */ *(\d+)")

COUNTED = ""
"""Stands for the name of a counter, in a record that is not told apart by that name."""
LONGEST_SAMPLE = 400


class Field(NamedTuple):
    """One named number."""

    name: str
    value: float | None
    """None if it was written so that it could be read in two ways, as 1,234."""
    tags: Words = ()
    """The words around it that say which one it is, such as `val` or `ema`."""
    mean: float | None = None
    """A second number in brackets, as meters print their running mean."""
    rounding: float = 0.0
    """How far the true value may lie from the printed one."""
    logged: bool = True
    """Whether it is worth logging beside the metric."""


class Position(NamedTuple):
    """How far a pass over the data has come."""

    done: float
    total: float


@dataclass(slots=True, kw_only=True)
class Record:
    """The numbers of one line, row, event or call."""

    fields: list[Field]
    at: Moment
    sample: str = ""
    """How a message shows it."""
    origin: Words = ()
    """The parts of its file's path."""
    epoch: float | None = None
    epochs: float | None = None
    """How many epochs it says there will be."""
    blanks: Words = ()
    """The names that it gives with an empty cell, or with `null`."""
    purges_from: float | None = None
    """It withdraws the values of its origin from this step on, as a restarted writer does."""
    step: tuple[float, ...] = ()
    counters: Words = ()
    """What the epoch and the step are called in a printed line."""
    layout: str = ""
    """For a row, the header of its table."""
    position: Position | None = None
    bar_from: float | None = None
    """For a progress bar, the share that was done when this stretch of it began."""
    interim: bool = False
    """It is a state of a progress bar that was soon drawn over."""
    heading: tuple[int, Words] = (0, ())
    """The line number and the words of the nearest heading above it."""
    indent: int = 0
    opens_epoch: bool = False
    """It is a title such as `Epoch 3/10`, which comes before that epoch's numbers."""
    deliberate: bool = False
    """It is a call to a logger, so it counts whatever its epoch and its step are."""
    prose: bool = False
    """It is free text, where a number may be anything."""


class Source(Protocol):
    """A place where a program may put its metrics."""

    @property
    def active(self) -> bool:
        """Whether the program has begun to use it."""

    def read(self, ended: bool) -> Iterator[Record]:
        """Yields what was written since the last call. `ended` says that no more will come."""


def parse_number(text: str) -> float | None:
    """Returns the number that the text consists of, if it is one."""
    found = _NUMERIC.fullmatch(text) or _TENSOR.fullmatch(text.strip())
    return float(found[1].replace(",", "")) if found else None


def parse_count(text: str) -> Position | None:
    """Returns what a text such as `3/10` says."""
    found = _COUNT.fullmatch(text.strip())
    return Position(float(found[1]), float(found[2])) if found else None


def rounding_of(text: str) -> float:
    """Returns half a unit of the last printed digit.

    >>> rounding_of("0.25"), rounding_of("2.5e2")
    (0.005, 5.0)
    """
    digits, _, exponent = text.lower().strip(" %.").partition("e")
    return float(f"0.{'0' * len(digits.partition('.')[2])}5e{exponent or 0}")


def record_of(values: Mapping[Any, Any], at: Moment, tags: Iterable[str] = ()) -> Record:
    """Makes a record of a row or a JSON object. A text such as `phase: val` tags its numbers."""
    record, numbers, tags = Record(fields=[], at=at), {}, list(tags)
    for name, value in flatten(values).items():
        kind = re.split(r"[/.]", name.lower())[-1].strip("_ ")
        number = _number(value)
        if number is None and isinstance(value, str):
            count = parse_count(value)
            if count and (kind in EPOCH or kind in STEP):
                number = count.done
                record.epochs = count.total if kind in EPOCH else record.epochs
            elif kind in GROUPS or (value.isalpha() and role_of([value.lower()])):
                tags += words_in(value)
        if number is None:
            record.blanks += (name,) if value in (None, "") else ()
            continue
        numbers[name] = number
        if kind in EPOCH:
            record.epoch = number
        elif kind in STEP:
            record.step += (number,)
        elif kind in GROUPS:
            tags.append(f"{kind}-{number:g}")
    if record.epoch is not None or record.step:
        record.counters = (COUNTED,)
    record.fields = [Field(name, number, tuple(tags)) for name, number in numbers.items()]
    return record


def _number(value: Any) -> float | None:
    if isinstance(value, str):
        return parse_number(value)
    # A larger integer may overflow a float.
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 1000):
        return float(value)
    return None
