"""The worker's side of `impose_schedule`: it sets the hook up, and reads what the hook applied."""

import json
import math
import os
import tempfile
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..._trainable import policies
from ..._trainable.params import FieldError
from ..._trainable.schedule import Schedule
from ..reading import Failure, Unreadable
from ..schedule_hook import sitecustomize

_RECORD = sitecustomize.RECORD
_TOLERANCE = 0.02
"""The share by which counts may differ, since mixed precision skips a few updates."""


class ImposedSchedule:
    """One run of a program under a schedule of `updates`. With None, the run only counts them."""

    def __init__(
        self, schedule: Schedule, updates: int | None, counted: bool, done: float | None
    ) -> None:
        """`counted` says where `updates` came from. `done` is the share of a resumed trial."""
        self._updates, self._counted = updates, counted
        self._log = tempfile.NamedTemporaryFile(prefix="raysearch-updates-")  # noqa: SIM115
        self._given: dict[str, Any] = {
            "log": self._log.name,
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
            self._given["schedule"] = given

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        folders = [str(Path(sitecustomize.__file__).parent), base.get("PYTHONPATH")]
        path = os.pathsep.join(filter(None, folders))
        return {**base, "PYTHONPATH": path, "RAYSEARCH_SCHEDULE": json.dumps(self._given)}

    def rate_at(self, moment: float) -> float | None:
        """Gives the rate of the last update before a wall-clock time, if there was one."""
        record = self._last_before(moment)
        return record[2] if record else None

    def updates_made(self) -> int:
        if not (record := self._last_before(math.inf)):
            raise Unreadable(
                "impose_schedule is set, but no torch.optim optimiser made a step in the program. "
                "Keras has optimisers of its own, and a launcher must pass PYTHONPATH on. Remove "
                "the key, and search the program's own flags for its rate."
            )
        return record[1]

    def check(self, ran_all_steps: bool) -> list[str]:
        """Compares the updates that a finished program made with the schedule's length."""
        if self._given["resumes"] and not self._last_before(math.inf):
            return []  # it was resumed from its last checkpoint
        made, planned = self.updates_made(), self._updates or 0
        if abs(made - planned) <= planned * _TOLERANCE or (made < planned and not ran_all_steps):
            return []
        if not self._counted:
            return [f"It made {made:,} updates, but impose_schedule.updates is {planned:,}."]
        raise Unreadable(
            f"this trial made {made:,} updates, and the run that counted them made {planned:,}, so "
            "one count cannot serve all trials. Fix the parameter that changes it, or give "
            "`impose_schedule: {updates: N}`."
        )

    def _last_before(self, moment: float) -> tuple[float, int, float] | None:
        def read(index: int) -> Any:
            return _RECORD.unpack(os.pread(self._log.fileno(), _RECORD.size, index * _RECORD.size))

        count = os.fstat(self._log.fileno()).st_size // _RECORD.size
        before = bisect_right(range(count), moment, key=lambda index: read(index)[0])
        return read(before - 1) if before else None
