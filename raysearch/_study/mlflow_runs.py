"""Brings MLflow level with the record: a parent run for the study, and a child for each trial.

Locally a run's artifact folder is the trial's own folder, so nothing is stored twice. A server is
sent copies. Every call may be repeated: a run's tag `raysearch.logged` says how far it has got.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric, Param, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from .._base.nested import flatten
from .folder import Manifest, StudyFolder, without_password
from .identity import short_hash
from .mlflow_store import FOLDER_TAG, clear_if_unsound, make_current, point_artifacts_here
from .storage import sqlite_url
from .trial import Report, TrialRecord

_STATUS = {"complete": "FINISHED", "pruned": "KILLED", "diverged": "FAILED", "failed": "FAILED"}
_LOGGED, _STUDY = "raysearch.logged", "raysearch.study"


@dataclass
class _Run:
    id: str
    artifact_uri: str
    status: str = "RUNNING"
    logged: str = ""
    """The step and time of the last report logged, and a hash of all else that was."""


class MlflowRuns:
    def __init__(self, folder: StudyFolder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._local = manifest.tracking_server is None
        if self._local:
            clear_if_unsound(folder)
        self._client = _client(folder)
        if experiment := self._client.get_experiment_by_name(manifest.name):
            self._experiment = experiment.experiment_id
        else:
            self._experiment = self._client.create_experiment(
                manifest.name,
                artifact_location=(folder.path / "artifacts").as_uri() if self._local else None,
                tags={"mlflow.experimentKind": "custom_model_development"},
            )
        self._runs: dict[str, _Run] = {}
        self._uploaded: dict[str, dict[str, int]] = {}
        page, query = None, f"tags.`{_STUDY}` = '{manifest.id}'"
        while page is None or page.token:
            page = self._client.search_runs(
                [self._experiment], query, page_token=page and page.token
            )
            for run in page:
                info, tags = run.info, run.data.tags
                found = _Run(info.run_id, info.artifact_uri, info.status, tags.get(_LOGGED, ""))
                self._runs[tags[FOLDER_TAG]] = found
        self._parent = self._run(folder.setup, folder.path.name, {})
        self._client.log_batch(self._parent.id, params=_params(manifest.identity))
        self._upload(self._parent, self._files(folder.setup))
        self._set_status(self._parent, "RUNNING")

    def run_id(self, trial: TrialRecord) -> str:
        """MLflow cannot take a metric back, so a trial that was set back gets a new run."""
        run = self._child(trial)
        marks = {_mark(None), *map(_mark, trial.reports)}
        if run.logged and run.logged.rpartition(":")[0] not in marks:
            self._set_status(run, "KILLED")
            self._client.delete_run(run.id)
            del self._runs[self._place(self._folder.files(trial).path)]
        return self._child(trial).id

    def log_trial(self, trial: TrialRecord, live: bool) -> None:
        run, objective = self._child(trial), self._manifest.objective
        files = self._files(self._folder.files(trial).path)
        # A running trial's checkpoints change at every report; a server gets those that last.
        passing = ("resume/", *("checkpoints/", "files/") * (trial.state == "running"))
        files = {name: file for name, file in files.items() if not name.startswith(passing)}
        rest = short_hash([trial.state, trial.error, trial.source, [*files]])
        logged = f"{_mark(trial.reports[-1] if trial.reports else None)}:{rest}"
        if run.logged != logged:
            self._upload(run, files)
            since = int(run.logged.partition(":")[0] or 0)
            metrics = list(_metrics(trial, since))
            if trial.step > since and (score := objective.score(trial)) is not None:
                metrics.append(
                    Metric("score", score, int(trial.reports[-1].time * 1000), trial.step)
                )
            tags = {"state": trial.state, "source": trial.source, _LOGGED: logged}
            if trial.error or run.status == "FAILED":
                tags["error"] = trial.error or ""
            report = objective.report(trial)
            if report and (weights := self._folder.files(trial).weights(report.step)).exists():
                tags["checkpoint"] = f"checkpoints/{weights.name}"
            params = [] if run.logged else _params(flatten(trial.params))
            self._client.log_batch(run.id, metrics, params, _tags(tags))
            run.logged = logged
        self._set_status(run, _STATUS.get(trial.state, "RUNNING" if live else "KILLED"))

    def end(self, best: TrialRecord | None, status: str) -> None:
        if best:
            report = self._manifest.objective.report(best)
            assert report
            when = int(best.reports[-1].time * 1000)
            metrics = [Metric(_key(f"best/{k}"), v, when, 0) for k, v in report.metrics.items()]
            tags = {"best": best.name, "best_run_id": self.run_id(best)}
            self._client.log_batch(self._parent.id, metrics, tags=_tags(tags))
        self._set_status(self._parent, status)

    def _child(self, trial: TrialRecord) -> _Run:
        tags = {"mlflow.parentRunId": self._parent.id, "seed": str(trial.seed)}
        if trial.confirms is not None:
            tags["confirms"] = str(trial.confirms)
        return self._run(self._folder.files(trial).path, trial.name, tags, trial.started)

    def _run(self, path: Path, name: str, tags: dict[str, str], started: float = 0) -> _Run:
        if (place := self._place(path)) not in self._runs:
            tags = tags | {_STUDY: self._manifest.id, FOLDER_TAG: place}
            info = self._client.create_run(
                self._experiment, int(started * 1000) or None, tags, name
            ).info
            self._runs[place] = _Run(info.run_id, info.artifact_uri)
            self._uploaded[info.run_id] = {}
            if self._local:
                point_artifacts_here(self._folder, info.run_id)
        return self._runs[place]

    def _place(self, path: Path) -> str:
        return path.relative_to(self._folder.path).as_posix()

    def _set_status(self, run: _Run, status: str) -> None:
        if run.status != status:
            if status == "RUNNING":
                self._client.update_run(run.id, status)
            else:
                self._client.set_terminated(run.id, status)
            run.status = status

    def _files(self, folder: Path) -> dict[str, Path]:
        """The files to send, by artifact path. A local store reads them where they lie."""
        files = [] if self._local else sorted(folder.rglob("[!.]*"))
        return {file.relative_to(folder).as_posix(): file for file in files if file.is_file()}

    def _upload(self, run: _Run, files: Mapping[str, Path]) -> None:
        if self._local:
            return
        store = get_artifact_repository(run.artifact_uri, self._client.tracking_uri)
        if run.id not in self._uploaded:
            listed = [f for name in ("checkpoints", "pictures") for f in store.list_artifacts(name)]
            self._uploaded[run.id] = {file.path: file.file_size for file in listed}
        there = self._uploaded[run.id]
        for name, file in files.items():
            if there.get(name) != (size := file.stat().st_size):
                store.log_artifact(str(file), name.rpartition("/")[0] or None)
                there[name] = size
        for name in [name for name in there if not (self._where(run) / name).exists()]:
            store.delete_artifacts(name)
            del there[name]

    def _where(self, run: _Run) -> Path:
        return self._folder.path / next(
            place for place, known in self._runs.items() if known is run
        )


def _mark(report: Report | None) -> str:
    return f"{report.step}:{report.time}" if report else "0:0"


def _metrics(trial: TrialRecord, since: int) -> Iterator[Metric]:
    for report in (report for report in trial.reports if report.step > since):
        when = int(report.time * 1000)
        for name, value in report.metrics.items():
            yield Metric(_key(name), value, when, report.step)
        for name, points in report.curves.items():
            yield from (Metric(_key(name), value, when, step) for step, value in points)


def _key(name: str) -> str:
    """MLflow takes only names that could be relative file paths."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:250].split("/")
    return "/".join(part if part and not part.startswith(".") else f"_{part[1:]}" for part in parts)


