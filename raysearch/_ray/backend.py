"""The default backend: Ray Tune places the slots, and Ray Train runs a class's workers."""

import logging
import math
import pickle
import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import ray

from .._base.environment import environment
from .._base.errors import StudyError
from .._base.files import remove
from .._base.tunnel import tunnel_command
from .._driver.backend import Delivered, Event, Lost, Place, Started
from .._driver.slots.resources import Machine, SlotPlan
from .._space.code_kind import CodeKind
from .._space.space import Space
from .._worker.job import Job
from .._worker.messages import Segment
from .cluster import Cluster, node_selector, ray_cluster
from .mailbox import Mailbox
from .nodes import Nodes
from .orders import Registered, SlotOrder
from .transfer import pack_segment

log = logging.getLogger("raysearch")

_NODE_CHECK_S = 5
# A study that has no worker says so after a minute, and then every ten.
_FIRST_NOTICE_S, _LATER_NOTICE_S = 60, 600
_CPUS_TO_START_A_TRAINER = 2
_HEAD_START_S = 3  # the first worker is still importing the trainable


@contextmanager
def ray_backend(
    space: Space, job: Job, machine: Machine, address: str | None
) -> Iterator["RayBackend"]:
    """Start or join Ray, and yield a backend on it."""
    with (
        running_ray(address, machine) as cluster,
        closing(RayBackend(space, job, cluster, machine)) as backend,
    ):
        yield backend


@contextmanager
def running_ray(
    address: str | None, machine: Machine, host: str | None = None
) -> Iterator[Cluster]:
    """Start or join Ray as `ray_cluster` does, set Tune up, and say where the dashboard is."""
    importing = threading.Thread(target=import_module, args=["ray.tune"], daemon=True)
    importing.start()  # while this thread waits for Ray's processes
    with ray_cluster(address, machine, host) as cluster:
        importing.join()
        from .tune_slots import TUNE_SETTINGS

        if cluster.dashboard:
            token = f" (for its token: cat {cluster.token_file})" if cluster.token_file else ""
            log.info("Ray dashboard: http://%s%s", cluster.dashboard, token)
            if tunnel := tunnel_command(int(cluster.dashboard.rpartition(":")[2])):
                log.info("To open it, run on your own machine: %s", tunnel)
        with environment(TUNE_SETTINGS):
            yield cluster


