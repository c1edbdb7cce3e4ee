"""Shows a study's records as Optuna studies, in `optuna.db` or in memory.

Only enqueued trials are read back, as requests. Optuna cannot reopen a finished trial or drop a
report, so a study that needs either, or that a user has edited, is deleted and written again.
"""

import json
import logging
import math
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.storages import BaseStorage, InMemoryStorage, RDBStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from ..._base.nested import with_text_keys
from ..._search.samplers.axes import Point, locate
from ..._space.constraints import Constraint
from ..._space.params.distributions import read_tree
from ..._space.params.suggested import leaf_of
from ..._space.params.tree import Range, values_in
from .. import requests
from ..fingerprints.hashes import short_hash
from ..folder import Manifest, StudyFolder
from ..trial import LAST_REPORTED, Report, TrialRecord, extends
from .sqlite import check_integrity, open_or_rebuild, sqlite_url

log = logging.getLogger("raysearch")

SEARCH, CONFIRMATION = "raysearch", "raysearch-confirmation"

_STATES = {
    "running": TrialState.RUNNING,
    "paused": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
}


def in_memory(
    folder: StudyFolder, manifest: Manifest, trials: Iterable[TrialRecord]
) -> optuna.Study:
    """Return the search's trials as an Optuna study that is tied to no file."""
    storage = InMemoryStorage()
    study = _Study(storage, SEARCH, folder, manifest)
    study.sync([trial for trial in trials if trial.confirms is None])
    return optuna.load_study(study_name=SEARCH, storage=storage)


class OptunaView:
    """Keeps `optuna.db` in sync with the record."""

    def __init__(self, folder: StudyFolder, manifest: Manifest) -> None:
        self._path, self._manifest = folder.optuna, manifest
        self._folder = folder
        self._storage: RDBStorage | None = None
        self._studies: dict[str, _Study] = {}

    def sync(self, trials: Iterable[TrialRecord]) -> None:
        """Write the trials that have changed. The first call must be given all of them."""
        trials = list(trials)
        if self._storage:
            self._write(trials)
            return

        def attempt() -> None:
            self._open()
            self._write(trials)

        if damaged := open_or_rebuild(self._path, attempt, self.close):
            log.debug("%s was damaged, and is rebuilt", self._path.name)
            damaged.unlink()

    def end(self, best: TrialRecord | None, status: str) -> None:
        """Optuna finds its own best trial, and a study has no status there."""

    def close(self) -> None:
        if self._storage:
            self._storage.remove_session()
            self._storage.engine.dispose()
            self._storage = None

    def _open(self) -> None:
        check_integrity(self._path)
        options = {"connect_args": {"timeout": 60}}
        self._storage = RDBStorage(sqlite_url(self._path), engine_kwargs=options)
        self._studies = {
            name: _Study(self._storage, name, self._folder, self._manifest)
            for name in (SEARCH, CONFIRMATION)
        }

    def _write(self, trials: list[TrialRecord]) -> None:
        self._studies[SEARCH].sync([trial for trial in trials if trial.confirms is None])
        self._studies[CONFIRMATION].sync([trial for trial in trials if trial.confirms is not None])


