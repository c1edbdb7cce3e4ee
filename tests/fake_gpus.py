"""A machine with GPUs, as far as `nvidia-smi` and torch's own answers go."""

import os
import sys
from types import SimpleNamespace

import torch

SCRIPT = """#!{python} -S
import sys
gpus, driver = {gpus!r}, {driver!r}
if driver is None:
    print("Failed to initialize NVML: Driver/library version mismatch")
    sys.exit(18)
fields = sys.argv[1].partition("=")[2].split(",")
if "compute_cap" in fields and driver < "510":
    print('Field "compute_cap" is not a valid field to query.')
    sys.exit(2)
for index, (name, capability) in enumerate(gpus):
    facts = {{"index": index, "uuid": f"GPU-{{index}}abc-def", "name": name, "memory.total": "16384 MiB"}}
    facts |= {{"driver_version": driver, "compute_cap": capability}}
    print(", ".join(str(facts.get(field, name)) for field in fields))
"""
A100, V100, B200 = ("NVIDIA A100", "8.0"), ("Tesla V100", "7.0"), ("NVIDIA B200", "10.0")
DISPLAY, RTX = ("GeForce GT 1030", "6.1"), ("GeForce RTX 4090", "8.9")


def install_gpus(monkeypatch, folder, gpus, driver="580.65.06", cuda="13.0", starts=True):
    (script := folder / "nvidia-smi").write_text(
        SCRIPT.format(python=sys.executable, gpus=gpus, driver=driver)
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("raysearch._base.gpus._DEVICE_FILES", (script,))
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(_for_cuda(gpus)))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda n: _for_cuda(gpus)[n])
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_100"])


def _for_cuda(gpus):
    """CUDA numbers the fastest GPU first, where nvidia-smi goes by the bus."""
    cards = []
    for index, (name, capability) in sorted(enumerate(gpus), key=lambda gpu: -float(gpu[1][1])):
        major, minor = map(int, capability.split("."))
        facts = {"uuid": f"{index}abc-def", "total_memory": 2**34}
        cards.append(SimpleNamespace(name=name, major=major, minor=minor, **facts))
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return cards if listed is None else [cards[int(n)] for n in listed.split(",") if n]
