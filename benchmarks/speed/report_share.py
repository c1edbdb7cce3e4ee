"""Measures the share of a trial's processor time that goes to its reports, and not to training.

    python benchmarks/speed/report_share.py [SPACE] [KEY=VALUE ...]

One trial of a class's defaults runs in this process, on one thread, and pauses where a study would.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from raysearch._search.run import signed
from raysearch._space.loading import load_space
from raysearch._trainable.user_code import find_trainable
from raysearch._worker.job import ClassJob, Job
from raysearch._worker.messages import Device, Failed, Reported, Runner, Segment
from raysearch._worker.runners import make_runner

PARTS = ("setup", "reset", "step", "evaluate", "pictures")


def timed(method: Callable[..., Any], name: str, seconds: dict[str, float]) -> Callable[..., Any]:
    def timed_method(*arguments: Any) -> Any:
        began = time.process_time()
        result = method(*arguments)
        seconds[name] += time.process_time() - began
        return result

    return timed_method


def run_trial(runner: Runner, job: ClassJob, params: dict[str, Any], folder: Path) -> None:
    losses, resume = [], dict[str, Any]()
    for stop in (*job.averaged_at, job.steps):
        segment = Segment(trial="0", params=params, seed=0, stop=stop, folder=folder, **resume)
        for result in runner.run(segment):
            if isinstance(result, Failed):
                raise RuntimeError(result.error)
            if isinstance(result, Reported):
                losses.append(signed(result.report.metrics[job.metric], job.mode))
                resume = {"start": stop, "checkpoint": result.checkpoint, "best_loss": min(losses)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", nargs="?", default="adagan")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    space, seconds = (
        load_space(arguments.space, arguments.overrides),
        defaultdict[str, float](float),
    )
    job = Job.of(space, needs_metric=True)
    if not isinstance(job, ClassJob) or space.defaults is None:
        parser.error("name the space of a Trainable class that has defaults")
    trainable = find_trainable(space.settings.trainable)
    for part in PARTS:
        setattr(trainable, part, timed(getattr(trainable, part), part, seconds))
    runner = make_runner(job, Device())
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        run_trial(runner, job, space.defaults, Path(folder))
        total = time.process_time() - began - seconds["setup"] - seconds["reset"]
    print(
        f"steps {seconds['step']:.1f} s, reports {total - seconds['step']:.1f} s "
        f"(evaluate {seconds['evaluate']:.1f}, pictures {seconds['pictures']:.1f}): "
        f"{1 - seconds['step'] / total:.0%}"
    )


if __name__ == "__main__":
    main()
