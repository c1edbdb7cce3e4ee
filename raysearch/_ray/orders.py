"""What the driver gives a slot, and how the slot's actors address the driver."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from .._driver.backend import Event, Place
from .._driver.slots.resources import SlotPlan
from .._worker.job import Job


@dataclass(frozen=True)
class Registered:
    """The event that an actor works for a slot. Its handle is attached, so it can be killed."""

    slot: str


def message(event: Event | Registered, attachment: Any = None) -> tuple[bytes, list[Any] | None]:
    """Wrap an event so that the mailbox need not import what it holds."""
    return pickle.dumps(event), None if attachment is None else [ray.put(attachment)]


@dataclass(frozen=True, kw_only=True)
class SlotOrder:
    """All that it takes to start a slot."""

    slot: str
    plan: SlotPlan
    job: Job
    in_trainer: bool
    """Whether its workers are those of a `TorchTrainer`, and not Tune's own actor."""
    mailbox: Any
    driver_node: str
    scratch: Path
    on_loopback: bool
    beside: Place | None
    """For a co-located slot, the GPU that it shares."""
    excluded: tuple[str, ...]
    """The nodes that cannot train."""
    working_dir: list[Any]
    """On a cluster, the reference of the `WorkingDir`."""

    @property
    def device_variables(self) -> dict[str, str]:
        """Return the GPUs of a worker that Ray gives none. Ray would let it see them all."""
        if self.plan.gpus and not self.beside:
            return {}
        gpus = self.beside.gpus if self.beside else ""
        return {"CUDA_VISIBLE_DEVICES": gpus, "HIP_VISIBLE_DEVICES": gpus}  # the second for ROCm

    def register(self, group: Any = None) -> None:
        """Tell the driver of the calling actor, and of a placement group to remove with it."""
        myself = ray.get_runtime_context().current_actor
        ray.get(self.mailbox.post.remote(message(Registered(self.slot), (myself, group))))
