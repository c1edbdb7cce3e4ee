"""The worker's side of `impose_schedule`: it sets the hook up, and checks the updates made."""

from dataclasses import asdict
from typing import Any

from ..._trainable import policies
from ..._trainable.params import FieldError
from ..._trainable.schedule import Schedule
from ..reading import Failure, Unreadable

_TOLERANCE = 0.02
"""The share by which counts may differ, since mixed precision skips a few updates."""


class ImposedSchedule:
    """One run of a program under a schedule of `updates`. With None, the run only counts them."""

    def __init__(
        self, schedule: Schedule, updates: int | None, counted: bool, done: float | None
    ) -> None:
        """`counted` says where `updates` came from. `done` is the share of a resumed trial."""
        self._updates, self._counted = updates, counted
        self.for_hook: dict[str, Any] = {
            "policies": policies.__file__,
            "schedule": None,
            "multipliers": schedule.multipliers,
            "resumes": done is not None,
            # The count in the optimiser's own state replaces this, if the program restores that.
            "start": round((done or 0) * (updates or 0)),
        }
        if updates:
            try:
                shape = asdict(schedule._shape(updates))
            except FieldError as error:
                raise Failure(f"schedule.{error.field}: {error}") from None
            given = {"policy": schedule.policy, "base_lr": schedule.base_lr, "shape": shape}
            self.for_hook["schedule"] = given

    def updates_made(self, made: int | None) -> int:
        """Takes the hook's count at the program's end. Raises `Unreadable` if it made none."""
        if not made:
            raise Unreadable(
                "impose_schedule is set, but no torch.optim optimiser made a step in the program. "
                "Keras has optimisers of its own, and a launcher must pass PYTHONPATH on. Remove "
                "the key, and search the program's own flags for its rate."
            )
        return made

    def check(self, made: int | None, ran_all_steps: bool) -> list[str]:
        """Compares the updates that a finished program made with the schedule's length."""
        if self.for_hook["resumes"] and made is None:
            return []  # it was resumed from its last checkpoint
        made, planned = self.updates_made(made), self._updates or 0
        if abs(made - planned) <= planned * _TOLERANCE or (made < planned and not ran_all_steps):
            return []
        if not self._counted:
            return [f"It made {made:,} updates, but impose_schedule.updates is {planned:,}."]
        raise Unreadable(
            f"this trial made {made:,} updates, and the run that counted them made {planned:,}, so "
            "one count cannot serve all trials. Fix the parameter that changes it, or give "
            "`impose_schedule: {updates: N}`."
        )
