"""Splits a series into the curves that it holds, and leaves out what is no report."""

import itertools
import math
import statistics
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from .collector import Collector
from .series import Point, Series
from .words import Words, role_of

# A line that comes up to this often in each epoch is several measurements, such as training and
# validation. One that comes more often is one measurement, of batches.
_MOST_PLACES = 4
_MOST_HEADINGS = 8


@dataclass(frozen=True)
class Selection:
    """Says which points of a series are reports. It holds for every trial of a study."""

    key: str
    skip: int = 0
    """How many points at the start are no reports."""
    every: int = 1
    """How many times each report is printed."""
    place: int | None = None
    lap: int | None = None
    heading: Words | None = None
    timed: bool = False
    """The points have epochs or steps, by which a repeated one is known."""
    trailed: bool = False
    """Other numbers of a report follow the metric."""

    trained: bool = False
    """The program makes optimiser updates, so a value from before the first is no report."""
    by_update: bool = False
    """`place` counts the values that came with no update between them."""

    def takes(self, index: int, point: Point) -> bool:
        if self.by_update and point.at.update:
            return point.place_in_update == self.place and self.lap in (None, point.lap)
        if index < self.skip or (index - self.skip) % self.every:
            return False
        if self.lap not in (None, point.lap):
            return False
        if self.place is not None:
            return point.place == self.place
        return self.heading in (None, point.heading) and not (self.timed and point.repeats)


@dataclass(eq=False)
class Curve:
    """Those points of a series that may be the metric's reports."""

    series: Series
    selection: Selection
    clocked: bool
    """Its points are known to belong to epochs."""
    inherited: Words = ()
    """The tags of the batches that it sums up."""

    @cached_property
    def points(self) -> list[Point]:
        return [p for i, p in enumerate(self.series.points) if self.selection.takes(i, p)]

    @cached_property
    def headings(self) -> Words:
        """The words of the heading that each of its points has."""
        first, *rest = [point.heading for point in self.points[1:20] or self.points] or [()]
        return tuple(word for word in first if all(word in heading for heading in rest))

    @property
    def tags(self) -> Words:
        series = self.series
        headings = () if role_of([*series.tags, series.name.lower()]) else self.headings
        return (*series.origin, *headings, *self.inherited, *series.tags)

    @property
    def role(self) -> str | None:
        return role_of([*self.tags, self.series.name.lower()])

    @property
    def shown(self) -> Point:
        """A point to show as a sample."""
        series = self.series
        point = next(iter(self.points or series.unfinished or series.points), series.running)
        assert point
        return point

    @cached_property
    def rounds(self) -> int:
        """How many epochs, or passes over the data, its points span."""
        if self.clocked:
            return len({point.epoch for point in self.points})
        positions = [point.position for point in self.points if point.position]
        if len(positions) > 1:
            return 1 + sum(b.done <= a.done for a, b in itertools.pairwise(positions))
        return len(self.points)

    def repeats(self, other: "Curve") -> bool:
        """Whether each of its values is one of the other's, in order, to the digits printed.

        Two curves that each follow a stage of the training are not one, whatever their values.
        """
        early, late = sorted([p.at.update or 0 for p in c.points] or [0] for c in (self, other))
        if 0 < early[0] < early[-1] < late[0] < late[-1]:
            return False
        theirs = iter(other.points)
        for _, same in itertools.groupby(self.points, lambda point: point.value):
            point = next(same)
            if not any(_agree(point, candidate) for candidate in theirs):
                return False
        return bool(self.points)


def _agree(one: Point, other: Point) -> bool:
    """Whether two points may be one number, perhaps as a share and as a percentage."""
    if math.isnan(one.value) or math.isnan(other.value):
        return math.isnan(one.value) and math.isnan(other.value)
    margin = 0.0 if one.rounding == other.rounding else 1.001  # a little over the coarser rounding
    return any(
        math.isclose(
            a * one.value,
            b * other.value,
            rel_tol=1e-6,
            abs_tol=margin * max(a * one.rounding, b * other.rounding),
        )
        for a, b in ((1, 1), (100, 1), (1, 100))
    )


def curves_of(series: Series, collector: Collector, steps: int | None) -> list[Curve]:
    """Returns the curves in a series. There are several if one shape of line serves each."""
    if series.counts and _counts_epochs(series, collector, steps):
        series = series.counts.series
    if not (series.last or series.unfinished):
        return []
    skip = _leading_extras(series, collector)
    points = series.points[skip:]
    clocked = series.own_epoch or (collector.has_clock and any(point.epoch for point in points))
    timed = clocked or len({point.step for point in points}) > 1
    trailed = bool(points and points[0].trailing)
    whole = Selection(
        series.key, skip, timed=timed, trailed=trailed, trained=bool(collector.clock.updates)
    )
    if _is_stamped(series):
        selections = _by_update(points, replace(whole, timed=True))
    elif series.deliberate:
        selections = [replace(whole, timed=True)]
    elif timed:
        fresh = Counter(moment for moment, _ in {((p.epoch, p.step), p.value) for p in points})
        places = range(1 + max((point.place for point in points), default=0))
        several = max(fresh.values(), default=1) <= _MOST_PLACES
        selections = [replace(whole, place=place) for place in places] if several else [whole]
        if not several and series.has_means:  # a meter, with no sign of where a pass ends
            selections = [replace(whole, skip=len(series.points))]
    elif headings := _recurring_headings(points):
        selections = [replace(whole, heading=heading) for heading in headings]
        if points[0].heading not in headings:  # what came before it was the start-up's
            selections = [
                replace(whole, skip=skip + i, every=len(headings)) for i in range(len(headings))
            ]
    else:
        selections = [replace(whole, every=1 if len(points) == steps else _copies(points))]
    if series.own_epoch and steps is None and not series.deliberate:
        laps = range(min(1 + points[-1].lap, _MOST_HEADINGS) if points else 1)
        selections = [replace(selection, lap=lap) for selection in selections for lap in laps]
    curves = [Curve(series, selection, clocked) for selection in selections]
    return [curve for curve in curves if curve.points] or curves[:1]


