"""What the main loop needs from whatever runs its workers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .._worker.messages import Beat, Result, Segment
from .slots.resources import SlotPlan


class Place(NamedTuple):
    """Where a worker runs."""

    node: str
    gpus: str
    """Its GPUs, as CUDA_VISIBLE_DEVICES would list them."""


@dataclass(frozen=True)
class Started:
    """A slot is ready for work."""

    slot: str
    place: Place


@dataclass(frozen=True)
class Alive:
    """A slot's heartbeat."""

    slot: str
    beat: Beat


@dataclass(frozen=True)
class Delivered:
    """A result of a slot's segment."""

    slot: str
    result: Result


@dataclass(frozen=True)
class Lost:
    """A slot's worker has died, or could not start."""

    slot: str
    reason: str
    with_node: bool = False


Event = Started | Alive | Delivered | Lost


class Backend(Protocol):
    """What runs the slots. A slot is one or more warm workers, and runs one segment at a time."""

    def plan(self) -> SlotPlan:
        """Return the slots that there is room for now."""

    def scale(self, busy: Collection[str], trial_waits: bool) -> None:
        """Ask for nodes or give them back, if the backend can. `busy` slots are running trials."""

    def describe_queue(self) -> str:
        """Return a line on the jobs that it holds in a batch system, or an empty one."""

    def start(self, slot: str, beside: Place | None) -> None:
        """Open a slot. With `beside`, it reserves nothing and shares the GPU at that place."""

    def stop(self, slot: str) -> None:
        """End a slot's workers, whatever they are doing."""

    def send(self, slot: str, segment: Segment) -> None:
        """Have a started slot run a segment."""

    def receive(self, timeout_s: float) -> Sequence[Event]:
        """Wait for events. Calling it again tells the workers that their results are stored."""

    def interrupt(self) -> None:
        """Ask the running trials to save and stop."""
