"""How many trials run at once, and what each gets."""

import math
from dataclasses import dataclass

from .._errors import InputError
from .._space.settings import Settings

# Beyond this, more CPU slots would only start more trials blind.
_DEFAULT_CPU_SLOTS = 4


@dataclass(frozen=True)
class Machine:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class SlotPlan:
    count: int
    cpus: float
    gpus: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def __str__(self) -> str:
        gpus = f"{self.gpus:g} GPU" if self.gpus else "no GPU"
        return f"{self.count}, each with {self.cpus:g} CPU{'s' * (self.cpus > 1)} and {gpus}"


def this_machine() -> Machine:
    """What we may use: within the CPU affinity, a container's quota and CUDA_VISIBLE_DEVICES."""
    import joblib
    import torch

    return Machine(
        joblib.cpu_count(), torch.cuda.device_count() if torch.cuda.is_available() else 0
    )


def plan_slots(settings: Settings, machines: list[Machine]) -> SlotPlan:
    asked = settings.resources
    gpus = float(any(m.gpus for m in machines)) if asked.gpus == "auto" else asked.gpus
    usable = [m for m in machines if m.cpus and (m.gpus or not gpus)]
    if not usable:
        raise InputError(
            f"resources.gpus is {gpus:g}, but no GPU is visible. Check CUDA_VISIBLE_DEVICES, or "
            "set resources.gpus to auto."
        )

    def fits(machine: Machine) -> int:
        limits = [machine.gpus * math.floor(1 / gpus + 1e-9)] if gpus else []
        if asked.cpus or not gpus:
            limits.append(math.floor(machine.cpus / (asked.cpus or 1) + 1e-9))
        return min(limits)

    room = sum(map(fits, usable))
    if not room:
        raise InputError(
            f"resources.cpus is {asked.cpus:g}, but there are only "
            f"{max(m.cpus for m in usable)} CPUs. Lower it, or leave it out."
        )
    default = math.inf if gpus or asked.cpus else _DEFAULT_CPU_SLOTS * len(usable)
    budget = settings.budget
    limit = min(budget.trials or math.inf, budget.trainings or math.inf)
    count = int(min(room, asked.max_concurrent or default, limit))
    # An equal share of the cores of the tightest machine, were the slots spread in proportion.
    share = min(m.cpus / math.ceil(count * fits(m) / room) for m in usable if fits(m))
    return SlotPlan(count, asked.cpus or math.floor(share) or math.floor(share * 100) / 100, gpus)
