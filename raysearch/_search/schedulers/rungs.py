"""The rungs of successive halving, and who is promoted from them.

A trial pauses at each rung, and the best of all that reached that rung are promoted, one by one as
more arrive. A trial is started or promoted only if it could be finished within the budget, so
whatever the budget, one of the trials that got furthest reaches full length.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..budget import REDUCTION_FACTOR
from .trust import COMPARED, count_probes, has_stalled, promoted_share

_CREDIT_OF_GAIN, _MOST_CREDIT = 0.5, 0.1
"""A score at a rung is credited with this share of its last gain, up to this share of itself."""

_Place = tuple[float, int]
"""A loss and a trial's number, so that ties favour the earlier trial."""


@dataclass(frozen=True, kw_only=True)
class Standing:
    number: int
    losses: tuple[float, ...]
    """Its score at each rung that it has reached, signed so that lower is better."""
    running: bool = False
    paused: bool = False
    baseline: bool = False


@dataclass(frozen=True)
class Advance:
    number: int
    step: int


class Rungs:
    """Keeps each rung sorted as trials change, so that no decision walks them all.

    `room` is always the number of steps that one more trial may take. `trainings` is the budget.
    Without it, the losses are no scores to learn from, and a third of each rung are promoted.
    """

    def __init__(
        self, rungs: Sequence[int], entry: int = 0, trainings: float | None = None
    ) -> None:
        self._rungs, self._entry, self._trainings = rungs, entry, trainings
        self._shares: dict[int, float] = {}
        self._standings: dict[int, Standing] = {}
        self._reached: list[list[_Place]] = [[] for _ in rungs]
        self._paused: list[list[_Place]] = [[] for _ in rungs]
        self._unranked: list[_Place] = []
        self._running: list[_Place] = []

    def update(self, standing: Standing) -> None:
        old = self._standings.get(standing.number)
        if len(standing.losses) > 1 and not (old and old.losses == standing.losses):
            self._shares.clear()
        if old:
            for places, place in self._places(old):
                del places[bisect_left(places, place)]
        self._standings[standing.number] = standing
        for places, place in self._places(standing):
            insort(places, place)

    @property
    def complete(self) -> int:
        return len(self._reached[-1])

    @property
    def scored(self) -> int:
        return len(self._reached[self._entry])

    @property
    def paused(self) -> int:
        return sum(map(len, self._paused))

    @property
    def pending(self) -> int:
        """How many trials are running that have not reached the rung at which they enter."""
        return sum(len(self._standings[n].losses) <= self._entry for _, n in self._running)

    @property
    def newest_leader(self) -> int:
        """The highest number among the trials that lead a rung."""
        return max((places[0][1] for places in self._reached[self._entry :] if places), default=-1)

    @property
    def first_stop(self) -> int:
        """The step that a new trial is sent to: the first rung that is trusted.

        While the leader has stalled, a few trials go to the last pause, to test the earlier rungs.
        """
        last = len(self._rungs) - 1
        if self._entry < last - 1 and self._leader_has_stalled():
            return self._rungs[-2]
        return self._rungs[next((i for i in range(self._entry, last) if self.share(i) < 1), last)]

    def share(self, level: int) -> float:
        """Return the share of a rung's trials that are promoted."""
        if self._trainings is None:
            return 1 / REDUCTION_FACTOR
        if level not in self._shares:
            later = [
                np.array([(self._standings[n].losses[level], x) for x, n in places[:COMPARED]])
                for places in self._reached[level + 1 :]
            ]
            self._shares[level] = promoted_share(later, self._trainings)
        return self._shares[level]

    def leaders(self, count: int, level: int = -1) -> list[Standing]:
        """Return the best at a rung, other than the defaults and trials that broke later."""
        standings = (self._standings[number] for _, number in self._reached[level])
        alive = (s for s in standings if s.paused or s.running or len(s.losses) == len(self._rungs))
        return list(islice((s for s in alive if not s.baseline), count))

    def promote(self, room: float) -> Advance | None:
        """Pick a trial in the best share of its rung, from the highest rung that has one.

        As proposals improve, most of them would be in that share. So no more than that share of a
        rung are promoted, unless the trial leads it.
        """
        for level in self._affordable(room)[::-1]:
            if not (paused := self._paused[level]):
                continue
            if (share := self.share(level)) == 1:  # its order may well be upside down
                return self._advance(min(number for _, number in paused), level)
            reached, promoted = self._reached[level], self._reached[level + 1]
            rank, quota = bisect_left(reached, paused[0]), round(share * len(reached), 9)
            if rank < int(quota) and (len(promoted) < quota or rank == 0):
                return self._advance(paused[0][1], level)
        if self._unranked and self._rungs[-1] <= room:  # an edit moved the first rung past it
            return self._advance(self._unranked[0][1], -1)
        return None

    def is_promoted(self, number: int) -> bool:
        """Return whether it is in the best share of its rung, or if only the baseline beats it.

        A tie does not count against it. Were all trials at chance at the first rung, only the
        earliest would ever go on.
        """
        losses = self._standings[number].losses
        reached, share = self._reached[len(losses) - 1], self.share(len(losses) - 1)
        ahead = bisect_left(reached, (losses[-1], -1))
        ahead_are_defaults = ahead == 1 and self._standings[reached[0][1]].baseline
        return ahead < round(share * len(reached), 9) or ahead_are_defaults

    def finish(self, count: int, room: float, spend_all: bool) -> Advance | None:
        """Promote `count` leaders from each rung, however few share it, once proposals are over.

        Low rungs come first, so that a late leader meets the others. None: wait, or end.
        """
        rivals = [self._standings[number] for _, number in self._running]
        lowest = min((len(s.losses) for s in rivals if not s.baseline), default=math.inf)
        for level in self._affordable(room):
            if lowest <= level:
                return None
            for leader in self.leaders(count, level):
                if leader.paused and len(leader.losses) == level + 1:
                    return self._advance(leader.number, level)
        for level in self._affordable(room)[::-1] if spend_all else ():
            for _, number in self._paused[level][:1]:
                return self._advance(number, level)
        return None

    def _leader_has_stalled(self) -> bool:
        if self._trainings is None or len(self._reached[-2]) >= count_probes(self._trainings):
            return False
        places = self._reached[self._entry]
        curves = (self._standings[number].losses[self._entry :] for _, number in places)
        leader = next((curve for curve in curves if len(curve) > 1), None)
        return leader is not None and has_stalled(leader, places[len(places) // 2][0])

    def _affordable(self, room: float) -> list[int]:
        """List the rungs from which a trial could be finished."""
        return [i for i, step in enumerate(self._rungs[:-1]) if self._rungs[-1] - step <= room]

    def _advance(self, number: int, level: int) -> Advance:
        return Advance(number, self._rungs[max(level + 1, self._entry)])

    def _places(self, standing: Standing) -> Iterator[tuple[list[_Place], _Place]]:
        number, losses = standing.number, standing.losses
        for places, loss in zip(self._reached, losses, strict=False):
            yield places, (loss, number)
        if standing.running:
            yield self._running, (0, number)
        elif standing.paused and losses:
            yield self._paused[len(losses) - 1], (losses[-1], number)
        elif standing.paused:
            yield self._unranked, (0, number)


def with_trend_bonus(losses: Sequence[float], rungs: int) -> tuple[float, ...]:
    """Credit a trial's loss at each rung with a part of its gain since the rung before.

    One that is still learning so gets past one that has stalled just ahead of it. The last two of
    the `rungs` pick the finalists and the winner, and give no credit.
    """
    credited = list(losses)
    for level in range(1, min(len(losses), rungs - 2)):
        if 0 < (gain := losses[level - 1] - losses[level]) < math.inf:
            credited[level] -= min(_CREDIT_OF_GAIN * gain, _MOST_CREDIT * abs(losses[level]))
    return tuple(credited)
