import math
import statistics

import numpy as np
import optuna
import pytest

from raysearch._search.samplers.evidence import quantiles
from raysearch._search.samplers.sampler import RungSampler, _recalled
from raysearch._search.samplers.surrogate import _fit_lengths


def test_later_rungs_reorder_only_those_that_reached_them():
    curves = [{1: 4, 2: 1}, {1: 1, 2: 3}, {1: 2}, {}, {1: math.nan}]
    assert (5 * quantiles(curves)).tolist() == [0.5, 2.5, 1.5, 4, 4]


def test_going_further_is_no_merit_in_itself():
    assert quantiles([{1: 9, 2: 0, 4: 0}, {1: 1}]).tolist() == [0.75, 0.25]


def test_a_long_study_is_recalled_by_its_latest_and_its_best_trials():
    trials = [optuna.trial.create_trial(value=abs(number - 100.4)) for number in range(900)]
    recalled = _recalled(trials, sign=1)
    assert sorted(map(trials.index, recalled[:50])) == list(range(76, 126))
    assert recalled[50:] == trials[-350:]


def test_the_model_finds_the_parameter_that_matters():
    x = np.random.default_rng(0).random((40, 4))
    lengths = _fit_lengths(x, np.sin(9 * x[:, 2]), np.full(40, 0.3))
    assert 2 * lengths[2] < np.delete(lengths, 2).min()


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_it_serves_a_plain_optuna_study_with_a_pruner(direction, sign):
    def objective(trial):
        loss = abs(math.log10(trial.suggest_float("lr", 1e-6, 1, log=True)) + 1)
        if trial.suggest_categorical("kind", ["a", "b"]) == "b":
            loss += trial.suggest_int("n", 1, 2 + trial.number % 2) / 10
        trial.report(sign * (loss + 1), 1)
        if trial.should_prune():
            raise optuna.TrialPruned
        return sign * loss

    study = optuna.create_study(direction=direction, sampler=RungSampler(seed=0))
    study.optimize(objective, n_trials=40)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    errors = [abs(math.log10(trial.params["lr"]) + 1) for trial in study.trials[20:]]
    assert statistics.median(errors) < 0.7  # at random, 2


def test_proposals_keep_apart_while_their_results_are_awaited():
    study = optuna.create_study(sampler=RungSampler(seed=0, trials=1))

    def ask():
        trial = study.ask()
        return trial, np.array([trial.suggest_float(name, 0, 1) for name in "xyz"])

    for _ in range(10):
        trial, point = ask()
        study.tell(trial, point.sum())
    points = [ask()[1] for _ in range(4)]
    assert min(math.dist(a, b) for i, a in enumerate(points) for b in points[:i]) > 0.03