class RayBackend:
    """The `Backend` whose slots are Ray actors, on this machine or on a cluster."""

    def __init__(self, space: Space, job: Job, cluster: Cluster, machine: Machine) -> None:
        from .tune_slots import TuneSlots

        self._job, self._cluster = job, cluster
        self._in_trainer = space.kind is CodeKind.CLASS or space.uses_ray_train
        self._node = ray.get_runtime_context().get_node_id()
        self._mailbox = self._new_mailbox()
        self._nodes = Nodes(space, cluster)
        self._plan = self._first_plan()
        self._nodes_checked_at = time.monotonic()
        self._notice_at = time.monotonic() + _FIRST_NOTICE_S
        self._ends: deque[tuple[str, str]] = deque()
        self._tune = TuneSlots(cluster.scratch, lambda *end: self._ends.append(end))
        self._places: dict[str, list[Place]] = {}
        """For each open slot, where those of its workers are that have started."""
        self._folders: dict[str, Path] = defaultdict(Path)
        """For each slot, the folder of its latest trial."""
        self._actors: dict[str, list[Any]] = defaultdict(list)
        self._collecting: Any = None
        """The pending call that fetches the mailbox's messages."""
        # If all trainers started at once on a small machine, the first trial would wait for every
        # one of them.
        staggers = cluster.is_local and self._in_trainer
        at_once = max(1, machine.cpus // _CPUS_TO_START_A_TRAINER)
        self._first_slots = at_once if staggers else None
        self._all_slots_at = math.inf

    def plan(self) -> SlotPlan:
        now = time.monotonic()
        if self._first_slots and now < self._all_slots_at:
            return replace(self._plan, count=min(self._plan.count, self._first_slots))
        if self._cluster.is_local or now - self._nodes_checked_at < _NODE_CHECK_S:
            return self._plan
        before, self._plan, self._nodes_checked_at = self._plan, self._nodes.plan(self._plan), now
        if self._plan != before:
            log.info("The cluster has changed. Slots: %s", self._plan)
        if any(self._places.values()):
            self._notice_at = now + _FIRST_NOTICE_S
        elif now > self._notice_at:
            self._notice_at = now + _LATER_NOTICE_S
            log.info("No worker has started yet: waiting for a node with %s free.", self._plan.each)
        return self._plan

    def scale(self, busy: Collection[str], trial_waits: bool) -> None:
        pass

    def describe_queue(self) -> str:
        return ""

    def start(self, slot: str, beside: Place | None) -> None:
        self._places[slot] = []
        self._tune.add(
            SlotOrder(
                slot=slot,
                plan=self._plan,
                job=self._job,
                in_trainer=self._in_trainer,
                mailbox=self._mailbox,
                driver_node=self._node,
                scratch=self._cluster.scratch,
                on_loopback=self._cluster.is_local,
                beside=beside,
                excluded=self._nodes.excluded,
                working_dir=self._nodes.working_dir,
            )
        )

    def stop(self, slot: str) -> None:
        del self._places[slot]
        self._kill(slot)

    def send(self, slot: str, segment: Segment) -> None:
        self._folders[slot], shipment = segment.folder, None
        if any(place.node != self._node for place in self._places[slot]):
            shipment = pack_segment(segment)
            if segment.start == 0:
                remove(segment.files.saved)
        self._mailbox.send.remote(slot, self._plan.workers, [ray.put((segment, shipment))])

    def receive(self, timeout_s: float) -> Sequence[Event]:
        if self._tune.error:
            raise _ray_failed(self._tune.error) from self._tune.error
        # The mailbox waits for half of the time, so that its answer arrives within the whole.
        self._collecting = self._collecting or self._mailbox.collect.remote(timeout_s / 2)
        events: list[Event] = []
        if ray.wait([self._collecting], timeout=timeout_s)[0]:
            collecting, self._collecting = self._collecting, None
            try:
                messages = ray.get(collecting)
            except ray.exceptions.RayActorError:  # every worker loses its mailbox too, and ends
                self._mailbox = self._new_mailbox()
                return [Lost(slot, "the mailbox actor died") for slot in self._places]
            except ray.exceptions.RayError as error:
                raise _ray_failed(error) from error
            events += filter(None, (self._unwrap(*message) for message in messages))
        while self._ends:
            slot, reason = self._ends.popleft()
            events.append(Lost(slot, reason, self._lost_its_node(slot)))
        return events

    def interrupt(self) -> None:
        self._mailbox.interrupt.remote()

    def close(self) -> None:
        """End the trainers and the workers, whatever they are doing."""
        with suppress(ray.exceptions.RayError):
            for slot in list(self._actors):
                self._kill(slot)
            ray.kill(self._mailbox)
        self._tune.close()

    def _first_plan(self) -> SlotPlan:
        plan = self._nodes.plan()
        if not self._cluster.is_local:
            log.info("Slots: %s", plan)
        return plan

    def _kill(self, slot: str) -> None:
        """Kill a slot's actors, since a worker that hangs would never ask for another order."""
        registered = self._actors.pop(slot, ())
        for actor, _ in registered:
            ray.kill(actor)
        for _, group in registered:
            if group:
                ray.util.remove_placement_group(group)

    def _new_mailbox(self) -> Any:
        """Start the mailbox on the driver's node, where no other node's loss can end it."""
        options = {"num_cpus": 0, "label_selector": node_selector(self._node)}
        return ray.remote(Mailbox).options(**options).remote()

    def _unwrap(self, pickled: bytes, attached: list[Any] | None) -> Event | None:
        """Store what is attached to a message, and return its event if the main loop needs it."""
        event: Event | Registered = pickle.loads(pickled)
        slot = event.slot
        try:
            attachment = ray.get(attached[0]) if attached else None
            if isinstance(event, Registered):
                self._actors[slot].append(attachment)
            elif attachment and slot in self._places:
                attachment.unpack(self._folders[slot])
        except ray.exceptions.RayError as error:
            return Lost(slot, str(error), self._lost_its_node(slot))
        if slot not in self._places:
            self._kill(slot)
            return None
        match event:
            case Registered():
                return None
            case Started(_, place):
                self._places[slot].append(place)
                self._all_slots_at = min(self._all_slots_at, time.monotonic() + _HEAD_START_S)
                return event if len(self._places[slot]) == self._plan.workers else None
            case Delivered(_, result) if attachment:
                return Delivered(slot, attachment.relocate(result, self._folders[slot]))
        return event

    def _lost_its_node(self, slot: str) -> bool:
        nodes = {place.node for place in self._places.get(slot, ())}
        return any(node["NodeID"] in nodes and not node["Alive"] for node in ray.nodes())


def _ray_failed(error: BaseException) -> StudyError:
    cause = str(error).strip().partition("\n")[0]
    return StudyError(f"Ray failed: {cause}\nThe same command again resumes the study.")
