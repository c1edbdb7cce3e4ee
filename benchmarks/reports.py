"""The share of a trial's CPU time that its reports take, beside another checkout in the same run.

    python benchmarks/reports.py [--baseline PYTHON] [SPACE [NAME=VALUE ...]]

It runs the defaults of a shipped space to the end, through the real runner on one thread, pausing
at the rungs as a study does. All time outside `reset` and `step` counts as reports: evaluating,
pictures, checkpoints, and the second evaluation at a rung. `--baseline` names the interpreter of
an environment that holds release 1.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

PARTS = ("setup", "reset", "step", "evaluate", "pictures")


def measure(name: str, overrides: list[str]) -> dict[str, float]:
    import torch

    from raysearch._space.space import load_space

    torch.set_num_threads(1)
    space, seconds = load_space(name, overrides), Counter[str]()
    release_1 = find_spec("raysearch._engine") is not None
    finder = import_module(f"raysearch.{'_kit' if release_1 else '_trainable'}.user_code")
    kind = finder.find_trainable(space.settings.trainable)
    for part in PARTS:
        setattr(kind, part, _timed(getattr(kind, part), part, seconds))
    with tempfile.TemporaryDirectory() as folder:
        trial = _trial_of_release_1(space) if release_1 else _trial(space, Path(folder))
        next(trial)
        began = time.process_time()
        list(trial)
        total = time.process_time() - began - seconds["setup"] - seconds["reset"]
    return {**seconds, "reports": total - seconds["step"], "share": 1 - seconds["step"] / total}


def _timed(method: Callable[..., Any], name: str, seconds: Any) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        began = time.process_time()
        result = method(*arguments)
        seconds[name] += time.process_time() - began
        return result

    return timed


def _trial(space: Any, folder: Path) -> Iterator[None]:
    """Yield once the runner is made, and then run the trial."""
    from raysearch._search.run import signed
    from raysearch._worker.messages import Device, Failed, Job, Reported, Segment
    from raysearch._worker.runners import make_runner

    job = Job.of(space, needs_metric=True)
    runner, resume = make_runner(job, Device()), dict[str, Any]()
    yield
    losses = []
    for stop in (*job.averaged_at, job.steps):
        segment = Segment(
            trial="0", params=space.defaults, seed=0, stop=stop, folder=folder, **resume
        )
        for result in runner.run(segment):
            if isinstance(result, Failed):
                raise RuntimeError(result.error)
            if isinstance(result, Reported):
                losses.append(signed(result.report.metrics[job.metric], job.mode))
                resume = {"start": stop, "checkpoint": result.checkpoint, "best_loss": min(losses)}


def _trial_of_release_1(space: Any) -> Iterator[None]:
    import torch

    messages, module = (import_module(f"raysearch._engine.{n}") for n in ("messages", "runner"))
    job = messages.Job.of(space, needs_metric=True)
    runner, resume = module.Runner(job, torch.device("cpu")), dict[str, Any]()
    yield
    for stop in (*job.averaged_at, job.steps):
        segment = messages.Segment(trial="0", params=space.defaults, seed=0, stop=stop, **resume)
        *_, last = runner.run(segment)
        if last.error:
            raise RuntimeError(last.error)
        resume = {"start": stop, "checkpoint": last.checkpoint}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", nargs="?", default="adagan")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--baseline", metavar="PYTHON")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.space, arguments.overrides)))
        return
    for label, python in (("baseline", arguments.baseline), ("this tree", sys.executable)):
        if python:
            # -P, since benchmarks/ is no part of either side.
            command = [python, "-P", __file__, "--measure", arguments.space, *arguments.overrides]
            found = json.loads(subprocess.check_output(command).splitlines()[-1])
            print(
                f"{label:10}steps {found['step']:.1f} s, reports {found['reports']:.1f} s "
                f"(evaluate {found['evaluate']:.1f}, pictures {found['pictures']:.1f}): "
                f"{found['share']:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
