"""The nodes that a study can use, as they come and go."""

import logging
from dataclasses import replace
from typing import Any

import ray

from .. import __version__
from .._base.errors import InputError
from .._driver.slots.resources import Machine, SlotPlan, plan_slots
from .._space.space import Space
from .._worker.workdir.shipped_project import pack
from .cluster import Cluster, node_selector

log = logging.getLogger("raysearch")

_PROBE_TIMEOUT_S = 120
_ERROR_CHARACTERS = 200


class Nodes:
    """The nodes of the cluster. Each new one is probed for raysearch and for the study's data."""

    def __init__(self, space: Space, cluster: Cluster) -> None:
        self._space = space
        self._may_grow = not cluster.is_local
        self._fit = {ray.get_runtime_context().get_node_id()}
        """The ids of the nodes that can train. The driver's own needs no probe."""
        self._leaving: set[str] = set()
        self._asked: dict[str, Any] = {}
        """The probes that have not answered, by their nodes' ids."""
        self._left_behind: tuple[str, ...] = ()
        self.unfit: dict[str, str] = {}
        """Why each of these nodes cannot train, by its id."""
        self.working_dir: list[Any] = []
        """The reference of the `WorkingDir`, if there may be other nodes."""
        if not cluster.is_local:
            packed = pack(space)
            self.working_dir, self._left_behind = [ray.put(packed)], packed.left_behind

    def plan(self, before: SlotPlan | None = None) -> SlotPlan:
        """Plan the slots. At first a node that cannot train is an error; later it is left out."""
        machines, settings = self.machines(first=before is None), self._space.settings
        has_gpus = any(machine.gpus and machine.cpus for machine in machines)
        if before is None or (settings.resources.gpus == "auto" and has_gpus and not before.gpus):
            return plan_slots(settings, machines, self._may_grow)
        # Each worker keeps its size. Slots that have no room stay open, as the autoscaler's demand.
        return replace(before, count=max(before.demand, before.room(machines)))

    def machines(self, first: bool = False) -> list[Machine]:
        """List the nodes that can train. Only the `first` call waits for new nodes to answer."""
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        self._probe_new_nodes(alive, first)
        usable = (self._fit & alive.keys()) - self._leaving
        return [_machine(alive[key]["Resources"]) for key in usable]

    def leave_out(self, node: str) -> None:
        """Open no more slots on a node that is about to go."""
        self._leaving.add(node)

    @property
    def excluded(self) -> tuple[str, ...]:
        return (*self.unfit, *self._leaving)

    def _probe_new_nodes(self, alive: dict[str, Any], first: bool) -> None:
        for key in alive.keys() - self._fit - self.unfit.keys() - self._asked.keys():
            if alive[key]["Resources"].get("CPU"):
                probe = ray.remote(_probe()).options(num_cpus=0, label_selector=node_selector(key))
                self._asked[key] = probe.remote(__version__, self._left_behind)
        waiting = list(self._asked.values())
        timeout = _PROBE_TIMEOUT_S if first else 0
        ready = ray.wait(waiting, num_returns=len(waiting), timeout=timeout)[0] if waiting else []
        faults = []
        for key, answer in [item for item in self._asked.items() if item[1] in ready]:
            del self._asked[key]
            try:
                lacks = ray.get(answer)
            except ray.exceptions.RayError as error:
                lacks = f"a worker that starts ({str(error)[-_ERROR_CHARACTERS:]})"
            if not lacks:
                self._fit.add(key)
            elif key in alive and key not in self._leaving:
                self.unfit[key] = lacks
                faults.append(f"Node {alive[key]['NodeManagerAddress']} lacks {lacks}.")
        if faults and first:
            raise InputError(
                "\n".join(faults) + "\nEvery node needs this version of raysearch, and data of "
                "over 256 MB at the same path. Copy or mount it there, or take the node out."
            )
        for fault in faults:
            log.warning("%s It gets no trials.", fault)


def _probe() -> Any:
    def lacking(wanted: str, paths: tuple[str, ...]) -> str:
        """Ray sends a local function by value, so it runs where raysearch is not installed."""
        import pathlib

        try:  # the code is asked, since an editable install keeps its metadata through an upgrade
            from raysearch import __version__ as found
        except ImportError:  # it is not installed, or is older than 0.3.0
            found = ""
        missing = [path for path in paths if not pathlib.Path(path).exists()]
        return ", ".join(missing if found == wanted else [f"raysearch {wanted}", *missing])

    return lacking


def _machine(resources: Any) -> Machine:
    return Machine(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
