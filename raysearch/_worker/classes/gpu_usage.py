"""Measures a trial's steps and its share of the GPU, by which others are packed beside it."""

import time
from statistics import median

import torch

from ..._space.objectives import SECONDS_PER_STEP
from ..messages import Usage

_CONTEXT = 2**30  # what CUDA and its libraries hold in each process, beside torch's own


class GpuUsageMeter:
    """Measures the time and the GPU memory of the steps up to one report."""

    def __init__(self, device: torch.device, start: int) -> None:
        self._device, self._start = device, start
        self._last = (start, time.monotonic())
        self._step_s: list[float] = []

    def mark(self, step: int) -> None:
        """Call it just after losses were read, when the GPU has caught up."""
        (before, then), self._last = self._last, (step, time.monotonic())
        self._step_s.append((self._last[1] - then) / (step - before))

    def step_seconds(self) -> dict[str, float]:
        """Return the median time of a step, which leaves out compiling and capturing."""
        return {SECONDS_PER_STEP: median(self._step_s)} if self._step_s else {}

    def usage(self) -> Usage | None:
        """Return what packing goes by. The time since the last step, the report's, counts too."""
        if self._device.type != "cuda" or not self._step_s:
            return None
        step, then = self._last
        step_s = median(self._step_s) + (time.monotonic() - then) / (step - self._start)
        total = torch.cuda.get_device_properties(self._device).total_memory
        return Usage(step_s, (torch.cuda.max_memory_reserved(self._device) + _CONTEXT) / total)
