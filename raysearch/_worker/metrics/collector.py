"""Sorts the numbers that have the metric's name into series, by the shape of their records."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from ..clock import Clock
from ..reading import Epoch, Unreadable
from .blanks import Blanks
from .extras import OtherMetrics, label_of, numbers_of
from .query import Query
from .records import Field, Position, Record
from .series import Counts, Point, Series
from .sources.screen import MOST_EPOCHS
from .words import ANNOUNCING, AVERAGING, EPOCH, Words, role_of

_MOST_SERIES, _MOST_NAMES = 200, 500


class Collector:
    """Takes the records of one source, and keeps the series that the metric's name may mean."""

    def __init__(self, metric: str, clock: Clock, others: Sequence[str] = ()) -> None:
        self.clock = clock
        self.query = Query.of(metric)
        self.others = OtherMetrics(others)
        self.series: list[Series] = []
        self._by_key: dict[str, Series] = {}
        self.names: dict[str, int] = {}
        """How often each name was given, with its role if it has one."""
        self.records = 0
        self.epochs = 0
        """How many epochs have begun."""
        self.epoch: float | None = None
        self.titled = False
        """Each epoch begins with a title, so whatever precedes the first is of no epoch."""
        self.counted: list[int] = []
        """The numbers of the first few records that had an epoch or a step."""
        self.neighbours: dict[int, Words] = {}
        """The names in the records just before and after the first point of each series."""
        self._names_above: Words = ()
        self._watch = 0
        self._early: dict[Words, dict[str, float]] = {}
        """By origin, the latest numbers of other records, with which a new series begins."""
        self.ended = False
        self.blanks = Blanks(self.query)
        self._said_epoch: Epoch | None = None
        self._has_trained = False

    @property
    def has_clock(self) -> bool:
        """Whether epochs are announced. A lone `epoch: 90` is a setting."""
        return self.epochs > 1 or self.epoch in (0, 1)

    def add(self, record: Record) -> None:
        self.forget_untrained()
        if (first := record.purges_from) is not None:
            for purged in (each for each in self.series if each.origin == record.origin):
                purged.forget(lambda point: point.step >= (first,))
            return
        self.records += 1
        self.blanks.take(record)
        self._count(record)
        names = tuple(label_of(field) for field in record.fields if field.logged)
        for name in names:
            if name in self.names or len(self.names) < _MOST_NAMES:
                self.names[name] = self.names.get(name, 0) + 1
        if self._watch == self.records:
            self.neighbours[self.records] = names
        needed = self.others.read(record)
        columns, fed = Counter[tuple[str, Words]](), set()
        for found in record.fields:
            is_untrained = self._has_trained and record.at.update == 0
            if is_untrained or self.query.words_for(found.name) is None:
                continue
            identity = (found.name.lower(), found.tags)
            if series := self._series_for(found, record, columns[identity]):
                self._add_point(series, found, record, needed)
                fed.add(series)
            columns[identity] += 1
        # Of other lines of text, only what the search needs is taken: the rest may be anything.
        if numbers := needed if record.prose else numbers_of(record) | needed:
            for series in self.series:
                if series not in fed and series.origin == record.origin:
                    self._join(series, record, numbers)
            if not fed and len(early := self._early.setdefault(record.origin, {})) < _MOST_NAMES:
                early |= numbers
        self._names_above = names

    def forget_untrained(self) -> None:
        """Drops the values from before the first update, once there has been one."""
        if self.clock.updates and not self._has_trained:
            self._has_trained = True
            for series in self.series:
                series.forget(lambda point: point.at.update == 0)

    def finish(self) -> None:
        """Closes what is still running, once the program has ended."""
        self.ended = True
        for series in self.series:
            series.end_pass()
            if series.counts:
                series.counts.finish()

    def _count(self, record: Record) -> None:
        if (record.epoch is not None or record.step or record.position) and len(self.counted) < 3:
            self.counted.append(self.records)
        announces = any(ANNOUNCING.intersection(field.tags) for field in record.fields[:2])
        goes_back = self.epoch is not None and (record.epoch or 0) < self.epoch
        if record.epoch is not None and not (announces and goes_back):
            total = record.epochs or (self._said_epoch and self._said_epoch.total)
            self._said_epoch = Epoch(record.epoch, total)
        if record.epoch in (None, self.epoch) or (announces and goes_back):
            return
        self.titled = self.titled if self.epochs else record.opens_epoch
        self.epoch, self.epochs = record.epoch, self.epochs + 1
        for series in self.series:
            series.end_pass()

    def _series_for(self, found: Field, record: Record, column: int) -> Series | None:
        own_epoch = record.epoch is not None
        shape = (
            record.origin,
            record.layout or ("progress" if record.position and not record.counters else ""),
            record.counters,
            found.tags,
            found.name.lower(),
            column,
        )
        key = json.dumps(shape)
        if key not in self._by_key and len(self._by_key) < _MOST_SERIES:
            series = self._continued(found, record, column)
            if series:
                series.tags = tuple(tag for tag in series.tags if tag in found.tags)
            else:
                series = Series(
                    key=key,
                    name=found.name,
                    tags=found.tags,
                    origin=record.origin,
                    counters=record.counters,
                    column=column,
                    own_epoch=own_epoch,
                    aside=dict(self._early.get(record.origin, {})),
                    deliberate=record.deliberate,
                )
                self.series.append(series)
                self.neighbours[self.records - 1], self._watch = self._names_above, self.records + 1
            self._by_key[key] = series
        return self._by_key.get(key)

    def _continued(self, found: Field, record: Record, column: int) -> Series | None:
        """Finds the series that this line continues with a remark more or less, as `(best)`."""
        if not record.counters or record.position:
            return None
        for series in self.series:
            last, differing = series.last, set(series.tags) ^ set(found.tags)
            if (
                last
                and (series.name, series.counters) == (found.name, record.counters)
                and (series.column, series.origin) == (column, record.origin)
                and role_of(series.tags) == role_of(found.tags)
                and not any(re.search(r"-\d+$|^final$", word) for word in differing)
                and not last.position
                and (self._epoch_of(record), record.step) > (last.epoch, last.step)
            ):
                return series
        return None

    def _epoch_of(self, record: Record) -> float:
        return self.epochs if record.epoch is None else record.epoch

    def _add_point(
        self, series: Series, found: Field, record: Record, needed: dict[str, float]
    ) -> None:
        if found.value is None:
            raise Unreadable(
                f"the number after '{found.name}' has a comma, which could be a decimal point or "
                f"a separator of thousands: {record.sample}\nHave the program print it without one."
            )
        position, is_bar = record.position, record.bar_from is not None
        averaged = position or AVERAGING.intersection(found.tags)
        mean = found.mean if averaged else None
        runs = position is not None and (is_bar or mean is not None)
        step = record.step
        if runs:
            step = ()
        elif position and position.done != position.total:
            step += (position.done,)
        line, heading = record.heading
        point = Point(
            value=found.value if mean is None else mean,
            rounding=found.rounding,
            at=record.at,
            order=self.records,
            epoch=self._epoch_of(record),
            step=step,
            said_epoch=self._said_epoch,
            position=position,
            heading=heading if line != series.heading_line else (),
            indent=record.indent,
            # Only the first points are ever shown.
            sample=record.sample if len(series.points) < 20 else "",
            numbers=series.aside | numbers_of(record, found) | needed if series.is_kept else {},
        )
        series.heading_line, series.aside = line, {}
        series.has_means = series.has_means or found.mean is not None
        if not runs or position is None:
            series.append(point)
            return
        if record.bar_from is not None and not series.own_epoch and position.total <= MOST_EPOCHS:
            series.counts = series.counts or Counts(series, position)
            series.counts.take(point, position)
        # A bar at zero shows the numbers of the pass before.
        if not record.interim and (position.done or not is_bar):
            series.is_bar = is_bar
            self._run(series, point, record, position)

    def _run(self, series: Series, point: Point, record: Record, position: Position) -> None:
        before = series.running
        if before and before.position:
            began = position.done if record.bar_from is None else record.bar_from * position.total
            if position.total != before.position.total or began < before.position.done - 1e-6:
                series.end_pass()
            else:
                point.heading = before.heading
        series.running = point
        # A bar that names its epoch may be redrawn at 100% with the results of validation.
        if position.done >= position.total and not (series.is_bar and EPOCH & {*series.counters}):
            series.end_pass()

    def _join(self, series: Series, record: Record, numbers: dict[str, float]) -> None:
        """Adds a record's numbers to the point that they follow, or else to the next one."""
        last = series.last
        if (
            last
            and (series.running or len(series.points) > series.released)
            and not series.aside
            and not (last.at.update and record.at.is_after(last.at) and record.at.update)
            and record.step in ((), last.step)
            and (record.epoch is None or not series.own_epoch or record.epoch == last.epoch)
            and (series.own_epoch or last.epoch == self.epochs)
            and (new := {n: v for n, v in numbers.items() if last.numbers.get(n) != v})
            and not new.keys() & last.numbers.keys()
        ):
            last.numbers |= new
            last.trailing += tuple(new)
        elif len(series.aside) < _MOST_NAMES:
            series.aside |= numbers
