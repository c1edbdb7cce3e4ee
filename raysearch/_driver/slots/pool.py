"""Decides which slots are open, and which of them may take a trial."""

import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass

from ..._base.errors import StudyError
from ..._worker.messages import Usage
from ..backend import Place
from .packing import Packing
from .resources import SlotPlan

log = logging.getLogger("raysearch")

_FAILED_STARTS = 3
"""The study stops after so many in a row, for each slot."""
_REASON_CHARACTERS = 2000  # the end of a traceback


@dataclass
class _Slot:
    """The state of an open slot."""

    host: str | None
    """A co-located slot reserves nothing, and uses the GPU that this other slot holds."""
    gpus: float
    place: Place | None = None
    """Known once its worker has started."""
    busy: bool = False
    shared: bool = False
    """Whether another slot has held memory on its GPU during its segment."""
    busy_on_gpu: int = 0
    """How many were busy on its GPU at its last report."""


class SlotPool:
    """The open slots of a study.

    `start(name, place)` opens a slot, co-located at that place if one is given.
    """

    def __init__(
        self,
        plan: SlotPlan,
        start: Callable[[str, Place | None], None],
        stop: Callable[[str], None],
    ) -> None:
        self._plan, self._start, self._stop = plan, start, stop
        self._slots: dict[str, _Slot] = {}
        self._names = (f"slot-{number}" for number in itertools.count())
        self._packing = Packing(plan.per_gpu, plan.most_per_gpu)
        self._given_up = 0
        """The planned slots that were closed for good, since their GPU had no room for them."""
        self._failed_starts = 0

    @property
    def usable(self) -> int:
        return sum(slot.place is not None for slot in self._slots.values())

    @property
    def may_grow(self) -> bool:
        return self._plan.may_grow

    @property
    def devices(self) -> tuple[str, float]:
        """The kind and the number of devices that started slots hold. A shared GPU counts once."""
        started, plan = [slot for slot in self._slots.values() if slot.place], self._plan
        if not plan.gpus:
            return "CPU core", len(started) * plan.workers * plan.cpus
        return "GPU", len({slot.place for slot in started}) * plan.workers * max(1, plan.gpus)

    @property
    def free(self) -> str | None:
        """An idle slot, the oldest first. One on an overfull GPU waits until that has room."""
        idle = [name for name, slot in self._slots.items() if slot.place and not slot.busy]
        return next((name for name in idle if not self._is_surplus(name)), None)

    def fill(self, plan: SlotPlan | None = None) -> None:
        """Open the slots that the plan lacks, and close idle ones on a GPU that has too many."""
        before, plan = self._plan, plan or self._plan
        self._plan = plan
        if plan.gpus != before.gpus:  # the first GPU node has joined
            self._packing = Packing(plan.per_gpu, plan.most_per_gpu)
        for name, slot in reversed(list(self._slots.items())):
            if not slot.busy and self._is_surplus(name) and not self._colocated(name):
                if slot.host is None and slot.gpus == plan.gpus:
                    self._given_up += 1
                self._close(name)
        hosts = [name for name, slot in self._slots.items() if slot.host is None]
        for _ in range(plan.count - self._given_up - len(hosts)):
            self._open(None)
        for name in hosts if plan.most_per_gpu > plan.per_gpu else ():
            room = self._packing.allowed > 1 + len(self._colocated(name))
            if room and self._slots[name].place and len(self._slots) < plan.most_slots:
                self._open(name)

    def __contains__(self, name: str) -> bool:
        return name in self._slots

    def started(self, name: str, place: Place) -> None:
        self._slots[name].place, self._failed_starts = place, 0
        beside = self._beside(name)
        for slot in beside:
            slot.shared = len(beside) > 1

    def take(self) -> str:
        """Mark a free slot as busy, and return its name."""
        name = self.free
        assert name is not None
        self._slots[name].busy, self._slots[name].shared = True, len(self._beside(name)) > 1
        self._slots[name].busy_on_gpu = self._busy_beside(name)
        return name

    def release(self, name: str) -> None:
        self._slots[name].busy = False
        self.fill()

    def replace(self, name: str, reason: str) -> None:
        """Close a slot, and open another. Raise `StudyError` if workers never start."""
        slot = self._slots[name]
        if slot.place is None and slot.host:
            log.warning("A second trial could not start on a GPU, so no more are packed.")
            self._packing.cap(len(self._colocated(slot.host)))
        elif slot.place is None:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS * max(1, self._plan.count):
                raise StudyError(f"Workers fail to start:\n{reason[-_REASON_CHARACTERS:]}")
        self._close(name)
        self.fill()

    def observe(self, name: str, usage: Usage) -> None:
        """Pass a report's speed and memory on to the packing."""
        slot, before = self._slots[name], self._packing.allowed
        were_busy, slot.busy_on_gpu = slot.busy_on_gpu, self._busy_beside(name)
        # A step's time says something only if as many trials shared the GPU throughout.
        sharing = were_busy if were_busy == slot.busy_on_gpu else 0
        self._packing.observe(sharing, usage.step_s, usage.memory)
        if self._packing.allowed != before:
            log.info("Trials on each GPU: %d.", self._packing.allowed)

    def make_room(self, name: str) -> bool:
        """Pack fewer trials after one ran out of memory. Return False if it was alone."""
        self._packing.cap(len(self._beside(name)) - 1)
        return self._slots[name].shared

    def _open(self, host: str | None) -> None:
        self._slots[name := next(self._names)] = _Slot(host, self._plan.gpus)
        self._start(name, self._slots[host].place if host else None)

    def _close(self, name: str) -> None:
        del self._slots[name]
        self._stop(name)

    def _colocated(self, host: str) -> list[str]:
        return [name for name, slot in self._slots.items() if slot.host == host]

    def _beside(self, name: str) -> list[_Slot]:
        """List the slots that hold memory on this one's GPU, itself among them."""
        own = self._slots[name]
        if not (own.place and own.gpus):
            return [own]
        return [slot for slot in self._slots.values() if slot.place == own.place]

    def _busy_beside(self, name: str) -> int:
        return sum(slot.busy for slot in self._beside(name))

    def _is_surplus(self, name: str) -> bool:
        host = self._slots[name].host
        orphan = host is not None and host not in self._slots  # nothing reserves its GPU now
        on_the_cpu = self._slots[name].gpus != self._plan.gpus
        return orphan or on_the_cpu or len(self._beside(name)) > self._packing.allowed
