"""A trial's peak of GPU memory. It imports no torch, since a function may not use any."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_earlier = 0
"""The peak, in bytes, before torch's own counter was last reset."""


def peak_mb() -> float | None:
    """Return the most that tensors have taken since `forget`, or None if no GPU is in use."""
    cuda = _cuda()
    return max(_earlier, cuda.max_memory_allocated()) / 1e6 if cuda else None


def forget() -> None:
    _count_from(0)


@contextmanager
def uncounted() -> Iterator[None]:
    """Leave out what the block takes beyond the trial's needs, and keep the peak from before it.

    A replay of a graph allocates nothing, so only the steps before it show what a step takes.
    """
    cuda = _cuda()
    before = max(_earlier, cuda.max_memory_allocated()) if cuda else 0
    try:
        yield
    finally:
        _count_from(before)


def _count_from(peak: int) -> None:
    global _earlier
    _earlier = peak
    if cuda := _cuda():
        cuda.reset_peak_memory_stats()


def _cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None
