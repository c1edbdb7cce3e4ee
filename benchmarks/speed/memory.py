"""The peak memory of adagan_biggan's step, for each size of micro-batch.

    python benchmarks/speed/memory.py [MICRO_BATCH ...]

On a GPU it is torch's peak reserved memory; on a CPU, the process's peak resident memory. The
generator and VGG16 have random weights, which take the same room.
"""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from raysearch._space.loading import load_space
from raysearch._trainable.user_code import find_trainable
from raysearch._worker.classes import snapshot
from raysearch_trainables.features import random_vgg16


def peak_gb(micro_batch: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        network = random_vgg16(Path(folder))
        settings = {"weights": "random", "perceptual_network": network, "micro_batch": micro_batch}
        space = load_space("adagan_biggan", [f"params.{k}={v}" for k, v in settings.items()])
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        gan = snapshot.set_up(find_trainable("adagan"), space.example, device, steps=10)
    gan.reset(space.example, 0)
    gan.step(0)
    if gan.device.type == "cuda":
        return torch.cuda.max_memory_reserved() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or ("5", "10")):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"micro_batch {size}: {process.submit(peak_gb, size).result():.1f} GB")
