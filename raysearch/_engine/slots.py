"""The driver's side of its slots."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from .mailbox import Mailbox
from .messages import Job, Segment
from .resources import SlotPlan

# The watcher would be one more process for every slot, and we do not listen to it.
_LEAN_TRAIN = {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}


class Slots:
    def __init__(self, plan: SlotPlan, job: Job, scratch: Path) -> None:
        self._plan, self._job, self._scratch = plan, job, scratch
        self._numbers = itertools.count()
        self.mailbox_name = f"mailbox-{scratch.name}"
        options = {"name": self.mailbox_name, "runtime_env": {"env_vars": _LEAN_TRAIN}}
        self._mailbox: Any = ray.remote(Mailbox).options(num_cpus=0, **options).remote()
        self._free = [self._open() for _ in range(plan.count)]

    @property
    def any_free(self) -> bool:
        return bool(self._free)

    def assign(self, segment: Segment) -> str:
        slot = self._free.pop()
        self.stage(slot, segment)
        return slot

    def stage(self, slot: str, segment: Segment) -> None:
        ray.get(self._mailbox.stage.remote(slot, [ray.put(segment)]))

    def release(self, slot: str) -> None:
        self._free.append(slot)

    def replace(self, slot: str) -> None:
        self._mailbox.close.remote(slot, "replaced")
        self._free.insert(0, self._open())  # last in line, since it takes a while to start

    def steps(self) -> dict[str, int]:
        """How far each busy slot has got. A mailbox that is still starting is not waited for."""
        ready, _ = ray.wait([self._mailbox.steps.remote()], timeout=0.1)
        return ray.get(ready[0]) if ready else {}

    def close(self) -> None:
        """The trainers and their workers end with the mailbox, whatever they are doing."""
        with suppress(ray.exceptions.RayError):
            ray.kill(self._mailbox)

    def _open(self) -> str:
        slot = f"slot-{next(self._numbers)}"
        self._mailbox.open.options(name=slot).remote(slot, self._plan, self._job, self._scratch)
        return slot