def _params(values: Mapping[str, Any]) -> list[Param]:
    return [Param(*pair) for pair in {_key(k): str(v)[:6000] for k, v in values.items()}.items()]


def _tags(values: Mapping[str, str]) -> list[RunTag]:
    return [RunTag(key, value[:5000]) for key, value in values.items()]


def log_report(folder: StudyFolder, report: Path) -> None:
    """Make the report an artifact of the study's own run."""
    manifest = folder.manifest()
    if manifest.tracking_server is None:
        (copy := folder.setup / report.name).unlink(missing_ok=True)
        try:
            copy.hardlink_to(report)
        except OSError:  # not every file system has links
            shutil.copyfile(report, copy)
        return
    client = _client(folder)
    query = f"tags.`{_STUDY}` = '{manifest.id}' AND tags.`{FOLDER_TAG}` = '{folder.setup.name}'"
    experiment = client.get_experiment_by_name(manifest.name)
    for run in client.search_runs([experiment.experiment_id], query) if experiment else ():
        client.log_artifact(run.info.run_id, str(report))


def _client(folder: StudyFolder) -> MlflowClient:
    if server := folder.manifest().tracking_server:  # it has no password in it
        given = os.environ.get("MLFLOW_TRACKING_URI", "")
        return MlflowClient(given if without_password(given) == server else server)
    make_current(folder)
    return MlflowClient(sqlite_url(folder.mlflow))


def log_model(folder: StudyFolder, run_id: str, export: Path) -> str:
    """Log an export as the model of a trial's run, and return its URI."""
    client = _client(folder)
    experiment = client.get_run(run_id).info.experiment_id
    model = client.create_logged_model(experiment, "model", source_run_id=run_id).model_id
    client.log_model_artifacts(model, str(export))
    client.finalize_logged_model(model, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model, step=0)])
    return f"models:/{model}"