class _Study:
    """One Optuna study, whose trials have the same numbers as ours."""

    def __init__(
        self, storage: BaseStorage, name: str, folder: StudyFolder, manifest: Manifest
    ) -> None:
        self._storage, self._name, self._folder = storage, name, folder
        self._tree = _search_tree(folder)
        self._objective = manifest.objective
        self._directions = [
            StudyDirection.MINIMIZE if mode == "min" else StudyDirection.MAXIMIZE
            for mode in self._objective.objectives.values()
        ]
        self._id: int | None = None
        self._written: dict[int, TrialRecord] = {}
        self._trial_ids: list[int] = []

    def sync(self, trials: list[TrialRecord]) -> None:
        changed = {trial.number: trial for trial in sorted(trials, key=lambda t: t.number)}
        if self._id is None:
            in_sync = self._adopt(changed)
        else:
            in_sync = all(map(self._update, changed.values()))
        if not in_sync:
            self._rewrite(self._written | changed)

    def _adopt(self, trials: dict[int, TrialRecord]) -> bool:
        """Take over the stored study, if it holds just what would be written now."""
        try:
            self._id = self._storage.get_study_id_from_name(self._name)
        except KeyError:
            return False
        stored = self._storage.get_all_trials(self._id, deepcopy=False)
        wanted = self._numbered(trials)
        same_directions = self._storage.get_study_directions(self._id) == self._directions
        if not same_directions or [*map(_content, stored)] != [*map(_content, wanted)]:
            return False
        find_id = self._storage.get_trial_id_from_study_id_trial_number
        self._trial_ids = [find_id(self._id, number) for number in range(len(wanted))]
        self._written = trials
        return True

    def _update(self, trial: TrialRecord) -> bool:
        """Add what is new in the trial. Return False if that cannot make it right."""
        assert self._id is not None
        old, storage = self._written.get(trial.number), self._storage
        if old is None:
            if trial.number != len(self._trial_ids):
                return False
            self._trial_ids.append(storage.create_new_trial(self._id, self._frozen(trial)))
            self._written[trial.number] = trial
            return storage.get_trial_number_from_id(self._trial_ids[-1]) == trial.number
        if _state(old).is_finished():
            return _content(self._frozen(old)) == _content(self._frozen(trial))
        known = len(old.reports)
        has_grown = trial.distributions and old.params.items() <= trial.params.items()
        if not ((has_grown or old.params == trial.params) and extends(trial, old)):
            return False
        trial_id = self._trial_ids[trial.number]
        for name, (value, axis) in self._point(trial).items() if has_grown else ():
            if name not in self._point(old):
                try:
                    storage.set_trial_param(trial_id, name, axis.to_internal_repr(value), axis)
                except ValueError:  # Optuna refuses options that differ from an earlier trial's
                    return False
        for key, value in trial.user_attrs.items() if trial.user_attrs != old.user_attrs else ():
            storage.set_trial_user_attr(trial_id, key, value)
        for step, value in self._curve(trial.reports[known:]).items():
            storage.set_trial_intermediate_value(trial_id, step, value)
        if _attributes(trial) != _attributes(old):
            storage.set_trial_user_attr(trial_id, "raysearch", _attributes(trial))
        if _state(trial).is_finished():
            frozen = self._frozen(trial)
            for key, value in frozen.system_attrs.items():  # they hold the constraints
                storage.set_trial_system_attr(trial_id, key, value)
            storage.set_trial_state_values(trial_id, frozen.state, frozen.values)
        self._written[trial.number] = trial
        return True

    def _rewrite(self, trials: dict[int, TrialRecord]) -> None:
        """Write the study again. Trials that a user has enqueued become requests."""
        storage = self._storage
        if self._id is not None:
            for trial in storage.get_all_trials(self._id, states=[TrialState.WAITING]):
                given = trial.system_attrs.get("fixed_params", {})
                name = short_hash([trial.number, given])  # the same, if a kill has this done twice
                requests.post(self._folder, "add", given, f"optuna-{name}")
            storage.delete_study(self._id)
        with _quiet():
            self._id = storage.create_new_study(self._directions, self._name)
        if self._objective.others:
            names = list(self._objective.objectives)
            with warnings.catch_warnings(action="ignore"):  # Optuna calls this experimental
                optuna.load_study(study_name=self._name, storage=storage).set_metric_names(names)
        self._trial_ids = [storage.create_new_trial(self._id, t) for t in self._numbered(trials)]
        self._written = trials

    def _numbered(self, trials: Mapping[int, TrialRecord]) -> list[FrozenTrial]:
        """Optuna's numbers have no gaps, so a trial whose folder is gone shows as a failed one."""
        gap = optuna.trial.create_trial(state=TrialState.FAIL)
        numbers = range(max(trials, default=-1) + 1)
        return [self._frozen(trials[number]) if number in trials else gap for number in numbers]

    def _frozen(self, trial: TrialRecord) -> FrozenTrial:
        state, metrics = _state(trial), self._objective.values(trial)
        point = self._point(trial)
        frozen = optuna.trial.create_trial(
            state=state,
            values=self._values(state, metrics),
            params={name: value for name, (value, _) in point.items()},
            distributions={name: distribution for name, (_, distribution) in point.items()},
            intermediate_values=self._curve(trial.reports),
            user_attrs=trial.user_attrs | {"raysearch": _attributes(trial)},
        )
        for constraint in self._objective.constraints if state.is_finished() else ():
            frozen.set_constraint(str(constraint), _excess(constraint, metrics))
        if trial.started:
            frozen.datetime_start = datetime.fromtimestamp(trial.started)
        if state.is_finished() and trial.reports and trial.reports[-1].time:
            frozen.datetime_complete = datetime.fromtimestamp(trial.reports[-1].time)
        return frozen

    def _point(self, trial: TrialRecord) -> Point:
        asked = {name: leaf_of(name, written) for name, written in trial.distributions.items()}
        return _point(asked or self._tree, trial.params)

    def _values(self, state: TrialState, metrics: Mapping[str, float]) -> list[float] | None:
        """Return the objectives. A complete trial must have all, so one that it lacks is worst."""
        values = []
        for name, mode in self._objective.objectives.items():
            if not math.isnan(value := metrics.get(name, math.nan)):
                values.append(value)
            elif state == TrialState.COMPLETE:
                values.append(math.inf if mode == "min" else -math.inf)
        is_scored = state in (TrialState.COMPLETE, TrialState.PRUNED)
        return values if is_scored and len(values) == len(self._directions) else None

    def _curve(self, reports: Iterable[Report]) -> dict[int, float]:
        metric = self._objective.metric
        values = {r.step: r.metrics.get(LAST_REPORTED, r.value(metric)) for r in reports}
        return {step: value for step, value in values.items() if value is not None}


