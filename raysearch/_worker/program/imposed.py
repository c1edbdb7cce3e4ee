"""The worker's side of `impose_schedule`: it sets the hook up, and counts the updates made."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ..._space.settings import ENDLESS
from ..._trainable import policies
from ..._trainable.params import FieldError
from ..._trainable.schedule import Schedule
from ..reading import Failure, Unreadable

UPDATES, ESTIMATE, COUNTED_STEPS = "updates", "estimated_updates", "counted_steps"
"""The keys under which a study stores the updates that a whole run has made, those that the first
steps of a run have promised, and the number of steps that were run only to count."""

_TOLERANCE = 0.02
"""The share by which counts may differ, since a program may drop a few batches."""


def updates_in(decided: Mapping[str, Any]) -> int | None:
    """Return the number of updates that the study lays its schedules over, if it has one yet."""
    return decided.get(UPDATES) or decided.get(ESTIMATE)


class ImposedSchedule:
    """One run of a program under a schedule. While its length is unknown, the run only counts."""

    def __init__(
        self,
        schedule: Schedule,
        given: int | None,
        decided: Mapping[str, Any],
        steps: int,
        start: int | None,
    ) -> None:
        """`given` is the user's own count. `start` is the step from which the program resumes."""
        self._is_given, self._is_estimated = bool(given), not (given or decided.get(UPDATES))
        self._updates, self._steps = given or updates_in(decided) or 0, steps
        self._by_step: list[int | None] = []
        self.is_void = not self._updates
        """Whether the trial must start over, since this run did not have the right count."""
        self.decided: dict[str, int] = {}
        self.for_hook: dict[str, Any] = {
            "policies": policies.__file__,
            "schedule": None,
            "multipliers": schedule.multipliers,
            "resumes": start is not None,
            # The count in the optimiser's own state replaces this, if the program restores that.
            "start": round((start or 0) / steps * self._updates),
        }
        if self._updates:
            try:
                shape = asdict(schedule._shape(self._updates))
            except FieldError as error:
                raise Failure(f"schedule.{error.field}: {error}") from None
            block = {"policy": schedule.policy, "base_lr": schedule.base_lr, "shape": shape}
            self.for_hook["schedule"] = block

    def estimate(self, made: int | None) -> bool:
        """Take the count at a report of the counting run. Return whether the run may stop.

        It may if its first two steps were equally long. The first whole trial checks the estimate.
        """
        self._by_step += [made] * (made != 0)
        first = self._by_step[0] if self._by_step else None
        if first and self._by_step == [first, 2 * first] and 2 < self._steps < ENDLESS:
            self.decided = {COUNTED_STEPS: 2, ESTIMATE: first * self._steps}
        return bool(self.decided)

    def finish(self, made: int | None, step: int) -> list[str]:
        """Take the count of a program that has ended at this step, and return warnings."""
        if self.for_hook["resumes"] and made is None:
            return []  # it was resumed from its last checkpoint
        if not made:
            raise Unreadable(
                "impose_schedule is set, but no torch.optim optimiser with a learning rate made a "
                "step in the program. Keras has optimisers of its own, Adafactor needs an `lr`, "
                "and a launcher must pass PYTHONPATH on. Remove the key, and search the program's "
                "own flags for its rate."
            )
        if not (planned := self._updates):
            self.decided = {COUNTED_STEPS: step, UPDATES: made}
            return []
        if made < planned and step < self._steps:  # it has stopped itself early
            return []
        is_right = abs(made - planned) <= planned * _TOLERANCE
        if self._is_estimated:
            self.is_void, self.decided = not is_right, {UPDATES: planned if is_right else made}
        if is_right or self._is_estimated:
            return []
        if self._is_given:
            return [f"It made {made:,} updates, but impose_schedule.updates is {planned:,}."]
        if made < planned:  # code may skip the batches whose loss is not finite
            return [f"It made only {made:,} of the {planned:,} updates that its schedule spans."]
        raise Unreadable(
            f"this trial made {made:,} updates, and the run that counted them made {planned:,}, so "
            "one count cannot serve all trials. Fix the parameter that changes it, or give "
            "`impose_schedule: {updates: N}`."
        )
