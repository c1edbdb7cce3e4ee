"""Decides which source has the metric, and when enough has been seen to say so.

The first trial of a study holds its reports back until then. A curve that turns out to have a rival
is refused, but one that should have given way to a better curve cannot be taken back.
"""

import math
import time
from collections.abc import Mapping

from ..clock import Clock
from .curves import Curve
from .track import Track

LOGGER_DELAY_S = 0.5
"""A program gives one result to its loggers within this time."""
PATIENCE_S = 30.0
"""How long a curve that may be of batches waits for one of epochs."""
_LONG_PATIENCE_S = 130.0
"""How long one that already has more reports than `steps` waits."""

_SLOW_S = 5.0
"""A file that comes so long after the first printed value was not written as the run went."""
_PLATEAU = 9
"""After this many equal values, they are taken for reports and not for copies of one line."""


class Decider:
    """Chooses the source and the curve that hold the metric."""

    def __init__(self, tracks: Mapping[str, Track], steps: int | None, clock: Clock) -> None:
        """`tracks` are in order of preference."""
        self._tracks, self._steps, self._clock = tracks, steps, clock
        self._since: dict[tuple[str, str], float] = {}

    def decide(self, ended: bool) -> tuple[str, Curve] | None:
        """Returns the source and its curve, or None while it is too early to say.

        Raises `Unreadable` if the name fits several curves, and no other source has just one.
        """
        found = {name: c for name, track in self._tracks.items() if (c := track.candidates())}
        clear = {name: c[0] for name, c in found.items() if len(c) == 1 and c[0].points}
        unclear = {name: curves for name, curves in found.items() if name not in clear}
        if not ended:
            clear = {name: curve for name, curve in clear.items() if self._recurs(curve)}
            unclear = {name: c for name, c in unclear.items() if self._stays_unclear(name, c)}
        if clear:
            name = min(clear, key=lambda n: (self._misfit(clear[n], ended), _is_late(n, clear)))
            # A lone closing value in one source does not decide which of another's curves is meant.
            if not (unclear and len(clear[name].points) == 1 and self._steps != 1):
                return (name, clear[name]) if ended or self._is_ready(name, clear) else None
        for name, curves in unclear.items():
            raise self._tracks[name].refuse(curves)
        return None

    def _misfit(self, curve: Curve, ended: bool) -> tuple[float, ...]:
        """Ranks a curve by how badly its count fits. Among equals, the preferred source wins."""
        count = len(curve.points)
        if not ended:
            return (0 if self._is_by_epoch(curve) else 1, 1 if self._overshoots(curve) else 0)
        if self._steps is None:
            return (1 if count == 1 else 0, 0 if self._is_by_epoch(curve) else self._excess(curve))
        if count in (self._steps, self._steps + 1):  # it may repeat its best at the end
            return (0, count - self._steps)
        expected = min(self._epochs(), self._steps) if self._epochs() > 1 else self._steps
        return (1, abs(math.log(count / expected)))

    def _epochs(self) -> int:
        return max(track.collector.epochs for track in self._tracks.values())

    def _excess(self, curve: Curve) -> int:
        return 1 if 1 < self._epochs() < len(curve.points) - 1 else 0

    def _overshoots(self, curve: Curve) -> bool:
        return self._steps is not None and len(curve.points) > self._steps

    def _is_by_epoch(self, curve: Curve) -> bool:
        """Whether it has had no more than one report for each epoch that any source announced."""
        return self._epochs() > 1 and len(curve.points) <= self._epochs()

    def _recurs(self, curve: Curve) -> bool:
        """Whether it has had two values, with training between them if there has been any."""
        updates = {point.at.update for point in curve.points}
        return len(curve.points) > 1 and (len(updates) > 1 or not all(updates))

    def _loggers_caught_up(self, name: str, what: str, curves: list[Curve]) -> bool:
        """Whether the program has had the time to give its latest result to all its loggers."""
        moments = [point.at for curve in curves for point in curve.points[:2]]
        if moments and all(moment.update for moment in moments):
            return all(map(self._clock.has_closed, moments))
        return self._waited(name, what) >= LOGGER_DELAY_S

    def _waited(self, name: str, what: str) -> float:
        now = time.monotonic()
        return now - self._since.setdefault((name, what), now)

    def _stays_unclear(self, name: str, curves: list[Curve]) -> bool:
        """Whether the rivals have all been given again, so that no summary will replace them."""
        if not any(curve.points for curve in curves):
            passes = {point.at.update for curve in curves for point in curve.series.points}
            return self._epochs() > 2 or (
                len(passes) > 2 and self._waited(name, "batches") > PATIENCE_S
            )
        by_role = {curve.role for curve in curves} > {"train"} and all(c.role for c in curves)
        recur = sum(curve.rounds > 1 for curve in curves) > 1
        return (recur or by_role) and self._loggers_caught_up(name, "unclear", curves)

    def _is_ready(self, name: str, clear: dict[str, Curve]) -> bool:
        curve = clear[name]
        waited = self._waited(name, curve.series.key)
        if not _saw_full_epoch(curve, waited, self._steps):
            return False
        if not self._loggers_caught_up(name, f"round {curve.series.key}", [curve]):
            return False
        if self._lags(name, curve):
            return False
        others = [t for other, t in self._tracks.items() if other != name and t.source.active]
        in_step = any(
            abs(len(c.points) - len(curve.points)) <= 1 for c in clear.values() if c is not curve
        )
        if self._is_by_epoch(curve) or in_step or not others:
            return True
        if name == "stdout":  # a logger that is in use may give the metric when the epoch ends
            return self._epochs() > 2 or (self._overshoots(curve) and waited > _LONG_PATIENCE_S)
        if self._steps is None or self._epochs() > 2:
            return True
        return not self._epochs() and waited > (
            _LONG_PATIENCE_S if self._overshoots(curve) else PATIENCE_S
        )

    def _lags(self, name: str, curve: Curve) -> bool:
        """Whether a preferred source has given the metric once, and may be about to again."""
        preferred = list(self._tracks)[: list(self._tracks).index(name)]
        begun = any(len(c.points) == 1 for p in preferred for c in self._tracks[p].candidates())
        return begun and len(curve.points) < 3


