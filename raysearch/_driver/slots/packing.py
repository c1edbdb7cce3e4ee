"""How many trials share a GPU: one more for as long as they fit and it pays."""

from collections import defaultdict
from statistics import median

_SAMPLES, _LEAST_GAIN, _USABLE_MEMORY = 2, 1.1, 0.85


class Packing:
    """`allowed` slots may be open on each GPU. It rises only if `most` is above `start`."""

    def __init__(self, start: int, most: int) -> None:
        self.allowed, self._most = start, max(start, most)
        self._step_s: dict[int, list[float]] = defaultdict(list)
        self._memory = 0.0
        self._settled = most <= start

    def observe(self, sharing: int, step_s: float, memory: float) -> None:
        """A report's seconds a step among `sharing` busy trials, and its peak share of memory."""
        self._memory = max(self._memory, memory)
        if self._settled or sharing != self.allowed:
            return
        self._step_s[sharing].append(step_s)
        if len(self._step_s[sharing]) < _SAMPLES * sharing:
            return
        if sharing > 1 and self._rate(sharing) < _LEAST_GAIN * self._rate(sharing - 1):
            self.settle(sharing - 1)
        elif sharing < self._most and (sharing + 1) * self._memory <= _USABLE_MEMORY:
            self.allowed += 1
        else:
            self.settle(sharing)

    def settle(self, at_most: int) -> None:
        self.allowed, self._settled = max(1, min(self.allowed, at_most)), True

    def _rate(self, sharing: int) -> float:
        return sharing / median(self._step_s[sharing])
