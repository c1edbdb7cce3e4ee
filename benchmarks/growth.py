"""Measures the costs that must not grow with a long trial, a large model or a noisy program.

    python benchmarks/growth.py [--reports 10000] [--checkpoint-mb 1000] [--output-mb 500]

Each is given beside a small case of the same run. Memory is the peak of the proportional set size,
summed over all of the study's processes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

import raysearch
from raysearch._base.environment import NO_CALLS_HOME

LARGE = """import torch, raysearch

class Large(raysearch.Trainable):
    class Params(raysearch.Params):
        megabytes: int = 0

    def reset(self, params, seed):
        self.weights = [torch.ones(250_000) for _ in range(params.megabytes)]

    def step(self, step):
        pass

    def evaluate(self):
        return {"loss": 1.0}

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights = state["weights"]
"""
NOISY = """import sys
for _ in range(int(sys.argv[1]) * 10):
    sys.stdout.write(("\\r" + "#" * 99) * 1000)
print("\\nloss: 1")
"""
ONE_TRIAL = "budget: {trials: 1}\nresources: {gpus: 0}\n"


def run(space: str, folder: Path) -> tuple[float, raysearch.Study]:
    """Run a study, and return its peak memory in MB."""
    (folder / "large.py").write_text(LARGE)
    (folder / "noisy.py").write_text(NOISY)
    (folder / "space.yml").write_text(ONE_TRIAL + space)
    out, peak = tempfile.mkdtemp(dir=folder.parent), 0
    command = [sys.executable, "-m", "raysearch", "tune", "space.yml", "--out", out]
    variables = os.environ | NO_CALLS_HOME
    with psutil.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error):
                family = [driver, *driver.children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
            time.sleep(0.1)
    if driver.returncode:
        raise SystemExit(f"The study failed:\n{space}")
    return peak / 1e6, raysearch.load(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=10_000)
    parser.add_argument("--checkpoint-mb", type=int, default=1000)
    parser.add_argument("--output-mb", type=int, default=500)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "project")).mkdir()
        large = "trainable: large.py:Large\nreport_every: 1\n"
        small, study = run(f"{large}steps: {arguments.reports}", folder)
        times = [report.time for report in study._records[0].reports]
        for name, part in (("100", times[100:300]), (arguments.reports, times[-200:])):
            seconds = median(later - earlier for earlier, later in pairwise(part))
            print(f"A report with a checkpoint, after {name}: {seconds * 1000:.1f} ms", flush=True)
        size = arguments.checkpoint_mb
        peak, _ = run(f"{large}steps: 4\nparams: {{megabytes: {size}}}", folder)
        print(f"A checkpoint of {size} MB: {peak - small - size:.0f} MB beyond the model itself")
        noisy = "steps: 1\ncommand: [python, noisy.py, '${params.mb}']\nparams: {mb: %d}"
        quiet, loud = (run(noisy % size, folder)[0] for size in (1, arguments.output_mb))
        print(f"A progress bar of {arguments.output_mb} MB: {loud - quiet:.0f} MB more than 1 MB")


if __name__ == "__main__":
    main()
