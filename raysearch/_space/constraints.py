"""A limit on a metric, which a trial must keep to win."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Constraint:
    """The least and the most that a metric may be. Both are included, and either may be None."""

    metric: str
    min: float | None = None
    max: float | None = None

    def is_met(self, value: float | None) -> bool:
        """Return whether the value keeps the limits. One that is missing or not finite does not."""
        if value is None or not math.isfinite(value):
            return False
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)

    def excesses(self, value: float | None) -> list[float]:
        """Return how far the value lies beyond each limit: negative inside, and NaN if unknown.

        An excess is close to the logarithm of value / limit, so metrics of any unit can be added.
        """
        limits = [(sign, at) for sign, at in ((-1, self.min), (1, self.max)) if at is not None]
        if value is None or not math.isfinite(value):
            return [math.nan if value is None else math.inf for _ in limits]
        excesses = []
        for sign, limit in limits:
            unit = abs(limit) / 10 or 1
            excesses.append(sign * (math.asinh(value / unit) - math.asinh(limit / unit)))
        return excesses

    def violation(self, value: float | None) -> str:
        """Describe a value that does not meet the constraint."""
        if value is None:
            return f"{self.metric} was not reported"
        if not math.isfinite(value):
            return f"{self.metric} is {value}"
        is_above = self.max is not None and value > self.max
        side, limit = ("above", self.max) if is_above else ("below", self.min)
        shown = f"{value:.4g}" if not self.is_met(float(f"{value:.4g}")) else repr(value)
        return f"{self.metric} is {shown}, {side} the limit of {limit:.12g}"

    def __str__(self) -> str:
        if self.max is None:
            return f"{self.metric} >= {self.min:.12g}"
        least = "" if self.min is None else f"{self.min:.12g} <= "
        return f"{least}{self.metric} <= {self.max:.12g}"
