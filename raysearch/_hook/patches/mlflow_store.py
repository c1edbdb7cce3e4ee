"""Sends a program's own MLflow calls to its trial, whatever tracking URI it sets.

The program keeps the real MLflow, on a store in a scratch folder that goes when the trial ends.
Its metrics are copied to raysearch, and its artifacts are written to the trial's files.
"""

from __future__ import annotations

import functools
import os
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import observer
from .loggers import given, send

_sent: set[tuple[str, int, int, float]] = set()


def redirect(registry: ModuleType) -> None:
    """Makes a registry of MLflow's stores give ours for every URI."""
    if hasattr(registry, "TrackingStoreRegistry"):
        registry.TrackingStoreRegistry.get_store = lambda *_, **__: _tracking_store()
    else:
        registry.ModelRegistryStoreRegistry.get_store = lambda *_, **__: _model_store()


def _scratch(name: str) -> str:
    # A store of files needs no schema, which takes a database seconds to make.
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    assert observer.active
    return os.path.join(observer.active.folder, name)


@functools.lru_cache(maxsize=None)
def _model_store() -> Any:
    from mlflow.store.model_registry.file_store import FileStore

    return FileStore(_scratch("mlruns"))


@functools.lru_cache(maxsize=None)
def _tracking_store() -> Any:
    from mlflow.store.tracking.file_store import FileStore

    class TrialStore(FileStore):
        def create_experiment(
            self, name: str, artifact_location: Any = None, *a: Any, **k: Any
        ) -> Any:
            return super().create_experiment(name, None, *a, **k)

        def create_run(self, *args: Any, **options: Any) -> Any:
            run = super().create_run(*args, **options)
            _link(run.info.artifact_uri, Path(given()["files"]))
            send("mlflow", {})
            return run

        def create_logged_model(self, *args: Any, **options: Any) -> Any:
            model = super().create_logged_model(*args, **options)
            _link(model.artifact_location, Path(given()["files"], model.name))
            return model

        def log_metric(self, run_id: str, metric: Any) -> None:
            super().log_metric(run_id, metric)
            _send([metric])

        def log_batch(self, run_id: str, metrics: Any, params: Any, tags: Any) -> None:
            super().log_batch(run_id, metrics, params, tags)
            _send(metrics)

        def log_batch_async(self, run_id: str, metrics: Any, params: Any, tags: Any) -> Any:
            """Logs at once, since MLflow's pool of threads would shuffle the reports."""
            from mlflow.utils.async_logging.run_operations import RunOperations

            self.log_batch(run_id, metrics, params, tags)
            return RunOperations([])

    return TrialStore(_scratch("mlruns"))


def _send(metrics: Any) -> None:
    """Sends the metrics of each step as one call. Step 0 is also what MLflow puts for none."""
    steps: dict[int, dict[str, float]] = {}
    for metric in metrics:
        identity = (metric.key, metric.step, metric.timestamp, metric.value)
        # Logging a model logs the run's metrics again, under the model's id.
        if not (getattr(metric, "model_id", None) and identity in _sent):
            steps.setdefault(metric.step, {})[metric.key] = metric.value
        _sent.add(identity)
    for step, values in steps.items():
        send("mlflow", values, step or None)


def _link(uri: str, target: Path) -> None:
    from mlflow.utils.file_utils import local_file_uri_to_path

    folder = Path(local_file_uri_to_path(uri))
    target.mkdir(parents=True, exist_ok=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        folder.rmdir()
    folder.symlink_to(target)
