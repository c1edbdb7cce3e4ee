"""The driver's side of its slots."""

import logging
import time
from contextlib import suppress
from typing import Any

import ray

from .._driver.slot_pool import SlotPool
from .._worker.messages import Beat, Job, Place, Segment, SlotOrder, SlotStatus
from .cluster import Cluster, here
from .mailbox import Mailbox
from .nodes import Nodes

log = logging.getLogger("raysearch")

# The watcher would be one more process for every slot, and we do not listen to it.
_LEAN_TRAIN = {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"}
_LOOK_S, _PATIENCE_S = 5, 60


class Slots:
    def __init__(self, nodes: Nodes, job: Job, cluster: Cluster) -> None:
        self._nodes, self._job, self._cluster = nodes, job, cluster
        self.plan, self._looked, self._starved = nodes.plan(), time.monotonic(), time.monotonic()
        self._asked: Any = None
        self._trainers: dict[str, Any] = {}
        """For each open slot, the call that lasts as long as its trainer."""
        self._statuses: dict[str, SlotStatus] = {}
        self.mailbox_name = f"mailbox-{cluster.scratch.name}"
        options = {"name": self.mailbox_name, "runtime_env": {"env_vars": _LEAN_TRAIN}}
        mailbox = ray.remote(Mailbox).options(num_cpus=0, max_restarts=-1, **options, **here())
        self._mailbox: Any = mailbox.remote(self.plan.workers)
        self.pool = SlotPool(self.plan, self._start, self._stop)
        self.pool.fill(trusted=cluster.is_own)

    @property
    def pulses(self) -> dict[str, Beat]:
        return {slot: status.pulse for slot, status in self._statuses.items() if status.pulse}

    def stage(self, slot: str, segment: Segment) -> None:
        self._mailbox.stage.remote(slot, [ray.put(segment)])

    def lost_its_node(self, slot: str) -> bool:
        nodes = self._statuses.get(slot, SlotStatus()).nodes
        return any(node["NodeID"] in nodes and not node["Alive"] for node in ray.nodes())

    def ask_to_save(self) -> None:
        self._mailbox.stop.remote()

    def follow(self) -> None:
        """Catch up with the workers and the nodes. A mailbox that is starting is not waited for."""
        self._asked = self._asked or self._mailbox.statuses.remote()
        if ray.wait([self._asked], timeout=0.1)[0]:
            asked, self._asked = self._asked, None
            with suppress(ray.exceptions.RayError):  # the mailbox died, and is starting again
                self._statuses = ray.get(asked)
            self.pool.hear(self._statuses)
        for slot, trainer in self._trainers.items():  # a new mailbox knows of no slot
            if ray.wait([trainer], timeout=0)[0]:
                self._mailbox.close.remote(slot, "its trainer was lost")
        now = time.monotonic()
        if not self._cluster.is_own and now - self._looked > _LOOK_S:
            before, self.plan, self._looked = self.plan, self._nodes.plan(self.plan), now
            if self.plan.count != before.count:
                log.info("The cluster has changed. Slots: %s", self.plan)
        self.pool.fill(self.plan)
        if self.pool.usable or self._cluster.is_own:
            self._starved = now
        elif now - self._starved > _PATIENCE_S:
            self._starved = now + 9 * _PATIENCE_S
            log.info("No worker has started yet: waiting for a node with %s free.", self.plan.each)

    def close(self) -> None:
        """The trainers and their workers end with the mailbox, whatever they are doing."""
        with suppress(ray.exceptions.RayError):
            ray.kill(self._mailbox)

    def _start(self, slot: str, guest_at: Place | None) -> None:
        order = SlotOrder(
            slot=slot,
            plan=self.plan,
            job=self._job,
            scratch=self._cluster.scratch,
            on_loopback=self._cluster.is_own,
            guest_at=guest_at,
            excluded=tuple(self._nodes.unfit),
            parcel=self._nodes.parcel,
        )
        self._trainers[slot] = self._mailbox.open.options(name=slot).remote(order)

    def _stop(self, slot: str) -> None:
        del self._trainers[slot]
        self._mailbox.close.remote(slot, "replaced")
