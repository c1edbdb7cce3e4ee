"""Finds this machine's GPUs, and whether the installed torch can use them.

The driver is asked through `nvidia-smi`, so counting GPUs imports no torch.
"""

import os
import subprocess
import warnings
from dataclasses import dataclass
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

from .errors import InputError

# A GPU that nvidia-smi cannot list (a broken driver, ROCm, WSL) still has one of these files.
_DEVICE_FILES = (Path("/dev/nvidia0"), Path("/dev/kfd"), Path("/dev/dxg"))
# Torch's CUDA builds: the index, the oldest driver, and the compute capabilities that it holds.
_BUILDS = (("cu130", 580, range(75, 130)), ("cu126", 525, range(50, 100)))
_NO_GPU = "To train on the CPU instead, set resources.gpus=0."


@dataclass(frozen=True)
class Gpu:
    """One GPU of this machine."""

    index: str
    uuid: str
    name: str
    memory: str
    driver: str
    capability: int | None
    """86 for compute capability 8.6. A driver older than 510 does not give it."""


def installed() -> list[Gpu]:
    """List every NVIDIA GPU that the driver knows, whether or not this process may use it."""
    capabilities = dict(_query("uuid", "compute_cap"))
    found = []
    for index, uuid, memory, driver, name in _query(
        "index", "uuid", "memory.total", "driver_version", "name"
    ):
        digits = capabilities.get(uuid, "").replace(".", "")
        capability = int(digits) if digits.isdecimal() else None
        found.append(Gpu(index, uuid, name, memory, driver, capability))
    return found


