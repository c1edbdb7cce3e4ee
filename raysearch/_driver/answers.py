"""Answers what a running trial of an Optuna objective asks, and records the values that it gets."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from .._base.errors import suggest
from .._base.nested import MISSING, flatten
from .._search.schedulers.scheduler import Scheduler
from .._space.params.suggested import as_written, leaf_of
from .._space.params.tree import Choice, Range
from .._space.space import Space
from .._study.trial import TrialRecord
from .._worker.messages import EarlierTrials, Suggestion
from .trial_store import TrialStore


def answer(
    question: Suggestion | EarlierTrials,
    trial: TrialRecord,
    space: Space,
    store: TrialStore,
    scheduler: Scheduler,
) -> Any:
    if isinstance(question, EarlierTrials):
        from .._study.views.optuna_view import in_memory

        # An objective that knows its parameters' score may return that, and would confirm nothing.
        known = store.trials.values() if trial.confirms is None else ()
        return in_memory(store.folder, store.manifest, known).get_trials(deepcopy=False)
    name, written = question.name, question.distribution
    value, own = flatten(trial.as_run().params).get(name, MISSING), space.tree.get(name, MISSING)
    if isinstance(own, Range | Choice):  # `params` replaces the objective's distribution
        written = as_written(own)
    elif own is not MISSING:
        value = own if value is MISSING else value
        written = {}
    params = trial.params
    if value is MISSING:
        value = scheduler.suggest(trial.number, leaf_of(name, written))
    if name not in params and name not in trial.varied:
        params = params | {name: value}
    distributions = trial.distributions | ({name: written} if written else {})
    if (params, distributions) != (trial.params, trial.distributions):
        store.save(replace(trial, params=params, distributions=distributions), tidy=False)
    return value


def never_asked_for(space: Space, trials: Iterable[TrialRecord]) -> Iterator[str]:
    """Yield a warning for each name that the user has set, and that no trial has asked for."""
    trials = [trial for trial in trials if trial.competes and trial.confirms is None]
    asked = {name for trial in trials for name in trial.distributions}
    given = {name for trial in trials for name in trial.params}
    for name in sorted((space.tree.keys() - given) | (given - asked - space.tree.keys())):
        yield f"No trial asked for '{name}', so its value had no effect. {suggest(name, asked)}"
