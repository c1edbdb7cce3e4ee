"""The study's one durable record: Optuna's SQLite storage, which only the driver writes.

An Optuna trial holds our fields in the user attribute `raysearch`, and each report in one called
`report <step>`. Its parameters, state and values are kept up for Optuna's own tools.
"""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from .._errors import InputError
from .._search.axes import Point
from .trial import Objective, Report, TrialRecord

_SEARCH, _CONFIRMATION = "raysearch", "raysearch-confirmation"
_FIELDS = ("params", "seed", "target", "error", "confirms", "source", "run_id", "started")
_OPTUNA_STATES = {
    "running": TrialState.RUNNING,
    "paused": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
}


def sqlite_url(path: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string()


def copy_in_memory(path: Path) -> optuna.Study:
    if not path.exists():
        raise InputError(f"{path.parent} has no trials yet. Let `raysearch tune` go on.")
    stored, memory = _open(path), optuna.storages.InMemoryStorage()
    try:
        optuna.copy_study(from_study_name=_SEARCH, from_storage=stored, to_storage=memory)
    finally:
        stored.remove_session()
        stored.engine.dispose()
    return optuna.load_study(study_name=_SEARCH, storage=memory)


class Record:
    """`trials` holds the search's trials and the confirmation runs, by name."""

    def __init__(self, path: Path, objective: Objective, steps: int) -> None:
        self._objective, self._steps = objective, steps
        if not path.exists():
            self._create(path)
        try:
            self._storage = _open(path)
        except (optuna.exceptions.OptunaError, sqlalchemy.exc.DatabaseError) as error:
            raise InputError(f"The record {path} is damaged. Restore it from a copy.") from error
        self._studies = {
            n: self._storage.get_study_id_from_name(n) for n in (_SEARCH, _CONFIRMATION)
        }
        self.notes: dict[str, Any] = self._storage.get_study_user_attrs(self._studies[_SEARCH])
        self.trials: dict[str, TrialRecord] = {}
        self._ids: dict[str, int] = {}
        self._stored: dict[str, TrialState] = {}
        self._axes: dict[str, BaseDistribution] = {}
        for study in self._studies.values():
            for frozen in self._storage.get_all_trials(study, deepcopy=False):
                trial = self._parse(frozen)
                self.trials[trial.name] = trial
                self._ids[trial.name], self._stored[trial.name] = frozen._trial_id, frozen.state
                self._axes |= frozen.distributions

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def note(self, key: str, value: Any) -> None:
        """Record a fact about the whole study."""
        if self.notes.get(key) != value:
            self._storage.set_study_user_attr(self._studies[_SEARCH], key, value)
            self.notes[key] = value

    def add(self, trial: TrialRecord, point: Point) -> None:
        named = {self._axis(name, pair[1]): pair for name, pair in point.items()}
        template = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params={name: value for name, (value, _) in named.items()},
            distributions={name: distribution for name, (_, distribution) in named.items()},
            user_attrs={"raysearch": _fields(trial)},
        )
        study = self._studies[_SEARCH if trial.confirms is None else _CONFIRMATION]
        self._ids[trial.name] = self._storage.create_new_trial(study, template)
        self.trials[trial.name], self._stored[trial.name] = trial, TrialState.RUNNING

    def save(self, trial: TrialRecord) -> None:
        """Write what changed, in an order that leaves a sound record if it is cut short."""
        old, key = self.trials[trial.name], self._ids[trial.name]
        state, fields = _OPTUNA_STATES[trial.state], _fields(trial)
        dropped, added = old.reports[len(trial.reports) :], trial.reports[len(old.reports) :]
        edited = fields != _fields(old)
        if self._stored[trial.name].is_finished() and (
            edited or dropped or added or state != self._stored[trial.name]
        ):
            self._reopen(trial.name)
        for report in reversed(dropped):
            self._storage.set_trial_user_attr(key, f"report {report.step}", None)
        if edited:
            self._storage.set_trial_user_attr(key, "raysearch", fields)
        for report in added:
            self._storage.set_trial_user_attr(key, f"report {report.step}", asdict(report))
            if (value := report.metrics.get(self._objective.metric)) is not None:
                self._storage.set_trial_intermediate_value(key, report.step, value)
        if state != self._stored[trial.name]:
            score = self._objective.score(trial)
            if score is None and state == TrialState.COMPLETE:  # a training run with no metric
                score = math.inf if self._objective.mode == "min" else -math.inf
            values = None if score is None or state == TrialState.FAIL else [score]
            self._storage.set_trial_state_values(key, state, values)
            self._stored[trial.name] = state
        self.trials[trial.name] = trial

    def _create(self, path: Path) -> None:
        draft = path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        storage = optuna.storages.RDBStorage(sqlite_url(draft))
        minimise = self._objective.mode == "min"
        for name in (_SEARCH, _CONFIRMATION):
            storage.create_new_study(
                [StudyDirection.MINIMIZE if minimise else StudyDirection.MAXIMIZE], name
            )
        storage.remove_session()
        storage.engine.dispose()
        draft.replace(path)

    def _parse(self, frozen: FrozenTrial) -> TrialRecord:
        stored = dict(frozen.user_attrs["raysearch"])
        reports = [
            Report(**v) for k, v in frozen.user_attrs.items() if k.startswith("report ") and v
        ]
        trial = TrialRecord(
            number=frozen.number,
            reports=tuple(sorted(reports, key=lambda report: report.step)),
            **{name: stored[name] for name in _FIELDS},
        )
        if stored["failure"]:
            return replace(trial, state=stored["failure"])
        if trial.step >= self._steps or frozen.state == TrialState.COMPLETE:
            return replace(trial, state="complete")
        if frozen.state == TrialState.PRUNED:
            return replace(trial, state="pruned")
        resting = trial.step >= trial.target and trial.resumable
        return replace(trial, state="paused" if resting else "running")

    def _reopen(self, name: str) -> None:
        """Optuna cannot change a finished trial, but a pruned one may be promoted later."""
        with self._storage.engine.begin() as connection:
            for statement in (
                "UPDATE trials SET state='RUNNING', datetime_complete=NULL WHERE trial_id=:id",
                "DELETE FROM trial_values WHERE trial_id=:id",
            ):
                connection.execute(sqlalchemy.text(statement), {"id": self._ids[name]})
        self._stored[name] = TrialState.RUNNING

    def _axis(self, name: str, distribution: BaseDistribution) -> str:
        """Optuna refuses changed choices under one name, so an edited axis gets a prime."""
        try:
            check_distribution_compatibility(
                self._axes.setdefault(name, distribution), distribution
            )
        except ValueError:
            return self._axis(f"{name}'", distribution)
        return name


def _open(path: Path) -> optuna.storages.RDBStorage:
    return optuna.storages.RDBStorage(
        sqlite_url(path), engine_kwargs={"connect_args": {"timeout": 60}}, skip_table_creation=True
    )


def _fields(trial: TrialRecord) -> dict[str, Any]:
    failure = trial.state if trial.state in ("failed", "diverged") else None
    return {name: getattr(trial, name) for name in _FIELDS} | {"failure": failure}
