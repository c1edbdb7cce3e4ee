"""Syncs MLflow with the record: a parent run for the study, and a child run for each trial.

Locally a run's artifact folder is the trial's own folder, so nothing is stored twice. A server is
sent copies. Every call may be repeated: a run's tag `raysearch.logged` says how far it has got.
"""

import logging
import math
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from ..._base.nested import flatten
from ..._search.baseline import find_baseline
from ..fingerprints.hashes import short_hash
from ..folder import Manifest, StudyFolder
from ..trial import LAST_REPORTED, Report, TrialRecord, extends, trial_name
from .mlflow_family import family_tree, with_values
from .mlflow_names import Names, as_params, as_tags
from .mlflow_runs import STUDY_TAG, find_experiment, find_runs, open_client, release
from .mlflow_store import FOLDER_TAG, adopt_run, clear_run, stored_points
from .mlflow_uploads import Uploads, artifacts
from .sqlite import open_or_rebuild

log = logging.getLogger("raysearch")

_STATUS = {"complete": "FINISHED", "pruned": "KILLED", "diverged": "FAILED", "failed": "FAILED"}
_LOGGED_TAG, _FILES_TAG = "raysearch.logged", "raysearch.files"
_UPLOAD_PERIOD_S, _LARGEST_BATCH = 30.0, 1000


@dataclass
class _Run:
    """What MLflow holds of one run."""

    stored: Run
    id: str
    status: str
    tags: dict[str, str]
    params: dict[str, str]
    names: Names = field(default_factory=Names)
    trial: TrialRecord | None = None
    """The trial as it was last logged. None until the run has been checked against the record."""
    scored: Report | None = None
    warnings: dict[str, None] = field(default_factory=dict)
    uploaded_at: float = -math.inf


