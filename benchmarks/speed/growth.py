"""Measures the costs that must not grow with a long trial, a large model or a noisy program.

    python benchmarks/speed/growth.py [reports] [checkpoint] [output] [--folder DIR]

Each is given beside a small case of the same run. Processor time and memory are summed over all of
the study's processes, and memory is the peak of their proportional set size. With `--folder`, the
same command continues the long trial after an interruption.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from raysearch._base.environment import NO_CALLS_HOME
from raysearch._study.trial_files import TrialFiles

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
CLASS = "trainable: large.py:Large\nreport_every: 1\n"
PARTS = ("reports", "checkpoint", "output")


def watch(space: str, folder: Path, every_s: float) -> Iterator[list[psutil.Process]]:
    """Run a study in `folder`, and yield its processes at intervals."""
    (project := folder / "project").mkdir(parents=True, exist_ok=True)
    (project / "large.py").write_text(LARGE)
    (project / "noisy.py").write_text(NOISY)
    (project / "space.yml").write_text(ONE_TRIAL + space)
    command = [sys.executable, "-m", "raysearch", "tune", "space.yml", "--out", folder / "study"]
    variables = os.environ | NO_CALLS_HOME
    with psutil.Popen(command, cwd=project, env=variables, stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error):
                yield [driver, *driver.children(recursive=True)]
            time.sleep(every_s)
    if driver.returncode:
        raise SystemExit(f"The study failed:\n{space}")


def peak_mb(space: str) -> float:
    peak = 0
    with tempfile.TemporaryDirectory() as folder:
        for family in watch(space, Path(folder), 0.25):
            with suppress(psutil.Error):
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
    return peak / 1e6


def long_trial(reports: int, folder: Path) -> None:
    """Print the processor time of a report in each tenth of a trial. Load barely changes that."""
    files, log = TrialFiles(folder / "study/trials/trial-0000"), folder / "samples.txt"
    for family in watch(f"{CLASS}steps: {reports}", folder, 2):
        with suppress(psutil.Error), log.open("a") as stream:
            seconds = sum(sum(process.cpu_times()[:2]) for process in family)
            step = max(files.resume_steps(), default=0)
            print(family[0].create_time(), step, seconds, file=stream)
    samples = [[*map(float, line.split())] for line in log.read_text().splitlines()]
    tenths = [[0.0, 0.0] for _ in range(10)]
    for (driver, first, began), (same, last, ended) in pairwise(samples):
        if driver == same and 0 < first < last and began < ended:
            tenth = tenths[int(10 * first / (reports + 1))]
            tenth[:] = tenth[0] + ended - began, tenth[1] + last - first
    costs = " ".join(f"{1000 * spent / count:.0f}" if count else "-" for spent, count in tenths)
    print(f"A report with a checkpoint, in each tenth of {reports}: {costs} ms of processor time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--reports", type=int, default=10_000)
    parser.add_argument("--checkpoint-mb", type=int, default=1000)
    parser.add_argument("--output-mb", type=int, default=500)
    arguments = parser.parse_args()
    if unknown := {*arguments.parts} - {*PARTS}:
        parser.error(f"there is no part {unknown.pop()}. Name any of {', '.join(PARTS)}.")
    if "reports" in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            long_trial(arguments.reports, (arguments.folder or Path(scratch)).resolve())
    if "checkpoint" in arguments.parts:
        size, large = arguments.checkpoint_mb, f"{CLASS}steps: 4\nparams: {{megabytes: %d}}"
        small, peak = (peak_mb(large % each) for each in (0, size))
        print(f"A checkpoint of {size} MB: {peak - small - size:.0f} MB beyond the model itself")
    if "output" in arguments.parts:
        noisy = "steps: 1\ncommand: [python, noisy.py, '${params.mb}']\nparams: {mb: %d}"
        quiet, loud = (peak_mb(noisy % each) for each in (1, arguments.output_mb))
        print(f"A progress bar of {arguments.output_mb} MB: {loud - quiet:.0f} MB more than 1 MB")


if __name__ == "__main__":
    main()