def visible() -> list[Gpu]:
    """List the GPUs that `CUDA_VISIBLE_DEVICES` leaves, in its order.

    The count is right. But CUDA numbers GPUs by speed and nvidia-smi by their place on the bus, so
    only `seen_by_torch` can tell which of several unlike ones a number means.
    """
    gpus, listed = installed(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return gpus
    named = (_named(entry.strip(), gpus) for entry in listed.split(","))
    # As in CUDA, the list ends at the first entry that names no GPU.
    return [gpu for gpu in takewhile(bool, named) if gpu]


def visible_count() -> int:
    """Count the GPUs that a program may use, without torch. Refuse a driver that is broken."""
    if not (gpus := visible()):
        _refuse_a_broken_driver()
    return len(gpus)


def seen_by_torch() -> list[Gpu]:
    """List the visible GPUs in CUDA's order, each with its `index` for `CUDA_VISIBLE_DEVICES`.

    If CUDA does not start, they are those that nvidia-smi lists.
    """
    import torch

    with warnings.catch_warnings(action="ignore"):  # of what `torch_problem` says
        if not torch.cuda.is_available():
            return visible()
        cards = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    driver = next((gpu.driver for gpu in installed()), "")
    return [
        Gpu(
            index=listed[number] if number < len(listed) else str(number),
            uuid=f"GPU-{card.uuid}",
            name=card.name,
            memory=f"{card.total_memory // 2**20} MiB",
            driver=driver,
            capability=10 * card.major + card.minor,
        )
        for number, card in enumerate(cards)
    ]


def usable() -> tuple[list[Gpu], list[str]]:
    """Return the GPUs that torch can train on, and a line for each other one, such as a display's.

    Raise `InputError` if there are GPUs and it can use none.
    """
    if not visible() and not any(file.exists() for file in _DEVICE_FILES):
        return [], []
    if not (gpus := seen_by_torch()):
        _refuse_a_broken_driver()
    faults = {gpu: problem for gpu in gpus if (problem := torch_problem(gpu))}
    if gpus and len(faults) == len(gpus):
        gpu = max(gpus, key=lambda gpu: gpu.capability or 0)
        raise InputError(
            f"torch cannot use GPU {gpu.index} ({gpu.name}): {faults[gpu]}. {fix_for(gpu)}\n"
            f"{_NO_GPU}"
        )
    lines = [f"GPU {gpu.index} ({gpu.name}) is left out: {why}." for gpu, why in faults.items()]
    return [gpu for gpu in gpus if gpu not in faults], lines


def usable_count() -> int:
    return len(usable()[0])


def driver_problem() -> str | None:
    """Say what is wrong if this process could see an NVIDIA GPU whose driver does not answer."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    answer = _nvidia_smi("--list-gpus")
    if hidden or not _DEVICE_FILES[0].exists() or answer is None or answer.returncode == 0:
        return None
    said = " ".join((answer.stdout + answer.stderr).split())
    if "No devices" in said:  # a batch scheduler has granted none
        return None
    return f"This machine has a GPU, but nvidia-smi says: {said} Reboot, or reinstall the driver."


def torch_problem(gpu: Gpu) -> str | None:
    """Say why the installed torch cannot use this GPU, or return None if it can."""
    import torch

    if torch.version.hip and torch.cuda.is_available():  # ROCm has no compute capabilities
        return None
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    build = f"torch {torch.__version__} was built for CUDA {torch.version.cuda}"
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return f"{build}, which does not start with driver {gpu.driver}"
    if gpu.capability and not any(_runs(a, gpu.capability) for a in torch.cuda.get_arch_list()):
        return f"{build}, with no kernels for compute capability {gpu.capability / 10}"
    return None


def fix_for(gpu: Gpu) -> str:
    """Give the pip command for a build of torch that suits this GPU and its driver."""
    import torch

    builds = [build for build in _BUILDS if gpu.capability is None or gpu.capability in build[2]]
    if not builds:
        return "No current build of torch supports it. Hide it with CUDA_VISIBLE_DEVICES."
    major = int(gpu.driver.partition(".")[0] or builds[0][1])
    index = next((index for index, driver, _ in builds if major >= driver), None)
    if index is None:
        return f"Update the NVIDIA driver to {builds[-1][1]} or later."
    if index == f"cu{torch.version.cuda}".replace(".", ""):
        return "That build suits it, so check the driver, and that this process may use the GPU."
    pins = " ".join(
        f"{p}=={version(p).partition('+')[0]}+{index}" for p in ("torch", "torchvision")
    )
    address = f"https://download.pytorch.org/whl/{index}"
    return f"Install a build that can:\n  pip install {pins} --index-url {address}"


def _refuse_a_broken_driver() -> None:
    if problem := driver_problem():
        raise InputError(f"{problem}\n{_NO_GPU}")


def _runs(architecture: str, capability: int) -> bool:
    """Machine code (`sm_80`) serves its own generation, and PTX (`compute_80`) all later ones."""
    kind, _, digits = architecture.rstrip("af").partition("_")
    built_for = int(digits)
    return built_for <= capability and (kind == "compute" or built_for // 10 == capability // 10)


def _named(entry: str, gpus: list[Gpu]) -> Gpu | None:
    if entry.startswith("MIG-"):  # a slice of a GPU, and all that have slices are of one model
        return gpus[0] if gpus else None
    by_uuid = entry.startswith("GPU-")
    return next(
        (g for g in gpus if (g.uuid.startswith(entry) if by_uuid else g.index == entry)), None
    )


def _query(*fields: str) -> list[list[str]]:
    answer = _nvidia_smi(f"--query-gpu={','.join(fields)}", "--format=csv,noheader")
    if answer is None or answer.returncode:
        return []
    rows = [line.split(", ", len(fields) - 1) for line in answer.stdout.splitlines()]
    return [row for row in rows if len(row) == len(fields)]


def _nvidia_smi(*arguments: str) -> subprocess.CompletedProcess[str] | None:
    try:
        return subprocess.run(
            ["nvidia-smi", *arguments], capture_output=True, text=True, timeout=60
        )
    except OSError:
        return None
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(arguments, 1, "", "nothing for a minute.")
