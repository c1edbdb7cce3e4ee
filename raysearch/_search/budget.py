"""How much of a study's budget is left, in steps."""

import math
from dataclasses import dataclass, replace

from .._space.settings import Budget
from .confirmation import count_finalists

REDUCTION_FACTOR = 3
"""Halving promotes one trial in so many, where it cannot learn a better share."""

# On the time set aside for later work, since `step_s` leaves out dispatch and writing.
_MARGIN = 1.2
_FRONT_SHARE, _LATE_FRONT_SHARE = 0.5, 0.85


@dataclass(frozen=True, kw_only=True)
class Spending:
    budget: Budget
    steps: int
    """The length of a full trial."""
    slots: int
    proposals: int = 0
    committed: int = 0
    """Steps that are made, or that running trials have been sent to make."""
    done: int = 0
    seconds: float = 0.0
    step_s: float | None = None
    """The mean time of a step, reports included; None before the first report."""

    @property
    def may_propose(self) -> bool:
        return self.proposals < (self.budget.trials or math.inf)

    @property
    def overdue(self) -> bool:
        return self.seconds > (self.budget.time or math.inf)

    def room(self, reserved: int = 0, cautious: bool = False) -> float:
        """Return the steps that one more trial may take, with `reserved` trainings set aside.

        With `cautious`, the time for these steps gets a margin too, for a trial that will pause.
        """
        limit = (self.budget.trainings or math.inf) * self.steps + 1e-6
        room = limit - self.committed - reserved * self.steps
        if self.budget.time and self.step_s:
            in_time = (self.budget.time - self.seconds) / self.step_s
            in_time -= _MARGIN * math.ceil(reserved / self.slots) * self.steps
            room = min(room, in_time / _MARGIN if cautious else in_time)
        return room

    def total_room(self, reserved: int) -> float:
        """Return the steps that all slots together may still make."""
        in_steps, in_time = self._rooms(reserved)
        return min(in_steps, self.slots * in_time)

    def runs_of(self, length: int, reserved: int, owed: int = 0) -> float:
        """Count the runs of this length that still fit, with `owed` steps set aside too."""
        in_steps, in_time = self._rooms(reserved)
        counts = [math.inf]
        if math.isfinite(in_steps):
            counts.append((in_steps - owed) // length)
        if math.isfinite(in_time):
            counts.append(self.slots * (in_time // length) - math.ceil(owed / length))
        return min(counts)

    def _rooms(self, reserved: int) -> tuple[float, float]:
        """Return the steps that `trainings` leaves in all, and that `time` leaves to each slot."""
        unlimited = replace(self, budget=self.budget.model_copy(update={"trainings": None}))
        return replace(self, step_s=None).room(reserved), unlimited.room(reserved, cautious=True)

    def finalists(self, seeds: int, baseline: bool) -> int:
        return count_finalists(seeds, baseline, self._trainings)

    def front_size(self, confirmations: int, late: bool) -> int:
        return count_front(self._trainings - confirmations, self.budget.trials or math.inf, late)

    @property
    def _trainings(self) -> float:
        """The full trainings that the whole budget buys."""
        trainings = self.budget.trainings or math.inf
        if self.budget.time and self.step_s:
            trainings = min(trainings, self.slots * self.budget.time / self.step_s / self.steps)
        return trainings

    def seconds_left(self, unreported: int, planned: float) -> float | None:
        """Estimate the time left, from the steps made since the last reports and those planned."""
        if not self.step_s:
            return None
        limit = (self.budget.trainings or math.inf) * self.steps
        total = max(min(limit, planned), self.committed)
        left = (total - self.done - unreported) * self.step_s / self.slots
        return max(0.0, min(left, (self.budget.time or math.inf) - self.seconds))


def count_front(trainings: float, trials: float, late: bool = False) -> int:
    """Return how many trials should reach full length to trace a front, given the budget.

    With `late`, an objective is known only at a trial's end, so early stopping can tell less.
    """
    count = min(
        (_LATE_FRONT_SHARE if late else _FRONT_SHARE) * trainings, trials / REDUCTION_FACTOR
    )
    return max(1, int(count)) if math.isfinite(count) else 1