def _is_stamped(series: Series) -> bool:
    """Whether the points came as the training went. The rows of a file may be written later."""
    updates = [point.at.update for point in series.points]
    is_file = bool(series.origin) and not series.deliberate
    return (
        all(updates)
        and len(set(updates)) > 1
        and not (is_file and len(set(updates)) < len(updates))
    )


def _by_update(points: list[Point], whole: Selection) -> list[Selection]:
    """One count of updates has one report. Its other values are other series, or batches."""
    groups: list[list[Point]] = []
    for point in points:
        if not point.place_in_update:
            groups.append([])
        groups[-1].append(point)
    steps = [[point.step for point in group if point.step >= (0,)] for group in groups]
    most = max(len({point.value for point in group}) for group in groups)
    if most <= _MOST_PLACES and all(len(set(each)) < 2 for each in steps):
        places = range(max(map(len, groups)) if most > 1 else 1)[: 2 * _MOST_PLACES]
        return [replace(whole, place=place, by_update=True) for place in places]
    # With gradient accumulation, each update has several training batches, which count on.
    gaps = [(b[0].at.update or 0) - (a[0].at.update or 0) for a, b in itertools.pairwise(groups)]
    counts_on = len({each[0] for each in steps if each}) > 1 and all(s == sorted(s) for s in steps)
    if counts_on and statistics.median(gaps) == 1 and statistics.median(map(len, groups)) > 1:
        return [replace(whole, place=0, by_update=True)]
    return [replace(whole, skip=len(points))]


def _counts_epochs(bar: Series, collector: Collector, steps: int | None) -> bool:
    """Whether a bar spans the whole training, so that each of its counts is a step."""
    assert bar.counts
    if bar.counts.restarted or len(bar.points) > 1 or collector.has_clock:
        return False
    if bar.counts.position.total == steps or {"epoch", "epochs"} & set(bar.tags):
        return True
    # A lone bar of batches shows the training loss, and any other number takes an evaluation.
    role = role_of([*bar.tags, bar.name.lower()])
    evaluated = role in ("val", "test") or (role is None and "loss" not in bar.name.lower())
    return collector.ended and steps is None and evaluated


def _leading_extras(series: Series, collector: Collector) -> int:
    """Counts the points at the start that are an echoed setting, or precede the first epoch."""
    points = series.points
    if len(points) < 2 or series.counters or series.own_epoch or series.origin:
        return 0
    if points[0].at.update:
        return 0
    if collector.titled and points[-1].epoch:
        return sum(1 for point in points if not point.epoch)
    first, second = points[:2]
    if first.epoch or first.step or first.position:
        return 0
    above, below = (collector.neighbours.get(first.order + side, ()) for side in (-1, 1))

    def given_once(names: Words) -> bool:
        return any(collector.names.get(name) == 1 for name in names)

    among_settings = given_once(below) and (given_once(above) or not above)
    differs = given_once(tuple(first.numbers)) or first.indent != second.indent
    return 1 if among_settings or (differs and first.sample) else 0


def _recurring_headings(points: list[Point]) -> list[Words]:
    """Returns the headings that take turns above the points, or nothing if they do not."""
    headings = [point.heading for point in points]
    distinct = list(dict.fromkeys(headings))
    if not 1 < len(distinct) <= _MOST_HEADINGS:
        return []
    recurring = [heading for heading, count in Counter(headings).items() if count > 1]
    period, start = len(recurring), headings[1 : 1 + 3 * len(recurring)]
    periodic = period > 1 and all(a == b for a, b in zip(start, start[period:], strict=False))
    roles = {role_of(heading) for heading in distinct} - {None}
    if periodic:
        return recurring
    return distinct if all(distinct) and (len(roles) > 1 or not recurring) else []


def _copies(points: list[Point]) -> int:
    """Returns how often each value is printed, if all are printed equally often in a row."""
    *runs, last = [len(list(run)) for _, run in itertools.groupby(p.value for p in points)] or [1]
    enough = len(runs) + (1 if last > 1 else 0) > 2
    return runs[0] if enough and len(set(runs)) == 1 and last <= runs[0] else 1
