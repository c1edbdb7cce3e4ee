"""A trial of a training function."""

from ..._base.errors import suggest
from ..._study.trial_files import Checkpoint
from ..loop.trial import LoopTrial
from ..messages import Device, Segment
from ..reading import Loop
from .function import Function

_NAMES_SUGGESTED = 12


class FunctionTrial(LoopTrial):
    """A trial of a function, which reads its checkpoint itself with `get_checkpoint`."""

    def _restore(self, checkpoint: Checkpoint) -> None:
        self._folder.put_back(None)

    def _start_code(self, device: Device, segment: Segment) -> Loop:
        return Function(self._job, device, segment, self._folder, self._seen)

    def _how_to_report(self) -> str:
        if others := [*self._steps.aside.metrics][:_NAMES_SUGGESTED]:
            return f"Name as the metric one that it gives. {suggest(self._job.metric, others)}"
        return super()._how_to_report()
