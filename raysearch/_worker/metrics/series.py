"""A series: the values that stand at one place in records of one shape."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..clock import Moment
from ..reading import Epoch
from .records import Position
from .sources.screen import MOST_EPOCHS
from .words import Words


@dataclass(slots=True, kw_only=True)
class Point:
    """One value of a series."""

    value: float
    rounding: float
    at: Moment
    order: int
    """The number of its record in the source."""
    epoch: float
    """Its record's own epoch, or else how many epochs had begun."""
    step: tuple[float, ...]
    position: Position | None
    heading: Words
    indent: int
    sample: str
    numbers: dict[str, float]
    """The other numbers that belong to the same report."""
    place: int = 0
    """How many values the series had already given for this epoch and step."""
    place_in_update: int = 0
    """How many values the series had already given since the last optimiser update."""
    said_epoch: Epoch | None = None
    """The epoch that the program last announced."""
    lap: int = 0
    """How often the series' own epoch had gone back before it, as it does for each fold."""
    repeats: bool = False
    """It gives a value again, for the same epoch and step as the last point."""
    trailing: Words = ()
    """The names of those of its `numbers` that came after it."""


@dataclass(eq=False, kw_only=True)
class Series:
    """The values that stand at the same place in records of the same shape."""

    key: str
    name: str
    tags: Words
    origin: Words
    counters: Words
    column: int
    """How many numbers of the same name and tags come before it in a record."""
    own_epoch: bool
    deliberate: bool = False
    points: list[Point] = field(default_factory=list)
    running: Point | None = None
    """The latest state of a bar or a running mean, whose pass is not over yet."""
    is_bar: bool = False
    unfinished: list[Point] = field(default_factory=list)
    """Running means that were last printed long before their pass ended."""
    has_means: bool = False
    is_kept: bool = True
    """Whether its points may still become reports."""
    aside: dict[str, float] = field(default_factory=dict)
    """Numbers that wait for the next point."""
    released: int = 0
    """How many of the points the reader has already dealt with."""
    heading_line: int = 0
    counts: "Counts | None" = None
    """For a bar that names no epoch, what it says if the things that it counts are epochs."""
    _seen: set[float] = field(default_factory=set)

    @property
    def last(self) -> Point | None:
        return self.running or (self.points[-1] if self.points else None)

    def append(self, point: Point) -> None:
        before = self.points[-1] if self.points else None
        if before and (before.epoch, before.step) == (point.epoch, point.step):
            earlier = self._seen if self.deliberate else (before.value,)
            point.place, point.repeats = before.place + 1, point.value in earlier
        if before and point.at.update and point.at.update == before.at.update:
            is_later_epoch = self.own_epoch and point.epoch > before.epoch  # as in a history
            point.place_in_update = 0 if is_later_epoch else before.place_in_update + 1
        if before:
            point.lap = before.lap + (1 if self.own_epoch and point.epoch < before.epoch else 0)
        self._seen.add(point.value)
        self.points.append(point)

    def forget(self, is_void: Callable[[Point], bool]) -> None:
        """Drops those of the points that have not been handed out yet, and turn out to be void."""
        self.points[self.released :] = [p for p in self.points[self.released :] if not is_void(p)]
        self.unfinished = [point for point in self.unfinished if not is_void(point)]
        self.running = None if self.running and is_void(self.running) else self.running

    def end_pass(self) -> None:
        """Makes the running state a point: the last state of a bar, or the closing mean."""
        point, self.running = self.running, None
        if point and point.position:
            done, total = point.position
            if self.is_bar or done + 1 >= 0.9 * total:  # it was printed in the last tenth
                self.append(point)
            else:
                self.unfinished.append(point)


class Counts:
    """Makes a series of one point for each count of a bar, from the values that the bar shows."""

    def __init__(self, bar: Series, position: Position) -> None:
        self.series = Series(
            key=json.dumps([*json.loads(bar.key), "counts"]),
            name=bar.name,
            tags=bar.tags,
            origin=(),
            counters=("count",),
            column=bar.column,
            own_epoch=True,
        )
        self.position = position
        self.restarted = False
        self._waiting: deque[Point] = deque(maxlen=MOST_EPOCHS)

    def take(self, point: Point, position: Position) -> None:
        gained = int(position.done - self.position.done)
        if gained < 0 or position.total != self.position.total:
            self.restarted = True
        if self.restarted:
            return
        if gained:
            self.flush(gained)
        latest = self._waiting[-1] if self._waiting else self.series.last
        if latest is None or latest.value != point.value:
            self._waiting.append(point)
        self.position = position

    def flush(self, count: int) -> None:
        """Adds the last `count` values. A value that stood for several counts is repeated."""
        points = list(self._waiting)[-count:]
        last = points[-1] if points else self.series.last
        self._waiting.clear()
        for point in [*points, *(last for _ in range(count - len(points)) if last)]:
            self.series.append(replace(point, epoch=len(self.series.points), position=None))

    def finish(self) -> None:
        if self._waiting and not self.restarted:
            self.flush(1)
