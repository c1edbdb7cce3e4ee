"""The baseline of whole studies: the set-up that Ray's manual teaches.

A Tune function builds a TorchTrainer for each trial, with TuneReportCallback, OptunaSearch and
MLflowLoggerCallback.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from raysearch._base.environment import NO_CALLS_HOME, environment

Figures = dict[str, float]


def manual_study(
    loop: Callable[[dict[str, Any]], None], trials: int, at_once: int, gpu: bool, folder: Path
) -> Figures:
    """`loop` gets `x` in 0..1, reports `loss`, and saves `model.pt`.

    Start-up ends when Ray is up: each trial here starts its own workers, which is its cost.
    """
    began = time.time()
    import joblib
    import ray.train
    from mlflow import MlflowClient
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.train.torch import TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback
    from ray.tune.search.optuna import OptunaSearch

    from raysearch._driver.slots.resources import Machine
    from raysearch._ray.cluster import ray_cluster
    from raysearch._ray.train_slot import NoRendezvous

    cpus = max(1, joblib.cpu_count() // at_once) if gpu else 1

    def trial(config: dict[str, Any]) -> None:
        TorchTrainer(
            loop,
            train_loop_config=config,
            torch_config=NoRendezvous(),  # keeps it on loopback, and only makes it quicker
            scaling_config=ray.train.ScalingConfig(
                num_workers=1, use_gpu=gpu, resources_per_worker={"CPU": cpus, "GPU": int(gpu)}
            ),
            run_config=ray.train.RunConfig(
                name=f"train-{tune.get_context().get_trial_id()}",
                storage_path=str(folder),
                callbacks=[TuneReportCallback()],
            ),
        ).fit()

    uri = f"sqlite:///{folder}/mlflow.db"
    client = MlflowClient(uri)
    experiment = client.create_experiment("manual", str(folder / "artifacts"))
    # A trial's Tune function takes a CPU beside its worker's, so Ray is told of one more for each.
    with ray_cluster(None, Machine((cpus + 1) * at_once, at_once * gpu)):
        started = time.time()
        results = tune.Tuner(
            trial,
            param_space={"x": tune.uniform(0, 1)},
            tune_config=tune.TuneConfig(
                metric="loss",
                mode="min",
                search_alg=OptunaSearch(),
                num_samples=trials,
                max_concurrent_trials=at_once,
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


def apart(measure: Callable[..., Figures], *arguments: Any) -> Figures:
    """`measure(*arguments, folder)`, silenced, in a new process and a temporary folder."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_quietly, measure, *arguments).result()


def _quietly(measure: Callable[..., Figures], *arguments: Any) -> Figures:
    with (
        environment(NO_CALLS_HOME | {"MLFLOW_TRACKING_URI": None}),
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        Path("output.txt").open("w") as output,
        redirect_stdout(output),
        redirect_stderr(output),
    ):
        return measure(*arguments, Path(folder))
