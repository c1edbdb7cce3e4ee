"""A whole CycleGAN study on one GPU, beside Ray's manual set-up with the plain loop.

    python benchmarks/speed/study.py [--trials 16] [--steps 1000] [--manual-trials 2] [--only SIDE]
                               [--small] [--json]

No trial is stopped early, and start-up and any compiling count. The manual's time is its start-up
plus the mean of the trials that were run, times --trials. `--small` is to try it on a CPU.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from manual import Figures, apart, manual_study

REPORTS = 4
RATES = (5e-5, 1e-3)


def ours(trials: int, steps: int, small: bool, folder: Path) -> Figures:
    began = time.time()
    from workloads import sample

    import raysearch

    name, params = sample("cyclegan", folder, small)
    space = {
        "trainable": name,
        "steps": steps,
        "report_every": steps // REPORTS,
        "budget": {"trials": trials},
        "search": {"early_stopping": False},
        "checkpoints": {"keep_trials": 3},
        "params": params | {"schedule": {"base_lr": {"loguniform": list(RATES)}}},
    }
    study = raysearch.tune(space, out=folder / "study")
    complete = sum(trial.state == "complete" for trial in study.trials)
    if complete < trials:
        raise RuntimeError(f"Only {complete} of {trials} trials are complete.")
    return {"trials": complete, "total_s": time.time() - began}


def manual(trials: int, steps: int, small: bool, folder: Path) -> Figures:
    import torch
    from workloads import sample, started

    gpu, (name, params) = torch.cuda.is_available(), sample("cyclegan", folder, small)

    def loop(config: dict[str, Any]) -> None:
        import ray.train

        from raysearch._trainable.fast import step_options

        rate = RATES[0] * (RATES[1] / RATES[0]) ** config["x"]
        work = name, params | {"schedule": {"base_lr": rate}}
        with step_options.applied(step_options.StepOptions(fast=False)):
            model = started(work, torch.device("cuda" if gpu else "cpu"), steps)
        for step in range(steps):
            model.step(step)
            if (step + 1) % (steps // REPORTS) == 0:
                with tempfile.TemporaryDirectory() as scratch:
                    torch.save(model.state_dict(), Path(scratch, "model.pt"))
                    checkpoint = ray.train.Checkpoint.from_directory(scratch)
                    ray.train.report({"loss": model.evaluate()["gap"]}, checkpoint)

    # The workers import `workloads` too.
    paths = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return manual_study(loop, trials, 1, gpu, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--trials", 16), ("--steps", 1000), ("--manual-trials", 2)):
        parser.add_argument(flag, type=int, default=default)
    for flag in ("--small", "--json"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--only", choices=("raysearch", "manual"))
    arguments = parser.parse_args()
    sides = {}
    if arguments.only != "manual":
        sides["raysearch"] = apart(ours, arguments.trials, arguments.steps, arguments.small)
    if arguments.only != "raysearch":
        other = apart(manual, arguments.manual_trials, arguments.steps, arguments.small)
        total_s = other["start_up_s"] + arguments.trials * other["trial_s"]
        sides["manual"] = other | {"total_s": total_s}
    if arguments.json:
        from workloads import device_name

        print(json.dumps({"device": device_name(), **sides}))
        return
    for side, figures in sides.items():
        print(f"{side:10}{figures['total_s']:.0f} s, from {figures['trials']} trials that were run")
    if not arguments.only:
        print(f"{sides['manual']['total_s'] / sides['raysearch']['total_s']:.1f}x")


if __name__ == "__main__":
    main()
