"""Follows the metric in one source: finds its curve, and then hands out its reports."""

import json
import re
import time
from collections.abc import Sequence

from ..clock import Clock, Moment
from ..reading import Reading, Unreadable
from .choice import all_curves, candidates, refusal, sample_of
from .collector import Collector
from .curves import Curve, Selection
from .records import Source
from .series import Point, Series

TRAILING_S = 0.3
"""How long a report waits for the numbers that follow its metric."""


class Track:
    """The metric's curves in one source, and the reports of the one that is chosen."""

    def __init__(
        self,
        source: Source,
        where: str,
        metric: str,
        others: Sequence[str],
        steps: int | None,
        clock: Clock,
    ) -> None:
        self.source, self.where = source, where
        self.collector = Collector(metric, clock, others)
        self._metric, self._others, self._steps = metric, others, steps
        self.selection: Selection | None = None
        self._series: Series | None = None
        self._awaited: Sequence[str] = others
        """The other metrics that are expected to follow the metric."""
        self._waiting: tuple[Point, float] | None = None

    def read(self, ended: bool = False) -> None:
        """Takes in what the source has gained."""
        self.collector.forget_untrained()
        for record in self.source.read(ended):
            self.collector.add(record)
        if ended:
            self.collector.finish()

    def curves(self) -> list[Curve]:
        """Returns the curves whose name ends as the metric's does."""
        return all_curves(self.collector, self._steps)

    def candidates(self) -> list[Curve]:
        """Returns the curves that the metric's name may mean, by what has come so far."""
        return candidates(self.curves(), self.collector.query)

    def refuse(self, metric_fits: list[Curve]) -> Unreadable:
        curves = self.curves()
        same = {(curve.series, curve.selection): curve for curve in curves}
        rivals = [same.get((curve.series, curve.selection), curve) for curve in metric_fits]
        return Unreadable(refusal(self._metric, rivals, curves, self.where))

    def follow(self, curve: Curve) -> None:
        self._follow(curve.series, curve.selection)

    def _follow(self, series: Series, selection: Selection) -> None:
        self._series, self.selection = series, selection
        for other in self.collector.series:
            other.is_kept = series in (other, other.counts and other.counts.series)

    def recognise(self, known: Selection) -> bool:
        """Follows the curve that an earlier trial found, if it has appeared."""
        every = self.collector.series
        every = every + [series.counts.series for series in every if series.counts]
        found = [series for series in every if portable_key(series) == known.key]
        if len(found) == 1 and not (found[0].origin and self.collector.query.ordinal):
            self._follow(found[0], known)
        return self._series is not None

    def release(self, ended: bool) -> list[Reading]:
        """Returns the reports that have not been handed out yet."""
        self.collector.forget_untrained()
        series, selection, readings = self._series, self.selection, []
        assert series and selection
        while series.released < len(series.points):
            point = series.points[series.released]
            if selection.takes(series.released, point):
                if not ended and self._is_incomplete(point):
                    break
                self._awaited = [name for name in self._others if name in point.trailing]
                numbers = point.numbers | {self._metric: point.value}
                readings.append(Reading(numbers, at=point.at, epoch=point.said_epoch))
            if series.released:  # the first point's names tell a report from a setting
                point.numbers = {}
            series.released += 1
        return readings

    def held_back(self) -> list[Moment]:
        """Returns the moments of the values that may yet be handed out."""
        every = [self._series] if self._series else self.collector.series
        every = every + [series.counts.series for series in every if series.counts]
        points = [
            point
            for series in every
            for point in (*series.points[series.released :], series.running)
        ]
        return [point.at for point in points if point]

    def _is_incomplete(self, point: Point) -> bool:
        """Whether more numbers of this report may follow, or an update may make it void."""
        assert self._series and self.selection
        clock = self.collector.clock
        if point.at.update:
            return not clock.has_closed(point.at)
        if point.at.update == 0 and (self.selection.trained or clock.has_optimizer):
            return True
        if not self.selection.trailed or point is not self._series.points[-1]:
            return False
        if not self._waiting or self._waiting[0] is not point:
            self._waiting = (point, time.monotonic())
        is_fresh = time.monotonic() - self._waiting[1] < TRAILING_S
        return is_fresh or any(name not in point.numbers for name in self._awaited)

    def sample(self) -> str | None:
        """Returns a record that had the metric."""
        assert self._series and self.selection
        curve = Curve(self._series, self.selection, clocked=False)
        return sample_of(curve) if curve.points else None

    def left_over(self) -> dict[str, float]:
        """Returns the numbers that came after the last report."""
        return self._series.aside if self._series else {}

    def verify(self) -> None:
        """Refuses the metric if a rival of its curve has appeared since the curve was chosen."""
        assert self._series and self.selection
        ours = Curve(self._series, self.selection, clocked=False)
        if len(ours.points) < 2:
            return
        found = self.candidates()
        rivals = [c for c in found if c.points and not ours.repeats(c) and not c.repeats(ours)]
        if ours.role != "train":
            rivals = [curve for curve in rivals if len(curve.points) > 1]
        if rivals:
            raise self.refuse(found if len(found) > 1 else [ours, *rivals])


def portable_key(series: Series) -> str:
    """Returns the key of a series without the numbers in its path, which differ between trials."""
    origin, *shape = json.loads(series.key)
    return json.dumps([[re.sub(r"\d+", "*", part) for part in origin], *shape])
