"""How many trials run at once, and what each gets."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._base.errors import InputError
from .._space.settings import Settings

# Beyond this, more slots on one machine's CPUs, or on one GPU, would only start more trials blind.
_CPU_SLOTS, _GPU_SLOTS = 4, 6
_GRANTED_CPUS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "LSB_DJOB_NUMPROC", "NSLOTS")
_GRANTED_GPUS = ("CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


@dataclass(frozen=True)
class Machine:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class SlotPlan:
    count: int
    cpus: float
    """Of each worker, as is `gpus`."""
    gpus: float
    workers: int = 1
    most_per_gpu: int = 1
    """Above `per_gpu` if trials are to be packed by what they are measured to need."""
    most_slots: int = 2**31

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def per_gpu(self) -> int:
        return _times(1, self.gpus) if self.gpus else 1

    @property
    def each(self) -> str:
        gpus = f"{self.gpus:g} GPU" if self.gpus else "no GPU"
        return f"{self.cpus:g} CPU{'s' * (self.cpus > 1)} and {gpus}"

    def fits(self, machine: Machine) -> int:
        """How many workers."""
        by_cpus = _times(machine.cpus, self.cpus)
        return min(by_cpus, machine.gpus * self.per_gpu) if self.gpus else by_cpus

    def room(self, machines: Sequence[Machine]) -> int:
        return min(self.most_slots, sum(map(self.fits, machines)) // self.workers)

    def __str__(self) -> str:
        workers = f"{self.workers} workers of " if self.workers > 1 else ""
        more = ", and more on a GPU if that is faster" if self.most_per_gpu > self.per_gpu else ""
        return f"{self.count}, each with {workers}{self.each}{more}"


def this_machine() -> Machine:
    """What we may use: within the affinity, a container's quota and a batch scheduler's grant."""
    import joblib
    import torch

    granted = [int(os.environ[n]) for n in _GRANTED_CPUS if os.environ.get(n, "").isdecimal()]
    # Where SLURM does not hide other jobs' GPUs, a job that was given none still sees them.
    denied = "SLURM_JOB_ID" in os.environ and not any(map(os.environ.get, _GRANTED_GPUS))
    gpus = torch.cuda.device_count() if torch.cuda.is_available() and not denied else 0
    return Machine(max(1, min([joblib.cpu_count(), *granted[:1]])), gpus)


def plan_slots(
    settings: Settings, machines: Sequence[Machine], promised: Sequence[Machine] = ()
) -> SlotPlan:
    """`promised` has one of each kind of machine that can be added, in any number."""
    asked, budget, every = settings.resources, settings.budget, [*machines, *promised]
    gpus = float(any(m.gpus for m in every)) if asked.gpus == "auto" else asked.gpus
    usable = [m for m in every if m.cpus and (m.gpus or not gpus)]
    if not usable:
        raise InputError(
            f"resources.gpus is {gpus:g}, but no GPU is visible. Check CUDA_VISIBLE_DEVICES, or "
            "set resources.gpus to auto."
            if gpus
            else "No node of the cluster has a CPU for trials. Add one."
        )
    limits = (asked.max_concurrent, budget.trials, budget.trainings)
    most = int(min([2**31, *filter(None, limits)]))
    plan = SlotPlan(0, asked.cpus or (0.01 if gpus else 1), gpus, asked.workers, most_slots=most)
    places = sum(map(plan.fits, usable))
    if not places:
        raise InputError(
            f"resources.cpus is {asked.cpus:g}, but there are only "
            f"{max(m.cpus for m in usable)} CPUs. Lower it, or leave it out."
        )
    if places < asked.workers and not any(map(plan.fits, promised)):
        raise InputError(
            f"resources.workers is {asked.workers}, but there is room for only {places}: each "
            f"needs {'a GPU' if gpus else 'its CPUs'} to itself. Lower it."
        )
    usual = most if gpus or asked.cpus or asked.max_concurrent else _CPU_SLOTS * len(usable)
    count = max(1, min(plan.room(usable), usual))
    # An equal share of the cores of the tightest machine, were the workers spread in proportion.
    spread = [(m, math.ceil(count * plan.workers * plan.fits(m) / places)) for m in usable]
    share = min(m.cpus / min(there, plan.fits(m)) for m, there in spread if there)
    cpus = asked.cpus or math.floor(share) or math.floor(share * 100) / 100
    packs = asked.gpus == "auto" and gpus and asked.workers == 1 and count < most
    # Each trial on a GPU needs a core to feed it.
    most_per_gpu = max(1, min(_GPU_SLOTS, math.floor(share))) if packs else 1
    return replace(plan, count=count, cpus=cpus, most_per_gpu=most_per_gpu)


def _times(whole: float, part: float) -> int:
    return math.floor(whole / part + 1e-9)
