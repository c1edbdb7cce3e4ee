"""Sends a program's own MLflow calls to its trial, whatever tracking URI it sets.

The program keeps the real MLflow, on a store in a scratch folder that goes when the trial ends.
Its metrics are copied to raysearch, and its artifacts are written to the trial's files. The store
that it names is only ever read, and only for runs and models that the trial has not made.
"""

from __future__ import annotations

import functools
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from .. import observer
from .calls import given, send, tell
from .mlflow_reads import is_missing, read_through, readable

_PARENT = "mlflow.parentRunId"
_UNNAMED = "The experiment with the id "
_TRACKING_READS = ("get_run", "get_metric_history", "get_logged_model", "search_logged_models")
_REGISTRY_READS = (
    *("get_registered_model", "get_latest_versions", "search_registered_models"),
    *("get_model_version", "get_model_version_by_alias", "search_model_versions"),
    "get_model_version_download_uri",
)

_sent: set[tuple[str, int, int, float]] = set()


def redirect(registry: ModuleType) -> None:
    """Makes a registry of MLflow's stores give ours for every URI."""
    is_tracking = hasattr(registry, "TrackingStoreRegistry")
    kind = registry.TrackingStoreRegistry if is_tracking else registry.ModelRegistryStoreRegistry
    real_get_store = kind.get_store

    @functools.lru_cache(maxsize=None)
    def store_for(stores: Any, uri: str) -> Any:
        @functools.lru_cache(maxsize=None)
        def open_own() -> Any:
            place = readable(uri)
            return place and real_get_store(stores, place)

        store = _tracking_store(open_own) if is_tracking else _model_store()
        read_through(store, _TRACKING_READS if is_tracking else _REGISTRY_READS, open_own)
        return store

    def get_store(stores: Any, store_uri: Any = None, *_: Any, **__: Any) -> Any:
        import mlflow

        usual = mlflow.get_tracking_uri if is_tracking else mlflow.get_registry_uri
        return store_for(stores, str(store_uri or usual()))

    kind.get_store = get_store


def _scratch() -> str:
    # A store of files needs no schema, which takes a database seconds to make.
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    assert observer.active
    return os.path.join(observer.active.folder, "mlruns")


def _model_store() -> Any:
    from mlflow.store.model_registry.file_store import FileStore

    return FileStore(_scratch())


def _tracking_store(open_own: Callable[[], Any]) -> Any:
    from mlflow.exceptions import MlflowException
    from mlflow.store.tracking import file_store
    from mlflow.utils.search_utils import SearchUtils

    class TrialStore(file_store.FileStore):
        """Every experiment that the program asks for exists here, as it may in its own store."""

        def get_experiment(self, experiment_id: Any) -> Any:
            try:
                return super().get_experiment(experiment_id)
            except MlflowException as error:
                if not is_missing(error):
                    raise
            self._create_experiment_with_id(_UNNAMED + experiment_id, experiment_id, None, None)
            return super().get_experiment(experiment_id)

        def get_experiment_by_name(self, experiment_name: str) -> Any:
            return self.get_experiment(self.create_experiment(experiment_name))

        def create_experiment(
            self, name: str, artifact_location: Any = None, tags: Any = None
        ) -> Any:
            known = super().get_experiment_by_name(name)
            return known.experiment_id if known else super().create_experiment(name, None, tags)

        def _validate_experiment_does_not_exist(self, name: str) -> None:
            pass

        def create_run(self, *args: Any, **options: Any) -> Any:
            run = super().create_run(*args, **options)
            _link(run.info.artifact_uri, Path(given()["files"]))
            send("mlflow", {})
            return run

        def update_run_info(self, run_id: str, *args: Any, **options: Any) -> Any:
            self._take_over(run_id)
            return super().update_run_info(run_id, *args, **options)

        def set_tag(self, run_id: str, tag: Any) -> None:
            super().set_tag(run_id, tag)
            if tag.key == _PARENT:
                tell("child_run", run=run_id)

        def create_logged_model(self, *args: Any, **options: Any) -> Any:
            model = super().create_logged_model(*args, **options)
            _link(model.artifact_location, Path(given()["files"], model.name))
            return model

        def log_metric(self, run_id: str, metric: Any) -> None:
            self._take_over(run_id)
            super().log_metric(run_id, metric)
            _send(run_id, [metric])

        def log_batch(self, run_id: str, metrics: Any, params: Any, tags: Any) -> None:
            self._take_over(run_id)
            super().log_batch(run_id, metrics, params, tags)
            _send(run_id, metrics)

        def log_batch_async(self, run_id: str, metrics: Any, params: Any, tags: Any) -> Any:
            """Logs at once, since MLflow's pool of threads would shuffle the reports."""
            from mlflow.utils.async_logging.run_operations import RunOperations

            self.log_batch(run_id, metrics, params, tags)
            return RunOperations([])

        def _search_runs(
            self, ids: Any, query: Any, view: Any, most: int, order: Any, token: Any
        ) -> Any:
            """Finds the earlier runs of those experiments too. All come on one page."""
            runs = list(super()._search_runs(ids, query, view, most, order, None)[0])
            if open_own():
                own_ids = [each for each in map(self._own_id, ids) if each]
                runs += open_own().search_runs(own_ids, query, view, most, order) if own_ids else []
            return SearchUtils.sort(runs, order)[:most], None

        def _own_id(self, experiment_id: str) -> str | None:
            """Returns the id that an experiment has in the program's own store."""
            name = self.get_experiment(experiment_id).name
            if name.startswith(_UNNAMED):
                return experiment_id
            return getattr(open_own().get_experiment_by_name(name), "experiment_id", None)

        def _take_over(self, run_id: str) -> None:
            """Gives an earlier run that the program continues a twin here, to write to."""
            if self._find_run_root(run_id)[1] is None:
                info = self.get_run(run_id).info
                file_store.uuid = SimpleNamespace(uuid4=lambda: SimpleNamespace(hex=run_id))
                try:
                    self.create_run(info.experiment_id, info.user_id, info.start_time, [], None)
                finally:
                    file_store.uuid = uuid

    return TrialStore(_scratch())


def _send(run_id: str, metrics: Any) -> None:
    """Sends the metrics of each step as one call. Step 0 is also what MLflow puts for none."""
    steps: dict[int, dict[str, float]] = {}
    for metric in metrics:
        identity = (metric.key, metric.step, metric.timestamp, metric.value)
        # Logging a model logs the run's metrics again, under the model's id.
        if not (getattr(metric, "model_id", None) and identity in _sent):
            steps.setdefault(metric.step, {})[metric.key] = metric.value
        _sent.add(identity)
    for step, values in steps.items():
        send("mlflow", values, step or None, run_id)


def _link(uri: str, target: Path) -> None:
    from mlflow.utils.file_utils import local_file_uri_to_path

    folder = Path(local_file_uri_to_path(uri))
    target.mkdir(parents=True, exist_ok=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        folder.rmdir()
    folder.symlink_to(target)
