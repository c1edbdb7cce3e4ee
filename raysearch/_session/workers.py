"""Where a session's trials run: on Ray, in SLURM's jobs, or in this process."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from typing import NamedTuple

from .._driver.backend import Backend
from .._driver.local import LocalBackend
from .._driver.slots.resources import Machine, plan_slots
from .._space.space import Space
from .._worker.job import Job


class Workers(NamedTuple):
    """A backend that has not been started. It is started only if there is a trial to run."""

    slots: int
    """How many trials are expected to run at once."""
    start: Callable[[Job], AbstractContextManager[Backend]]


def on_ray(space: Space, machine: Machine, address: str | None) -> Workers:
    """Start a Ray on this machine, or join the cluster at `address`."""
    if space.settings.resources.slurm:
        return _in_slurm_jobs(space)

    def start(job: Job) -> AbstractContextManager[Backend]:
        from .._ray.backend import ray_backend

        return ray_backend(space, job, machine, address)

    return Workers(1 if address else plan_slots(space.settings, [machine]).count, start)


def _in_slurm_jobs(space: Space) -> Workers:
    def start(job: Job) -> AbstractContextManager[Backend]:
        from .._ray.slurm.backend import slurm_backend

        return slurm_backend(space, job)

    return Workers(1, start)  # the queue decides how many there will be


def in_this_process(slots: int = 1) -> Workers:
    return Workers(slots, lambda job: closing(LocalBackend(job, slots)))
