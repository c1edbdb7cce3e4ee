"""One run of an Optuna objective, from one question or stop to the next."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..loop.trial import Run
from ..messages import (
    Attributes,
    Cause,
    Completed,
    Device,
    Failed,
    OnStep,
    Progress,
    Segment,
    Stopped,
    Waiting,
)
from .objective import Objective
from .trial import FunctionTrial


class ObjectiveTrial(FunctionTrial):
    """As in Optuna, an objective is stopped only where it calls `should_prune`.

    So it may run past a rung, and it always runs on past `steps`, to return its value.
    """

    _loop: Objective
    _attributes: dict[str, Any] | None = None
    """The user attributes as they were last sent."""

    def _start_code(self, device: Device, segment: Segment) -> Objective:
        return Objective(self._job, device, segment, self._folder, self._seen)

    def run(self, segment: Segment, on_step: OnStep) -> Run:
        loop, steps = self._loop, self._job.steps
        if segment.stop <= self.step and not loop.question:
            return Stopped()
        loop.answer = segment.answer
        deadline = time.monotonic() + (segment.patience_s or math.inf)
        while True:
            yield from self._read()
            while self._ahead and self.step < steps:
                if diverged := self._count_report():
                    return diverged
                on_step(self.step)
                if self._reports.due or self.step in self._models.steps:
                    yield from self.unsent()
            self._ahead.clear()
            if self._ended:
                return (yield from self._end())
            is_due = segment.stop <= self.step < steps
            if loop.question or (is_due and loop.may_be_pruned) or time.monotonic() > deadline:
                yield from self.unsent()
                return Waiting(loop.question)

    def unsent(self, is_last: bool = False) -> Iterator[Progress]:
        if (attributes := self._loop.attributes) and repr(attributes) != repr(self._attributes):
            self._attributes = attributes
            yield Attributes(attributes)
        yield from super().unsent(is_last)

    def _end(self) -> Run:
        if self._loop.pruned_for:
            return Stopped(self._loop.pruned_for)
        if not math.isfinite(value := self._loop.returned.get(self._job.metric, math.nan)):
            return Failed(f"the objective returned {value}", Cause.DIVERGED)
        end = yield from self._complete()
        return replace(end, returned=self._loop.returned) if isinstance(end, Completed) else end