def _is_late(name: str, clear: dict[str, Curve]) -> bool:
    """Whether a file was written only at the end, too late to stop a trial by."""
    if name != "files" or "stdout" not in clear:
        return False
    first, last = (clear["stdout"].points[index].at for index in (0, -1))
    written = clear[name].points[0].at
    if first.update and last.update:
        return first.update < last.update and not (written.update and written.update < last.update)
    return first.time + _SLOW_S < last.time - LOGGER_DELAY_S < written.time


def _counts_batches(curve: Curve) -> bool:
    """Whether its lines say `batch`, or come every so many steps."""
    first, second = (point.step[-1:] for point in curve.points[:2])
    skips = bool(first and second) and second[0] - first[0] > 1
    return not curve.shown.position and (skips or "batch" in curve.series.counters)


def _saw_full_epoch(curve: Curve, waited: float, steps: int | None) -> bool:
    """Whether a whole cycle of the output has passed, so that any better curve has shown."""
    points, series = curve.points, curve.series
    if series.deliberate:
        return True
    if not curve.selection.timed and curve.selection.every == 1:
        enough = len(points) >= min(_PLATEAU, (steps or _PLATEAU) + 1)
        # A few more points show whether each line is printed twice, or whether headings take turns.
        copies = points[0].value == points[1].value and len(points) < 6
        if len({point.value for point in points}) == 1:
            return enough
        if not enough and (copies or (len(points) < 5 and len({p.heading for p in points}) > 1)):
            return False
    if curve.rounds > 1 and (curve.clocked or not _counts_batches(curve)):
        return True
    evaluates = curve.role in ("val", "test") and not curve.shown.position
    return evaluates or (not curve.clocked and waited > PATIENCE_S)
