"""A backend that runs trials in this process, where a traceback and `breakpoint()` work."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import chdir

from .._worker.job import Job
from .._worker.messages import Device, End, Result, Runner, Segment
from .._worker.runners import make_runner
from .backend import Delivered, Event, Place, Started
from .slots.resources import SlotPlan


class LocalBackend:
    """The `Backend` whose slots run in this process.

    They take turns, a result at a time. It cannot notice a trial that hangs.
    """

    def __init__(self, job: Job, slots: int = 1, device: Device | None = None) -> None:
        self._job, self._device = job, device or Device()
        self._plan = SlotPlan(count=slots, cpus=1, gpus=0)
        self._runners: dict[str, Runner] = {}
        self._starting: list[Event] = []
        self._turns: deque[tuple[str, Iterator[Result]]] = deque()
        self._stopping = False

    def plan(self) -> SlotPlan:
        return self._plan

    def scale(self, busy: Collection[str], trial_waits: bool) -> None:
        pass

    def describe_queue(self) -> str:
        return ""

    def start(self, slot: str, beside: Place | None) -> None:
        self._runners[slot] = make_runner(self._job, self._device, lambda step: self._stopping)
        self._starting.append(Started(slot, beside or Place("local", "")))

    def stop(self, slot: str) -> None:
        self._turns = deque(turn for turn in self._turns if turn[0] != slot)
        self._runners.pop(slot).close()

    def send(self, slot: str, segment: Segment) -> None:
        results = self._runners[slot].run(segment)
        # Slots share this process's random generators, so no other may train within a segment.
        if len(self._runners) > 1:
            with chdir(self._job.folder):
                results = iter(list(results))
        self._turns.append((slot, results))

    def receive(self, timeout_s: float) -> Sequence[Event]:
        if self._starting or not self._turns:
            started, self._starting = self._starting, []
            return started
        slot, results = self._turns.popleft()
        with chdir(self._job.folder):
            result = next(results)
            if isinstance(result, End):
                next(results, None)  # lets the runner clean up
            else:
                self._turns.append((slot, results))
        return [Delivered(slot, result)]

    def interrupt(self) -> None:
        self._stopping = True

    def close(self) -> None:
        for slot in list(self._runners):
            self.stop(slot)
