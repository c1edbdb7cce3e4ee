"""How many trials run at once, and what each gets."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._base import gpus as gpu_facts
from ..._base.console import counted
from ..._base.errors import InputError
from ..._space.settings import Settings

log = logging.getLogger("raysearch")

# Beyond this, more slots on a machine's CPUs or on a GPU would start trials with nothing learnt.
_CPU_SLOTS, _GPU_SLOTS = 4, 6
_NO_LIMIT = 2**31
_LEAST_CPUS = 0.01
"""What a worker on a GPU needs at least, so that its GPU alone decides where it fits."""
_GRANTED_CPUS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "LSB_DJOB_NUMPROC", "NSLOTS")
_GRANTED_GPUS = ("CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


@dataclass(frozen=True)
class Machine:
    """The cores and GPUs that a study may use on one node."""

    cpus: int
    gpus: int
    visible: str | None = None
    """The `CUDA_VISIBLE_DEVICES` that leaves these GPUs, if there are others that are of no use."""


@dataclass(frozen=True)
class SlotPlan:
    """How many slots to open, and what each of their workers gets."""

    count: int
    cpus: float
    """Of each worker, as is `gpus`."""
    gpus: float
    workers: int = 1
    most_per_gpu: int = 1
    """Above `per_gpu` if trials are to be packed by what they are measured to need."""
    most_slots: int = _NO_LIMIT
    demand: int = 1
    """The slots to keep open though no node has room, so that an autoscaler adds nodes."""
    may_grow: bool = False
    """Whether the backend would ask for more nodes if a trial were waiting."""

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def per_gpu(self) -> int:
        return _times(1, self.gpus) if 0 < self.gpus < 1 else 1

    @property
    def resources(self) -> dict[str, float]:
        """What Ray reserves for each worker."""
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    @property
    def each(self) -> str:
        gpus = counted(self.gpus, "GPU") if self.gpus else "no GPU"
        return f"{counted(self.cpus, 'CPU')} and {gpus}"

    def fits(self, machine: Machine) -> int:
        """Count the workers that a machine has room for."""
        by_cpus = _times(machine.cpus, self.cpus)
        by_gpus = machine.gpus * self.per_gpu // max(1, int(self.gpus))
        return min(by_cpus, by_gpus) if self.gpus else by_cpus

    def room(self, machines: Sequence[Machine]) -> int:
        """Count the slots that the machines have room for."""
        return min(self.most_slots, sum(map(self.fits, machines)) // self.workers)

    def __str__(self) -> str:
        workers = f"{self.workers} workers of " if self.workers > 1 else ""
        more = ", and more on a GPU if that is faster" if self.most_per_gpu > self.per_gpu else ""
        return f"{self.count}, each with {workers}{self.each}{more}"


def this_machine(settings: Settings, on_a_cluster: bool = False) -> Machine:
    """Return what we may use: within the affinity, a container's quota and a batch job's grant.

    It raises `InputError` if trials would train on the CPU because no GPU can be used.
    """
    import joblib

    granted = [int(os.environ[n]) for n in _GRANTED_CPUS if os.environ.get(n, "").isdecimal()]
    # Where SLURM does not hide other jobs' GPUs, a job that was given none still sees them.
    denied = "SLURM_JOB_ID" in os.environ and not any(map(os.environ.get, _GRANTED_GPUS))
    cpus = max(1, min([joblib.cpu_count(), *granted[:1]]))
    if denied or on_a_cluster or settings.resources.gpus == 0:
        return Machine(cpus, 0)
    if settings.command:  # a program may have a torch of its own, or none
        return Machine(cpus, gpu_facts.visible_count())
    gpus, left_out = gpu_facts.usable()
    for line in left_out:
        log.warning("%s", line)
    return Machine(cpus, len(gpus), ",".join(gpu.index for gpu in gpus) if left_out else None)


def most_at_once(settings: Settings) -> int:
    """Return the most trials that may run at a time, however large the machines are."""
    limits = (settings.resources.max_concurrent, settings.budget.trials, settings.budget.trainings)
    return int(min([_NO_LIMIT, *filter(None, limits)]))


def plan_slots(settings: Settings, machines: Sequence[Machine], may_grow: bool = False) -> SlotPlan:
    """Plan slots for these machines.

    On a cluster that `may_grow`, `resources.gpus` and `max_concurrent` are a demand: slots with
    no room are opened all the same, and wait for an autoscaler's nodes.
    """
    asked, most = settings.resources, most_at_once(settings)
    gpus = float(any(m.gpus and m.cpus for m in machines)) if asked.gpus == "auto" else asked.gpus
    demand = most if may_grow and asked.max_concurrent else 1
    least_cpus = asked.cpus or (_LEAST_CPUS if gpus else 1)
    plan = SlotPlan(0, least_cpus, gpus, asked.workers, most_slots=most, demand=demand)
    usable = [machine for machine in machines if plan.fits(machine)]
    places = sum(map(plan.fits, usable))
    if places < asked.workers:
        if not may_grow or (asked.gpus == "auto" and not asked.max_concurrent and not usable):
            raise InputError(_why_no_room(plan, machines, places))
        return replace(plan, count=demand, cpus=asked.cpus or 1)
    usual = most if gpus or asked.cpus or asked.max_concurrent else _CPU_SLOTS * len(usable)
    count = max(1, min(plan.room(usable), usual))
    # An equal share of the cores of the tightest machine, were the workers spread in proportion.
    spread = [(m, math.ceil(count * plan.workers * plan.fits(m) / places)) for m in usable]
    share = min(m.cpus / min(there, plan.fits(m)) for m, there in spread if there)
    cpus = asked.cpus or math.floor(share) or math.floor(share * 100) / 100  # in hundredths
    packs = asked.gpus == "auto" and gpus and asked.workers == 1 and count < most
    # Each trial on a GPU needs a core to feed it.
    most_per_gpu = max(1, min(_GPU_SLOTS, math.floor(share))) if packs else 1
    return replace(plan, count=max(count, demand), cpus=cpus, most_per_gpu=most_per_gpu)


def _why_no_room(plan: SlotPlan, machines: Sequence[Machine], places: int) -> str:
    cpus, gpus = max(m.cpus for m in machines), max(m.gpus for m in machines)
    if not cpus:
        return (
            "No node of the cluster has a CPU for trials. Add one or, to have an autoscaler add "
            "it, set resources.gpus to 1 or 0."
        )
    if plan.gpus > gpus:
        visible = f"only {gpus} can be used" if gpus else "no GPU is visible"
        return (
            f"resources.gpus is {plan.gpus:g}, but {visible}. Check CUDA_VISIBLE_DEVICES, or set "
            "resources.gpus to auto."
        )
    if not places:
        return (
            f"resources.cpus is {plan.cpus:g}, but there are only {cpus} CPUs. Lower it, or leave "
            "it out."
        )
    return (
        f"resources.workers is {plan.workers}, but there is room for only {places}: each needs "
        f"{'a GPU' if plan.gpus else 'its CPUs'} to itself. Lower it."
    )


def _times(whole: float, part: float) -> int:
    """Count how often `part` fits, where a rounding error would make 0.3 / 0.1 less than 3."""
    return math.floor(whole / part + 1e-9)
