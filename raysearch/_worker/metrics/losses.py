"""The numbers that a training prints and logs, where another command gives its metric."""

import math
from collections import Counter, deque

from ..clock import Clock, Moment
from ..events import Event
from ..reading import Reading
from .extras import numbers_of
from .records import Record, record_of
from .sources.printed import Printed
from .words import EPOCH, STEP

_MOST_NAMES = 100


class Losses:
    """Keeps the mean of each number since the last step, for the curves. It makes no reports."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._printed = clock, Printed()
        self._stretches: deque[tuple[int, Counter[str], Counter[str]]] = deque()
        """Each begins at a write, and has its place in the stream and each name's sum and count."""
        self._begin_stretch(0)

    def take(self, event: Event) -> None:
        if event["kind"] == "logged":
            self._add(record_of(event["values"], Moment()))
        elif event["kind"] in ("writing", "moving"):
            if not self._stretches[-1][2]:
                self._stretches.pop()
            self._begin_stretch(self._clock.order + 1)  # which the write is about to get

    def feed(self, text: str, at: Moment) -> list[Reading]:
        self._printed.feed(text, at)
        for record in self._printed.read(ended=False):
            if record.at.update or record.counters or record.position:  # the rest are settings
                self._add(record)
        return []

    def poll(self) -> list[Reading]:
        return []

    def finish(self, succeeded: bool = True) -> list[Reading]:
        return []

    def take_means(self, saved_at: int) -> dict[str, float]:
        """Returns the means of what came before the saving at this place in the stream."""
        sums, counts = Counter[str](), Counter[str]()
        while self._stretches and self._stretches[0][0] < saved_at:
            _, more, how_many = self._stretches.popleft()
            sums.update(more)
            counts.update(how_many)
        if not self._stretches:
            self._begin_stretch(self._clock.order)
        means = {f"train/{name}": total / counts[name] for name, total in sums.items()}
        return {name: mean for name, mean in means.items() if math.isfinite(mean)}

    def _begin_stretch(self, order: int) -> None:
        self._stretches.append((order, Counter(), Counter()))

    def _add(self, record: Record) -> None:
        _, sums, counts = self._stretches[-1]
        for name, value in numbers_of(record).items():
            if (name in sums or len(sums) < _MOST_NAMES) and name.lower() not in EPOCH | STEP:
                sums[name] += value  # type: ignore[assignment]
                counts[name] += 1
