"""Looks in a file for the samples that the hook took of the weights, whatever the file's format."""

import math
import mmap
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

Samples = list[list[float]]
"""For each optimiser, the first few values of one tensor that it trains."""
Sample = tuple[float, ...]

_NUMBER = re.compile(rb"-?\d+\.\d+(?:e-?\d+)?")
_LONGEST_TEXT = 2**20
_FEWEST_BYTES = 8
"""Any large file holds a shorter run of bytes by chance."""
_ROUNDED = 1e-4
"""How far a value that was written as text may lie from the weight."""


class ScoredWeights(NamedTuple):
    """The weights that a report may be the score of."""

    trained: frozenset[Sample]
    validated: frozenset[Sample]
    """Those of the networks that were put in `eval` mode for it, which may be averaged copies."""


def samples_in(file: Path, samples: Iterable[Sequence[float]], is_text: bool) -> frozenset[Sample]:
    """Return those of a few samples that the file holds."""
    with _mapped(file) as content:
        numbers = _numbers_in(content) if is_text else []
        return frozenset(
            tuple(values)
            for values in samples
            if any(content.find(form) >= 0 for form in _forms(values)) or _listed(values, numbers)
        )


def many_samples_in(file: Path, samples: Iterable[Sample], is_text: bool) -> frozenset[Sample]:
    """Return the same as `samples_in`, from one slower pass through the file."""
    if is_text:
        return samples_in(file, samples, is_text)
    if not (forms := {form: values for values in samples for form in _forms(values)}):
        return frozenset()
    with _mapped(file) as content:
        found = re.findall(b"|".join(map(re.escape, forms)), content)
    return frozenset(forms[form] for form in found)


def _is_telling(values: Sequence[float]) -> bool:
    """Any file may hold whole numbers, such as zeros."""
    return all(map(math.isfinite, values)) and any(value % 1 for value in values)


def _forms(values: Sequence[float]) -> Iterator[bytes]:
    """Yield the bytes of the values in each type of float that holds them, and as a pickle."""
    if _is_telling(values):
        with suppress(OverflowError):
            yield (single := struct.pack(f"<{len(values)}f", *values))
            if 2 * len(values) >= _FEWEST_BYTES:
                if not any(single[0::4] + single[1::4]):  # bfloat16 is a float32's upper half
                    yield b"".join(single[at + 2 : at + 4] for at in range(0, len(single), 4))
                half = struct.Struct(f"<{len(values)}e")
                if half.unpack(half.pack(*values)) == tuple(values):
                    yield half.pack(*values)
        yield struct.pack(f"<{len(values)}d", *values)
        yield b"G".join(struct.pack(">d", value) for value in values)


def _numbers_in(content: mmap.mmap) -> list[float]:
    return [*map(float, _NUMBER.findall(content[:_LONGEST_TEXT]))]


def _listed(values: Sequence[float], numbers: list[float]) -> bool:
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
