"""What each job asks SLURM for: the user's options, and room for a trial where they say none."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._space.settings import Resources

# SLURM's own default is one core, which cannot feed a GPU. More would wait longer in the queue.
_CPUS_PER_GPU = 4
_GPU_OPTIONS = {"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "tres-per-task"}
_CPU_OPTIONS = {"cpus-per-task", "cpus-per-gpu", "exclusive", "mincpus"}

Options = dict[str, str | bool]
"""Long options of `sbatch`, without their dashes. One that takes no value is True."""


class ComputeNode(NamedTuple):
    """A node of the partition that the jobs go to, as `sinfo` lists it."""

    address: str
    cpus: int
    gpus: int


def job_options(resources: Resources, partition: Sequence[ComputeNode]) -> Options:
    """Return the options of a job. With `gpus: auto`, it gets a GPU if its partition has any."""
    assert resources.slurm
    options = resources.slurm.sbatch_options
    gres = str(options.get("gres", ""))
    names_gpus = "gpu" in gres or bool(_GPU_OPTIONS & options.keys())
    has_gpus = names_gpus or any(node.gpus for node in partition)
    worker_gpus = int(has_gpus) if resources.gpus == "auto" else resources.gpus
    job_gpus = math.ceil(worker_gpus * resources.workers)
    if job_gpus and not names_gpus:
        options["gres"] = ",".join(filter(None, [gres, f"gpu:{job_gpus}"]))
    if _CPU_OPTIONS & options.keys():
        return options
    if not job_gpus:
        return options | {
            "cpus-per-task": str(math.ceil((resources.cpus or 1) * resources.workers))
        }
    cpus = _cpus_per_gpu(resources.cpus, worker_gpus, partition)
    if names_gpus:  # only SLURM knows how many GPUs the user's own option comes to
        return options | {"cpus-per-gpu": str(cpus)}
    return options | {"cpus-per-task": str(cpus * job_gpus)}


def _cpus_per_gpu(
    worker_cpus: float | None, worker_gpus: float, partition: Sequence[ComputeNode]
) -> int:
    if worker_cpus:
        workers_per_gpu = math.floor(1 / worker_gpus) if worker_gpus < 1 else 1 / worker_gpus
        return math.ceil(worker_cpus * workers_per_gpu)
    equal_shares = [node.cpus // node.gpus for node in partition if node.gpus]
    return max(1, min([_CPUS_PER_GPU, *equal_shares]))


def as_arguments(options: Options) -> list[str]:
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
