"""What an empty trial of 5 reports costs, here and in the set-up that Ray's manual teaches.

    python benchmarks/overhead.py [--trials 200] [--manual-trials 6] [--json]

Both run two trials at a time on the CPU, save a checkpoint with every report, let Optuna propose
and log to MLflow in SQLite. Each runs in a process of its own.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from typing import Any

from manual import apart, manual_study

REPORTS, AT_ONCE = 5, 2
EMPTY = Path(__file__).resolve().with_name("empty_trainable.py")


def ours(trials: int, folder: Path) -> dict[str, float]:
    """Start-up ends with the first report. The rest ends when MLflow is level and Ray is down."""
    began = time.time()
    from mlflow import MlflowClient

    import raysearch

    space = {
        "trainable": f"{EMPTY}:Empty",
        "steps": REPORTS,
        "report_every": 1,
        "budget": {"trials": trials},
        "resources": {"gpus": 0, "max_concurrent": AT_ONCE},
        "search": {"early_stopping": False},
        "params": {"x": {"uniform": [0, 1]}},
    }
    study = raysearch.tune(space, out=folder / "study")
    ended = time.time()
    client = MlflowClient(study.tracking_uri)
    runs = [trial.run_id for trial in study.trials if trial.state == "complete"]
    first = min(
        m.timestamp for run in runs[:AT_ONCE] for m in client.get_metric_history(run, "loss")
    )
    return {
        "trials": len(runs),
        "start_up_s": first / 1000 - began,
        "trial_s": (ended - first / 1000) / len(runs),
        "trials_with_checkpoints": sum(
            bool(client.list_artifacts(run, "checkpoints")) for run in runs
        ),
    }


def manual(trials: int, folder: Path) -> dict[str, float]:
    def loop(config: dict[str, Any]) -> None:
        import ray.train
        import torch

        for _ in range(REPORTS):
            with tempfile.TemporaryDirectory() as scratch:
                torch.save({"x": torch.tensor(config["x"])}, Path(scratch, "model.pt"))
                ray.train.report(
                    {"loss": config["x"]}, ray.train.Checkpoint.from_directory(scratch)
                )

    return manual_study(loop, trials, AT_ONCE, False, folder)


def answer_times() -> dict[str, float]:
    """The median seconds of five runs of each command, beside an import of torch."""
    commands = {
        "raysearch --help": ["-m", "raysearch", "--help"],
        "a misspelt parameter": ["-m", "raysearch", "tune", "adagan", "params.bacth=4"],
        "import torch": ["-c", "import torch"],
    }
    times = {}
    for name, arguments in commands.items():
        run = partial(subprocess.run, [sys.executable, *arguments], capture_output=True)
        times[name] = statistics.median(timeit.repeat(run, number=1, repeat=5))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--manual-trials", type=int, default=6)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    results = {}
    for name, measure, trials in (
        ("raysearch", ours, arguments.trials),
        ("manual", manual, arguments.manual_trials),
    ):
        results[name] = apart(measure, trials)
    ratio = results["manual"]["trial_s"] / results["raysearch"]["trial_s"]
    answers = answer_times()
    if arguments.json:
        print(json.dumps(results | {"ratio": ratio, "answer_s": answers}))
        return
    for name, r in results.items():
        print(
            f"{name:10} {r['trial_s']:7.3f} s a trial, start-up {r['start_up_s']:.0f} s; "
            f"checkpoints in MLflow for {r['trials_with_checkpoints']} of {r['trials']} trials"
        )
    print(f"A trial costs 1/{ratio:.0f} of the manual's.")
    print("; ".join(f"{name}: {seconds:.2f} s" for name, seconds in answers.items()))


if __name__ == "__main__":
    main()