def _excess(constraint: Constraint, metrics: Mapping[str, float]) -> float:
    """Return a constraint's value as Optuna takes it: positive if it is not met, and finite."""
    value = metrics.get(constraint.metric, math.nan)
    if not math.isfinite(value):
        return sys.float_info.max
    below = -math.inf if constraint.min is None else constraint.min - value
    return max(below, -math.inf if constraint.max is None else value - constraint.max)


def _search_tree(folder: StudyFolder) -> dict[str, Any]:
    """Read the distributions that the study last ran with. No code of the user's is imported."""
    return read_tree(folder.read_space()) if folder.has_space else {}


def _point(tree: dict[str, Any], params: Mapping[str, Any]) -> Point:
    """Place parameters on the axes. A number outside its range gets a range that holds it."""
    point = locate(tree, params)
    for leaf, value in values_in(tree, params).items():
        if leaf.name in point or not isinstance(leaf, Range) or value == leaf.otherwise:
            continue
        if type(value) not in (int, float) or not math.isfinite(value) or (leaf.log and value <= 0):
            continue
        low, high = min(leaf.low, value), max(leaf.high, value)
        if not leaf.integer:
            point[leaf.name] = value, FloatDistribution(low, high, leaf.log)
        elif value == int(value):
            point[leaf.name] = int(value), IntDistribution(int(low), int(high), leaf.log)
    return point


def _state(trial: TrialRecord) -> TrialState:
    """A trial of an earlier problem shows as pruned, so that it is never Optuna's best."""
    return _STATES[trial.state] if trial.competes or trial.broken else TrialState.PRUNED


def _attributes(trial: TrialRecord) -> dict[str, Any]:
    return {
        "params": with_text_keys(trial.params),
        "seed": trial.seed,
        "error": trial.error,
        "confirms": trial.confirms,
        "competes": trial.competes,
        "cut_short": trial.cut_short,
    }


def _content(trial: FrozenTrial) -> str:
    """Return all that we write of a trial but its times, in a form in which NaN equals NaN."""
    axes = {
        name: [distribution.to_internal_repr(trial.params[name]), repr(distribution)]
        for name, distribution in trial.distributions.items()
    }
    values = [float(value) for value in trial.values or ()]
    curve = {step: float(value) for step, value in trial.intermediate_values.items()}
    content = [
        trial.state.name,
        values,
        axes,
        curve,
        trial.user_attrs.get("raysearch"),
        trial.constraints,
    ]
    return json.dumps(content, sort_keys=True)


@contextmanager
def _quiet() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(before, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
