"""Looks in a file for the samples that the hook took of the weights, whatever the file's format."""

import math
import mmap
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

Samples = list[list[float]]
"""For each optimiser, the first few values of one tensor that it trains."""

_NUMBER = re.compile(rb"-?\d+\.\d+(?:e-?\d+)?")
_LONGEST_TEXT = 2**20
_ROUNDED = 1e-4
"""How far a value that was written as text may lie from the weight."""


def samples_in(file: Path, samples: Samples, is_text: bool) -> frozenset[int]:
    """Return the places, among `samples`, of those that the file holds."""
    with _mapped(file) as content:
        numbers = _numbers_in(content) if is_text else []
        return frozenset(
            place
            for place, values in enumerate(samples)
            if any(content.find(form) >= 0 for form in _forms(values)) or _listed(values, numbers)
        )


def update_held_by(file: Path, earlier: Mapping[int, Samples], is_text: bool) -> int | None:
    """Return the count of updates, among those given, whose weights the file holds."""
    if is_text:
        with _mapped(file) as content:
            numbers = _numbers_in(content)
        listed = (u for u, samples in earlier.items() if any(_listed(v, numbers) for v in samples))
        return next(listed, None)
    updates = {
        form: update
        for update, samples in earlier.items()
        for values in samples
        for form in _forms(values)
    }
    if not updates:
        return None
    with _mapped(file) as content:
        found = re.search(b"|".join(map(re.escape, updates)), content)
        return updates[found[0]] if found else None


def _is_telling(values: list[float]) -> bool:
    """Any file may hold whole numbers, such as zeros."""
    return all(map(math.isfinite, values)) and any(value % 1 for value in values)


def _forms(values: list[float]) -> Iterator[bytes]:
    """Yield the bytes of the values as float32, as float64, and as a pickled list."""
    if _is_telling(values):
        with suppress(OverflowError):
            yield struct.pack(f"<{len(values)}f", *values)
        yield struct.pack(f"<{len(values)}d", *values)
        yield b"G".join(struct.pack(">d", value) for value in values)


def _numbers_in(content: mmap.mmap) -> list[float]:
    return [*map(float, _NUMBER.findall(content[:_LONGEST_TEXT]))]


def _listed(values: list[float], numbers: list[float]) -> bool:
    starts = range(len(numbers) - len(values) + 1) if _is_telling(values) else ()
    return any(
        all(abs(value - numbers[start + i]) <= _ROUNDED for i, value in enumerate(values))
        for start in starts
    )


@contextmanager
def _mapped(file: Path) -> Iterator[mmap.mmap]:
    with (
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        yield content
