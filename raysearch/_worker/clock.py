"""Tells how far a trial's code has come, by its optimiser updates and not by the time of day."""

import time
from dataclasses import dataclass
from typing import NamedTuple


class Moment(NamedTuple):
    """When something was printed, logged or saved."""

    order: int = 0
    """Its place in the trial's stream."""
    update: int | None = None
    """How many updates this run had made. None if it is not known when it was written."""
    time: float = 0.0
    """The wall-clock time, for the cost of a step."""

    def is_after(self, other: "Moment") -> bool:
        """Compare by updates where both have seen some, and otherwise by time."""
        if self.update and other.update:
            return self.update > other.update
        return self.time > other.time


@dataclass
class Clock:
    """The state of one run of the code, as far as its stream has been read."""

    order: int = 0
    updates: int = 0
    time: float = 0.0
    is_observed: bool = False
    """Whether the hook runs in the code. It does not in a program that has no Python."""
    has_optimizer: bool = False
    is_closed: bool = False
    """Whether all has been said and saved that belongs to the present count of updates."""

    @property
    def now(self) -> Moment:
        return Moment(self.order, self.updates, self.time)

    @property
    def is_before_training(self) -> bool:
        return self.has_optimizer and not self.updates

    def move_on(self, at: float | None = None, updates: int = 0) -> None:
        """Count one more item of the stream."""
        self.order, self.time = self.order + 1, at or time.time()
        self.updates += updates
        self.is_closed = self.is_closed and not updates

    def has_closed(self, moment: Moment) -> bool:
        """Return whether nothing more can come at the moment's count of updates."""
        return self.is_closed or (moment.update or 0) < self.updates