class MlflowView:
    """Keeps the study's MLflow runs in sync with the record."""

    def __init__(self, folder: StudyFolder, manifest: Manifest, run_ids: dict[str, str]) -> None:
        self._folder, self._run_ids = folder, run_ids
        self._manifest = replace(manifest, path=str(folder.path))
        self._local = manifest.tracking_server is None
        self._client: MlflowClient
        self._is_open, self._started = False, 0.0

    def sync(self, trials: Iterable[TrialRecord]) -> None:
        """Log the trials that have changed. A local database that is damaged is rebuilt."""
        trials = list(trials)
        if not self._is_open:
            self._started = min((trial.started for trial in trials if trial.started), default=0.0)
            if not self._local:
                self._open()
            elif damaged := open_or_rebuild(self._folder.mlflow, self._open, self.close):
                # It may hold notes that a user wrote in the UI.
                kept = damaged.replace(self._folder.mlflow.with_suffix(".damaged.db")).name
                log.warning(
                    "mlflow.db was damaged, and is rebuilt. The old file is kept as %s.", kept
                )
        failure = None
        for trial in trials:
            try:
                self._log_trial(trial)
            except Exception as error:
                # One refused trial must not hold back the others; a second failure is an outage.
                if failure:
                    raise
                failure = error
        if failure:
            raise failure

    def end(self, best: TrialRecord | None, status: str) -> None:
        for run in self._runs.values():
            if run.trial:
                self._set_status(run, _STATUS.get(run.trial.state, "KILLED"))
        metrics, tags = [], {"best": "", "best_run_id": ""}
        if best and (values := self._manifest.objective.values(best)):
            now, keys = int(time.time() * 1000), Names().assign(values)
            metrics = [Metric(f"best/{keys[n]}", v, now, 0) for n, v in values.items()]
            tags = {"best": best.name, "best_run_id": self._child(best).id}
        runs = {run.trial.name: run for run in self._runs.values() if run.trial}
        links = {name: f"#/experiments/{self._experiment}/runs/{runs[name].id}" for name in runs}
        trials = [run.trial for _, run in sorted(runs.items()) if run.trial]
        if tree := family_tree(trials, links):
            tags["mlflow.note.content"] = tree
        self._log(self._parent, metrics, tags=tags | {"front": self._tag_roles(best)})
        self._upload(self._parent, self._folder.setup, ("report.html",))
        self._set_status(self._parent, status)

    def close(self) -> None:
        if hasattr(self, "_client"):
            release(self._client)

    def _tag_roles(self, best: TrialRecord | None) -> str:
        """Name the winner and the defaults, and tag the front. Return the front's names."""
        objective = self._manifest.objective
        trials = [run.trial for run in self._runs.values() if run.trial]
        names = [trial.name for trial in objective.front(trials)] if objective.others else []
        baseline = find_baseline(trials, self._manifest.defaults)
        defaults = None if baseline is None else trial_name(baseline)
        named = {"winner": best and best.name, "defaults": defaults}
        for run in self._runs.values():
            if trial := run.trial:
                role = ", ".join(role for role, name in named.items() if name == trial.name)
                title = f"{trial.name} ({role})" if role else trial.name
                front = "true" if trial.name in names else ""
                self._log(run, tags={"mlflow.runName": title, "front": front})
        return ", ".join(names)

    def _open(self) -> None:
        self._client = open_client(self._folder, self._manifest)
        release(self._client)
        self._uploads = Uploads(self._client.tracking_uri)
        self._experiment = find_experiment(self._client, self._manifest)
        self._runs: dict[str, _Run] = {}
        # On a server, a deleted run stays deleted, and its trial gets a new one.
        view = ViewType.ALL if self._local else ViewType.ACTIVE_ONLY
        query = f"tags.`{STUDY_TAG}` = '{self._manifest.id}'"
        found = find_runs(self._client, self._experiment, query, view)
        for run in sorted(found, key=lambda run: run.info.lifecycle_stage == "deleted"):
            if (place := run.data.tags.get(FOLDER_TAG)) and place not in self._runs:
                if run.info.lifecycle_stage == "deleted":
                    self._client.restore_run(run.info.run_id)
                self._runs[place] = _known(run)
        self._parent = self._run(self._folder.setup, self._folder.path.name)
        self._log(self._parent, params=as_params(self._manifest.identity))
        self._set_status(self._parent, "RUNNING")
        self._upload(self._parent, self._folder.setup, ("report.html",))
        self._is_open = True

    def _log_trial(self, trial: TrialRecord) -> None:
        run, new = self._new_reports(trial)
        objective, files = self._manifest.objective, self._folder.files(trial)
        metrics = run.names.metrics(with_values(trial, new))
        run.warnings |= dict.fromkeys(warning for report in new for warning in report.warnings)
        report = objective.report(trial)
        if report and run.scored is not report and not any(report is each for each in new):
            # Numbers that code gives after its last report join the report that is scored.
            added = {n: v for n, v in report.metrics.items() if not run.names.knows(n)}
            if is_returned := LAST_REPORTED in added:  # MLflow shows the later of two at a step
                added[objective.metric] = report.metrics[objective.metric]
            late = replace(report, metrics=added, curves={}, usage={})
            metrics += run.names.metrics([replace(late, time=late.time + is_returned / 1000)])
        score = objective.score(trial)
        before = run.scored and (run.scored.step, run.scored.value(objective.metric))
        if (
            report
            and score is not None
            and (new or (report.step, report.value(objective.metric)) != before)
        ):
            key, now = run.names.assign(["score"], "ours")["score"], int(time.time() * 1000)
            metrics.append(Metric(key, score, now, trial.step))
        run.scored = report
        model = report.model.file if report and report.model else ""
        tags = {
            "mlflow.parentRunId": self._parent.id,
            "seed": trial.seed,
            "confirms": "" if trial.confirms is None else trial.confirms,
            "parent": "" if trial.parent is None else trial_name(trial.parent),
            "forked_at": trial.inherited or "",
            "state": trial.state,
            "source": trial.source,
            "error": trial.error or "",
            "warnings": "\n".join(run.warnings | dict.fromkeys(trial.warnings)),
            "cut_short": "true" if trial.cut_short else "",
            "competes": "" if trial.competes else "false",
            "feasible": str(not objective.violations(trial)).lower()
            if objective.constraints
            else "",
            **as_params(flatten(trial.user_attrs, "user_attrs.")),
            "checkpoint": model if (files.path / model).exists() else "",
            _LOGGED_TAG: f"{_mark(trial.reports[-1:])}:",
        }
        self._log(run, metrics, as_params(flatten(trial.as_run().params)), tags)
        run.trial = trial
        if trial.state != "running":
            self._upload(run, files.path)
        elif time.monotonic() - run.uploaded_at > _UPLOAD_PERIOD_S:
            self._upload(run, files.path, ("checkpoints", "files"))  # they change at every report
        self._set_status(run, _STATUS.get(trial.state, "RUNNING"))

    def _new_reports(self, trial: TrialRecord) -> tuple[_Run, tuple[Report, ...]]:
        """Return the trial's run and the reports that it lacks. A run that is wrong starts over."""
        run = self._child(trial)
        if run.trial:
            if extends(trial, run.trial):
                return run, trial.reports[len(run.trial.reports) :]
        elif (logged := self._logged_reports(run, trial)) is not None:
            run.scored = self._manifest.objective.report(replace(trial, reports=logged))
            run.warnings = dict.fromkeys(text for report in logged for text in report.warnings)
            return run, trial.reports[len(logged) :]
        place = self._place(self._folder.files(trial).path)
        if self._local:
            clear_run(self._folder, run.id)
            self._runs[place] = _Run(run.stored, run.id, run.status, run.tags, {})
        else:  # a server cannot take a metric back
            self._set_status(run, "KILLED")
            self._client.delete_run(run.id)
            del self._runs[place]
        return self._child(trial), trial.reports

    def _logged_reports(self, run: _Run, trial: TrialRecord) -> tuple[Report, ...] | None:
        """Return the reports that a stored run holds, or None if it disagrees with the record."""
        marks = [_mark(()), *(_mark((report,)) for report in trial.reports)]
        mark = run.tags.get(_LOGGED_TAG, "0:0:").rpartition(":")[0]
        if mark not in marks:
            return None
        logged = trial.reports[: marks.index(mark)]
        metrics = run.names.metrics(with_values(trial, logged))
        if not self._local:
            return logged
        params = as_params(flatten(trial.as_run().params))
        points = {(m.key, m.step, _as_stored(m.value)) for m in metrics}
        latest = {(m.key, m.step, _as_stored(m.value)) for m in _latest(run.stored)}
        stored, keys = stored_points(self._folder, run.id), {metric.key for metric in metrics}
        is_right = (
            all(params.get(key, value) == value for key, value in run.params.items())
            and points == {point for point in stored if point[0] in keys}
            and latest <= stored
            and keys <= {point[0] for point in latest}
            and bool(logged or not stored)
        )
        return logged if is_right else None

    def _log(
        self,
        run: _Run,
        metrics: Iterable[Metric] = (),
        params: Mapping[str, str] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        """Send what the run lacks. An empty tag is sent only to clear one."""
        metrics = list(metrics)
        params = {key: value for key, value in (params or {}).items() if key not in run.params}
        tags = {k: v for k, v in as_tags(tags or {}).items() if run.tags.get(k, "") != v}
        if (
            len(metrics) + len(params) + len(tags) > _LARGEST_BATCH
        ):  # MLflow would send the tags first
            self._client.log_batch(run.id, metrics)
            metrics = []
        if metrics or params or tags:
            pairs = [Param(*pair) for pair in params.items()]
            self._client.log_batch(run.id, metrics, pairs, [RunTag(*pair) for pair in tags.items()])
        run.params |= params
        run.tags |= tags

    def _upload(self, run: _Run, folder: Path, skip: tuple[str, ...] = ()) -> None:
        if self._local:
            return
        run.uploaded_at, files = time.monotonic(), artifacts(folder, skip)
        version = short_hash([[name, file.st_size, file.st_mtime] for name, file in files.items()])
        is_new = run.tags.get(_FILES_TAG) != version
        if is_new and self._uploads.send(run.stored.info.artifact_uri, folder, files):
            self._log(run, tags={_FILES_TAG: version})

    def _child(self, trial: TrialRecord) -> _Run:
        run = self._run(self._folder.files(trial).path, trial.name, trial)
        if run.trial is None:
            self._run_ids[trial.name] = run.id
        return run

    def _run(self, path: Path, name: str, trial: TrialRecord | None = None) -> _Run:
        if (place := self._place(path)) not in self._runs:
            tags = {STUDY_TAG: self._manifest.id, FOLDER_TAG: place}
            started = int((trial.started if trial else self._started) * 1000) or None
            run = _known(self._client.create_run(self._experiment, started, tags, name))
            if self._local:
                run.id = adopt_run(self._folder, run.id, trial.run_id if trial else None)
            self._runs[place] = run
        return self._runs[place]

    def _place(self, path: Path) -> str:
        return path.relative_to(self._folder.path).as_posix()

    def _set_status(self, run: _Run, status: str) -> None:
        if run.status == status:
            return
        if status == "RUNNING":
            self._client.update_run(run.id, status)
        else:
            self._client.set_terminated(run.id, status, self._end_time(run))
        run.status = status

    def _end_time(self, run: _Run) -> int:
        """Take it from the record, so that a later sync does not move it."""
        members = self._runs.values() if run is self._parent else [run]
        trials = [each.trial for each in members if each.trial]
        times = [int(trial.reports[-1].time * 1000) for trial in trials if trial.reports]
        return max([run.stored.info.start_time, *times])


def _known(run: Run) -> _Run:
    return _Run(run, run.info.run_id, run.info.status, dict(run.data.tags), dict(run.data.params))


def _latest(run: Run) -> list[Any]:
    return list(run.data.to_proto().metrics)


def _mark(last: tuple[Report, ...]) -> str:
    """Name a trial's last report, of which there may be none, by its step and its time."""
    return f"{last[0].step}:{last[0].time}" if last else "0:0"


def _as_stored(value: float) -> float | None:
    """MLflow stores infinity as the largest float."""
    largest = sys.float_info.max
    return None if math.isnan(value) else min(max(value, -largest), largest)
