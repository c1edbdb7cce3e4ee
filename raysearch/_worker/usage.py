"""Measures every trial's time per step and peak memory, whatever kind of code it runs."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._space.code_kind import CodeKind
from .._space.objectives import PEAK_GPU_MEMORY, PEAK_MEMORY, SECONDS_PER_STEP
from .._trainable.fast import gpu_memory
from .job import Job
from .messages import Reported, Result, Runner, Segment

_FIRST_LOOK_S, _LOOK_S = 0.01, 0.5
_PF_FORKNOEXEC = 0x40


class MeasuredRunner:
    """Adds the measurements to another runner's reports."""

    def __init__(self, runner: Runner, job: Job) -> None:
        self._runner, self._is_program = runner, job.kind is CodeKind.PROGRAM
        self._trial: str | None = None
        self._peak_mb = 0.0

    def run(self, segment: Segment) -> Iterator[Result]:
        if segment.trial != self._trial or not segment.start:
            self._trial, self._peak_mb = segment.trial, 0.0
            _forget_peaks()
        step, done = segment.start, threading.Event()
        if self._is_program:  # it may have ended by the time that its report is read
            threading.Thread(target=self._watch, args=[done], name="memory", daemon=True).start()
        try:
            for result in self._runner.run(segment):
                if isinstance(result, Reported):
                    report = result.report
                    usage = {SECONDS_PER_STEP: report.seconds / max(1, report.step - step)}
                    usage |= self._memory() | report.usage
                    result, step = replace(result, report=replace(report, usage=usage)), report.step
                yield result
        finally:
            done.set()

    def close(self) -> None:
        self._runner.close()

    def _watch(self, done: threading.Event) -> None:
        pause = _FIRST_LOOK_S
        while not done.wait(pause):
            self._memory()
            pause = min(1.2 * pause, _LOOK_S)  # a short program is looked at more often

    def _memory(self) -> dict[str, float]:
        """Return the peaks so far: a program's processes together, or else this process's own."""
        processes = _descendants(os.getpid()) if self._is_program else [os.getpid()]
        self._peak_mb = max(self._peak_mb, sum(map(_peak_mb, processes)))
        peaks = {PEAK_MEMORY: self._peak_mb}
        if (on_the_gpu := gpu_memory.peak_mb()) is not None:
            peaks[PEAK_GPU_MEMORY] = on_the_gpu
        return peaks


def _forget_peaks() -> None:
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak of resident memory
    gpu_memory.forget()


def _descendants(pid: int) -> list[int]:
    """List the programs that a process has started, and their descendants.

    A child shows its parent's memory until it has begun to run its program, so it is left out until
    then. Unlike psutil, this does not read every process there is.
    """
    found = [child for child in _children(pid) if _runs_a_program(child)]
    for parent in found:
        found += _children(parent)
    return found


def _children(pid: int) -> list[int]:
    with suppress(OSError):
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return [int(child) for path in lists for child in path.read_text().split()]
    return []


def _runs_a_program(pid: int) -> bool:
    with suppress(OSError):
        # The ninth field, as proc(5) counts them.
        flags = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[6]
        return not int(flags) & _PF_FORKNOEXEC
    return False


def _peak_mb(pid: int) -> float:
    with suppress(OSError):
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * 1024 / 1e6
    return 0.0
