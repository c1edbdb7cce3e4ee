"""Which slots are open, and which may take a trial. It needs no Ray."""

import itertools
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .._base.errors import StudyError
from .._worker.messages import Place, SlotStatus, Usage
from .packing import Packing
from .resources import SlotPlan

log = logging.getLogger("raysearch")

_FAILED_STARTS = 3


@dataclass
class _Slot:
    host: str | None
    """A guest reserves nothing, and uses the GPU that its host holds."""
    usable: bool
    place: Place | None = None
    busy: bool = False
    company: int = 0
    """How many were busy on its GPU at its last report."""


class SlotPool:
    """`start(name, place)` opens a slot, as a guest at that place if one is given."""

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
        self._given_up = self._failed_starts = 0

    @property
    def usable(self) -> int:
        return sum(slot.usable for slot in self._slots.values())

    @property
    def waiting(self) -> int:
        return len(self._slots) - self.usable

    @property
    def free(self) -> str | None:
        """Warm slots come first. One on a GPU that has to be thinned out waits for that."""
        idle = [name for name, slot in self._slots.items() if slot.usable and not slot.busy]
        return next((name for name in idle if not self._is_crowded(name)), None)

    def fill(self, plan: SlotPlan | None = None, trusted: bool = False) -> None:
        """Open what the plan lacks. A `trusted` slot is sure to start, so it gets work at once."""
        self._plan = plan = plan or self._plan
        for name, slot in reversed(list(self._slots.items())):
            if not slot.busy and self._is_crowded(name) and not self._guests(name):
                self._given_up += slot.host is None
                self._close(name)
        hosts = [name for name, slot in self._slots.items() if slot.host is None]
        for _ in range(plan.count - self._given_up - len(hosts)):
            self._open(None, trusted)
        for name in hosts if plan.most_per_gpu > plan.per_gpu else ():
            room = self._packing.allowed > 1 + len(self._guests(name))
            if room and self._slots[name].place and len(self._slots) < plan.most_slots:
                self._open(name, False)

    def hear(self, statuses: Mapping[str, SlotStatus]) -> None:
        for name, status in statuses.items():
            if (slot := self._slots.get(name)) is None:
                continue
            if status.place and not slot.place:
                slot.place, slot.usable, self._failed_starts = status.place, True, 0
            if status.ended and not slot.busy:  # a busy one's end comes as its trial's result
                self.replace(name, status.ended)

    def take(self) -> str:
        name = self.free
        assert name is not None
        self._slots[name].busy = True
        self._slots[name].company = self._busy_beside(name)
        return name

    def release(self, name: str) -> None:
        self._slots[name].busy = False
        self.fill()

    def replace(self, name: str, reason: str) -> None:
        slot = self._slots[name]
        if slot.place is None and slot.host:
            log.warning("A second trial could not start on a GPU, so no more are packed.")
            self._packing.settle(len(self._guests(slot.host)))
        elif slot.place is None:
            self._failed_starts += 1
            if self._failed_starts >= _FAILED_STARTS * max(1, self._plan.count):
                raise StudyError(f"Workers fail to start:\n{reason[-2000:]}")
        self._close(name)
        self.fill()

    def observe(self, name: str, usage: Usage) -> None:
        slot, before = self._slots[name], self._packing.allowed
        company, slot.company = slot.company, self._busy_beside(name)
        # A step's time says something only if the company was the same throughout.
        self._packing.observe(company * (company == slot.company), usage.step_s, usage.memory)
        if self._packing.allowed != before:
            log.info("Trials on each GPU: %d.", self._packing.allowed)

    def make_room(self, name: str) -> bool:
        """After running out of memory. False if the trial had its GPU to itself."""
        sharing = len(self._beside(name))
        self._packing.settle(sharing - 1)
        return sharing > 1

    def _open(self, host: str | None, usable: bool) -> None:
        self._slots[name := next(self._names)] = _Slot(host, usable)
        self._start(name, self._slots[host].place if host else None)

    def _close(self, name: str) -> None:
        del self._slots[name]
        self._stop(name)

    def _guests(self, host: str) -> list[str]:
        return [name for name, slot in self._slots.items() if slot.host == host]

    def _beside(self, name: str) -> list[_Slot]:
        """The slots that hold memory on this one's GPU, itself among them."""
        own = self._slots[name]
        if not (own.place and self._plan.gpus):
            return [own]
        return [slot for slot in self._slots.values() if slot.place == own.place]

    def _busy_beside(self, name: str) -> int:
        return sum(slot.busy for slot in self._beside(name))

    def _is_crowded(self, name: str) -> bool:
        host = self._slots[name].host
        orphan = host is not None and host not in self._slots  # nothing reserves its GPU now
        return orphan or len(self._beside(name)) > self._packing.allowed
