"""The study's one durable record: Optuna's SQLite storage, which only the driver writes.

An Optuna trial holds our fields in the user attribute `raysearch`, and each report in one called
`report <step>`. Its parameters, state and values are kept up for Optuna's own tools.
"""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.orm import Session

from .._base.errors import InputError
from .._base.nested import with_any_keys, with_text_keys
from .._search.axes import Point
from .trial import Objective, Report, TrialRecord

_SEARCH, _CONFIRMATION = "raysearch", "raysearch-confirmation"
_FIELDS = (
    "seed",
    "target",
    "saved",
    "error",
    "blameless",
    "confirms",
    "source",
    "run_id",
    "started",
)
_OPTUNA_STATES = {
    "running": TrialState.RUNNING,
    "paused": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
}
# Optuna has no calls for these. A pruned trial may be promoted, and any trial set back.
_REOPEN = (
    "UPDATE trials SET state='RUNNING', datetime_complete=NULL WHERE trial_id=:id",
    "DELETE FROM trial_values WHERE trial_id=:id",
)
_DROP_REPORT = (
    "DELETE FROM trial_user_attributes WHERE trial_id=:id AND key='report ' || :step",
    "DELETE FROM trial_intermediate_values WHERE trial_id=:id AND step=:step",
)


def sqlite_url(path: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string()


def copy_in_memory(path: Path) -> optuna.Study:
    if not path.exists():
        raise InputError(f"{path.parent} has no trials yet. Let `raysearch tune` go on.")
    stored, memory = _open(path), optuna.storages.InMemoryStorage()
    try:
        optuna.copy_study(from_study_name=_SEARCH, from_storage=stored, to_storage=memory)
    finally:
        _close(stored)
    return optuna.load_study(study_name=_SEARCH, storage=memory)


class Record:
    """`trials` holds the search's trials and the confirmation runs, by name."""

    def __init__(self, path: Path, objective: Objective, steps: int) -> None:
        self._objective, self._steps = objective, steps
        if not path.exists():
            self._create(path)
        try:
            self._storage = storage = _open(path)
            self._studies = {n: storage.get_study_id_from_name(n) for n in (_SEARCH, _CONFIRMATION)}
            self.notes: dict[str, Any] = storage.get_study_user_attrs(self._studies[_SEARCH])
            found = [t for s in self._studies.values() for t in storage.get_all_trials(s, False)]
        except (optuna.exceptions.OptunaError, sqlalchemy.exc.DatabaseError) as error:
            cause = getattr(error.__cause__, "orig", None) or getattr(error, "orig", None)
            if isinstance(cause, sqlite3.OperationalError) and "no such" not in str(cause):
                raise InputError(
                    f"Cannot read the record {path}: {cause}. Check its disk and its permissions."
                ) from error
            raise InputError(f"The record {path} is damaged. Restore it from a copy.") from error
        self.trials: dict[str, TrialRecord] = {}
        self._ids: dict[str, int] = {}
        self._stored: dict[str, TrialState] = {}
        self._axes: dict[str, BaseDistribution] = {}
        for frozen in found:
            trial = self._parse(frozen)
            self.trials[trial.name] = trial
            self._ids[trial.name], self._stored[trial.name] = frozen._trial_id, frozen.state
            self._axes |= frozen.distributions

    def close(self) -> None:
        _close(self._storage)

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """All of the block is stored or none of it. By itself, Optuna commits at every call."""
        sessions = self._storage.scoped_session
        if isinstance(sessions().bind, sqlalchemy.Connection):
            yield sessions()
            return
        sessions.remove()
        with self._storage.engine.begin() as connection:
            try:
                yield sessions(bind=connection, join_transaction_mode="rollback_only")
            finally:
                sessions.remove()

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
        old, state = self.trials[trial.name], _OPTUNA_STATES[trial.state]
        before = (self._stored[trial.name], _fields(old), len(old.reports))
        if before != (state, _fields(trial), len(trial.reports)):
            with self.transaction() as session:
                self._write(session, old, trial)
        self.trials[trial.name], self._stored[trial.name] = trial, state

    def _write(self, session: Session, old: TrialRecord, trial: TrialRecord) -> None:
        key, state = self._ids[trial.name], _OPTUNA_STATES[trial.state]
        if self._stored[trial.name].is_finished():
            for statement in _REOPEN:
                session.execute(sqlalchemy.text(statement), {"id": key})
        for report in old.reports[len(trial.reports) :]:
            place = {"id": key, "step": report.step}
            for statement in _DROP_REPORT:
                session.execute(sqlalchemy.text(statement), place)
        if _fields(trial) != _fields(old):
            self._storage.set_trial_user_attr(key, "raysearch", _fields(trial))
        for report in trial.reports[len(old.reports) :]:
            self._storage.set_trial_user_attr(key, f"report {report.step}", asdict(report))
            if (value := report.metrics.get(self._objective.metric)) is not None:
                self._storage.set_trial_intermediate_value(key, report.step, value)
        if state.is_finished():
            score = self._objective.score(trial)
            if score is None and state == TrialState.COMPLETE:  # a training run with no metric
                score = math.inf if self._objective.mode == "min" else -math.inf
            values = None if score is None or state == TrialState.FAIL else [score]
            self._storage.set_trial_state_values(key, state, values)

    def _create(self, path: Path) -> None:
        draft = path.with_suffix(".new")
        for leftover in (draft, draft.with_suffix(".new-journal")):
            leftover.unlink(missing_ok=True)
        storage = optuna.storages.RDBStorage(sqlite_url(draft))
        minimise = self._objective.mode == "min"
        for name in (_SEARCH, _CONFIRMATION):
            storage.create_new_study(
                [StudyDirection.MINIMIZE if minimise else StudyDirection.MAXIMIZE], name
            )
        _close(storage)
        draft.replace(path)

    def _parse(self, frozen: FrozenTrial) -> TrialRecord:
        stored = dict(frozen.user_attrs["raysearch"])
        reports = [Report(**v) for k, v in frozen.user_attrs.items() if k.startswith("report ")]
        trial = TrialRecord(
            number=frozen.number,
            params=with_any_keys(stored["params"]),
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


def _close(storage: optuna.storages.RDBStorage) -> None:
    storage.remove_session()
    storage.engine.dispose()


def _fields(trial: TrialRecord) -> dict[str, Any]:
    failure = trial.state if trial.broken else None
    fields = {name: getattr(trial, name) for name in _FIELDS}
    return fields | {"params": with_text_keys(trial.params), "failure": failure}
