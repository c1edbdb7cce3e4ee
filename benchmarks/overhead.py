"""What an empty trial of 5 reports costs, here and in the set-up that Ray's manual teaches.

    python benchmarks/overhead.py [--trials 200] [--manual-trials 6] [--json]

Both run two trials at a time on the CPU, save a checkpoint with every report, let Optuna propose
and log to MLflow in SQLite. Each runs in a process of its own.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from raysearch._environment import NO_CALLS_HOME, environment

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
    """Start-up ends when Ray is up: each trial here starts its own workers, which is its cost."""
    began = time.time()
    import ray.train
    import torch
    from mlflow import MlflowClient
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.train.torch import TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback
    from ray.tune.search.optuna import OptunaSearch

    from raysearch._engine.cluster import ray_cluster
    from raysearch._engine.resources import Machine
    from raysearch._engine.worker import NoRendezvous

    def loop(config: dict[str, Any]) -> None:
        for _ in range(REPORTS):
            with tempfile.TemporaryDirectory() as scratch:
                torch.save({"x": torch.tensor(config["x"])}, Path(scratch, "model.pt"))
                ray.train.report(
                    {"loss": config["x"]}, ray.train.Checkpoint.from_directory(scratch)
                )

    def trial(config: dict[str, Any]) -> None:
        TorchTrainer(
            loop,
            train_loop_config=config,
            torch_config=NoRendezvous(),  # keeps it on loopback, and only makes it quicker
            scaling_config=ray.train.ScalingConfig(num_workers=1),
            run_config=ray.train.RunConfig(
                name=f"train-{tune.get_context().get_trial_id()}",
                storage_path=str(folder),
                callbacks=[TuneReportCallback()],
            ),
        ).fit()

    uri = f"sqlite:///{folder}/mlflow.db"
    client = MlflowClient(uri)
    experiment = client.create_experiment("manual", str(folder / "artifacts"))
    # A trial's Tune function takes a CPU beside its worker's, so Ray is told of twice as many.
    with ray_cluster(None, Machine(2 * AT_ONCE, 0)):
        started = time.time()
        results = tune.Tuner(
            trial,
            param_space={"x": tune.uniform(0, 1)},
            tune_config=tune.TuneConfig(
                metric="loss",
                mode="min",
                search_alg=OptunaSearch(),
                num_samples=trials,
                max_concurrent_trials=AT_ONCE,
            ),
            run_config=tune.RunConfig(
                storage_path=str(folder),
                verbose=0,
                callbacks=[MLflowLoggerCallback(uri, experiment_name="manual", save_artifact=True)],
            ),
        ).fit()
        ended = time.time()
    if results.errors:
        raise results.errors[0]
    return {
        "trials": len(results),
        "start_up_s": started - began,
        "trial_s": (ended - started) / len(results),
        "trials_with_checkpoints": sum(
            any((folder / "artifacts" / run.info.run_id).rglob("model.pt"))
            for run in client.search_runs([experiment])
        ),
    }


def quietly(measure: Callable[[int, Path], dict[str, float]], trials: int) -> dict[str, float]:
    with (
        environment(NO_CALLS_HOME | {"MLFLOW_TRACKING_URI": None}),
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        Path("output.txt").open("w") as output,
        redirect_stdout(output),
        redirect_stderr(output),
    ):
        return measure(trials, Path(folder))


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
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[name] = process.submit(quietly, measure, trials).result()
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
