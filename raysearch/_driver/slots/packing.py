"""How many trials share a GPU: one more for as long as they fit and it pays."""

from collections import defaultdict
from statistics import median

_SAMPLES = 2
"""The reports of each trial on a GPU that are timed before a decision."""
_LEAST_GAIN = 1.1
"""Another trial must raise the GPU's steps a second by this factor. Less may be noise."""
_USABLE_MEMORY = 0.85
"""The rest is left for CUDA's own needs, and for trials that take more than those so far."""


class Packing:
    """A search for the number of trials on a GPU that makes the most steps a second.

    `allowed` slots may be open on each GPU. It rises only if `most` is above `start`.
    """

    def __init__(self, start: int, most: int) -> None:
        self.allowed, self._most = start, max(start, most)
        self._step_s: dict[int, list[float]] = defaultdict(list)
        self._memory = 0.0
        self._is_capped = most <= start

    def observe(self, sharing: int, step_s: float, memory: float) -> None:
        """Note a report's seconds a step among `sharing` busy trials, and its share of memory."""
        self._memory = max(self._memory, memory)
        if self._is_capped or sharing != self.allowed:
            return
        self._step_s[sharing].append(step_s)
        if len(self._step_s[sharing]) < _SAMPLES * sharing:
            return
        if sharing > 1 and self._rate(sharing) < _LEAST_GAIN * self._rate(sharing - 1):
            self.cap(sharing - 1)
        elif sharing < self._most and (sharing + 1) * self._memory <= _USABLE_MEMORY:
            self.allowed += 1
        else:
            self.cap(sharing)

    def cap(self, at_most: int) -> None:
        """End the search, with no more than so many trials on a GPU."""
        self.allowed, self._is_capped = max(1, min(self.allowed, at_most)), True

    def _rate(self, sharing: int) -> float:
        return sharing / median(self._step_s[sharing])
