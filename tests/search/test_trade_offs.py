"""Ranking and searching with several objectives or with constraints, in memory."""

import math
from dataclasses import replace

import numpy as np
import pytest

from raysearch._driver.standings import Standings
from raysearch._search.pareto import Volume, fronts, pareto_order
from raysearch._search.samplers.evidence import Outcome, places_by_objective
from raysearch._search.schedulers.halving import Halving
from raysearch._search.trade_offs import Scores, TradeOffs
from raysearch._space.constraints import Constraint
from raysearch._study.objective import Objective
from raysearch._study.trial import Report, TrialRecord
from support import space_of

XY = {"x": {"uniform": [0, 1]}, "y": {"uniform": [0, 1]}}
BOTH = {"loss": "min", "cost": "min"}
LIMIT = {"cost": {"max": 0.3}}


def accuracy_costs(params, step):
    """The front is y = 0.5, for any x."""
    return {"loss": 1 - params["x"] + abs(params["y"] - 0.5) + 1 / step, "cost": params["x"]}


def search(metrics=accuracy_costs, resumable=True, **settings):
    """Return the objective and the trials of a study. Metrics of None fail a trial."""
    space = space_of(XY, **{"budget": {"trainings": 10}} | settings)
    others = tuple(space.objectives.items())[1:]
    objective, scheduler = (
        Objective("loss", "min", "best", others, space.constraints),
        Halving(space),
    )
    standings, trials = Standings(objective, scheduler.plan.rungs), {}

    def train(run, stop, state):
        values = [metrics(run.params, step) for step in range(1, stop + 1)]
        reports = [
            Report(step=i, metrics=v, resumable=resumable) for i, v in enumerate(values, 1) if v
        ]
        trials[run.number] = TrialRecord(
            number=run.number,
            params=run.params,
            seed=run.seed,
            target=stop,
            state="failed" if None in values else "complete" if stop == 10 else state,
            reports=tuple(reports),
        )
        scheduler.observe(standings.of(trials[run.number]))

    while run := scheduler.decide():
        stop = run.target
        while not resumable and stop < 10:
            train(run, stop, "running")
            if stop == (stop := scheduler.next_stop(run.number)):
                break
        train(run, stop, "pruned")
    return objective, list(trials.values())


def ranked(*curves, objectives=1):
    trade_offs = TradeOffs(3, objectives, features=None)
    for number, curve in enumerate(curves):
        trade_offs.update(number, Scores(curve, None))
    trade_offs.rank()
    return trade_offs


@pytest.mark.parametrize("objectives", [2, 3, 5])
def test_each_row_is_dominated_by_the_front_before_its_own_and_by_no_later_one(objectives):
    losses = np.random.default_rng(objectives).integers(0, 5, (40, objectives)).astype(float)
    losses[0, 1] = math.inf
    level = {row: index for index, front in enumerate(fronts(losses)) for row in front}
    for row, own in enumerate(losses):
        better = [
            level[i] for i, other in enumerate(losses) if all(other <= own) and any(other < own)
        ]
        assert level[row] == max(better, default=-1) + 1
    assert [level[row] for row in pareto_order(losses)] == sorted(level.values())


def test_a_front_is_ordered_by_spread_after_the_best_in_the_first_objective():
    front = [[0.01, 0.99], [0, 1], [0.02, 0.98], [0.4, 0.4], [1, 0]]
    assert pareto_order(np.array(front))[:2].tolist() == [1, 3]


def test_the_rays_measure_volume():
    volume = Volume(np.array([[0.0, 1], [1, 0], [1, 1]]))
    whole, half = volume.reach(np.array([[0, 0], [0, volume.reference[1] / 2]])).mean(1)
    assert half / whole == pytest.approx(0.5, abs=0.02)


def test_feasible_trials_lead_a_rung_and_the_others_follow_by_how_far_they_miss():
    places = ranked(((1, 0.5),), ((9, -1),), ((0, 2),), ((5, 0),), ((0, math.inf),)).places
    assert sorted(places, key=places.get) == [3, 1, 0, 2, 4]


def test_a_limit_that_training_will_meet_is_not_held_against_a_young_trial():
    finished = ((5, 2), (5, 1), (5, -1))
    places = ranked(finished, ((1, 2.5),), ((0, 3.5),)).places
    assert [places[number][0] for number in range(3)] == [1, 0, 2]


def test_optunas_samplers_see_infeasible_and_broken_trials_as_dominated():
    def outcome(place, losses, excess):
        return Outcome(place, np.array(losses), np.array([excess]))

    outcomes = [outcome(0.1, [1, 9], -1), outcome(0.3, [9, 1], 0), outcome(0.6, [0, 0], 1), None]
    assert [f.tolist() for f in fronts(places_by_objective(outcomes, 2))] == [[0, 1], [2], [3]]


@pytest.mark.parametrize("sampler", ["raysearch", "tpe"])
def test_the_sampler_learns_a_constraint_and_the_winner_is_near_its_limit(sampler):
    objective, trials = search(constraints=LIMIT, search={"sampler": sampler})
    (winner,) = objective.front(trials)
    assert 0.2 < winner.params["x"] <= 0.3
    assert np.median([trial.params["x"] for trial in trials[-15:]]) < 0.35


@pytest.mark.parametrize("resumable", [True, False])
def test_a_front_of_several_complete_trials_is_found_with_early_stopping(resumable):
    spans = []
    for seed in range(5):
        objective, trials = search(metric=BOTH, resumable=resumable, search={"seed": seed})
        costs = [trial.params["x"] for trial in objective.front(trials)]
        assert costs == sorted(costs, reverse=True)
        assert 90 < sum(trial.step for trial in trials) <= 100
        spans.append((len(trials), len(costs), costs[0] - costs[-1]))
    tried, count, span = np.median(spans, axis=0)
    assert tried > 10
    assert count >= 4
    assert span > 0.7


@pytest.mark.parametrize("sampler", ["raysearch", "tpe", "nsgaii", "nsgaiii", "qmc", "random"])
def test_every_sampler_serves_objectives_with_constraints_failures_and_odd_values(sampler):
    def metrics(params, step):
        if params["y"] > 0.85:
            return None
        odd = {"cost": math.nan} if params["y"] < 0.1 else {}
        return accuracy_costs(params, step) | odd

    if sampler.startswith("nsga"):
        sampler = {"name": sampler, "population_size": 4}
    limit = {"cost": {"min": 0.1, "max": 0.7}}
    objective, trials = search(metrics, metric=BOTH, constraints=limit, search={"sampler": sampler})
    assert len(front := objective.front(trials)) > 1
    assert all(0.1 <= t.params["x"] <= 0.7 and 0.1 <= t.params["y"] <= 0.85 for t in front)


def test_a_constraint_that_comes_only_at_the_end_is_learnt_from_complete_trials():
    def metrics(params, step):
        return accuracy_costs(params, step) if step == 10 else {"loss": 1 - params["x"]}

    objective, trials = search(metrics, constraints=LIMIT)
    assert 0.1 < objective.front(trials)[0].params["x"] <= 0.3


def test_only_a_feasible_trial_meets_the_target():
    objective, trials = search(constraints=LIMIT, budget={"trials": 60, "target": 1.1})
    assert len(trials) < 60
    assert objective.score(objective.front(trials)[0]) <= 1.1


def test_patience_waits_for_trials_that_extend_the_front():
    def metrics(params, step):
        return {"loss": 1, "cost": next(costs)} if step == 10 else {"loss": 2}

    costs, keys = iter([5, 6, 4, 6, 3, 3, 6, 0]), {"early_stopping": False}
    _, trials = search(metrics, metric=BOTH, budget={"trials": 50, "patience": 2}, search=keys)
    assert len(trials) == 7


@pytest.mark.parametrize("limit", [-3.0, 0.0, 1e-6, 250.0])
def test_an_excess_is_positive_just_where_a_constraint_is_missed(limit):
    for constraint in (Constraint("m", min=limit), Constraint("m", max=limit)):
        for value in (limit - 0.001, limit, limit + 0.001, math.inf, -math.inf, math.nan):
            assert constraint.is_met(value) == (constraint.excesses(value)[0] <= 0)


def test_the_scored_report_must_meet_a_constraint_and_time_is_that_of_the_whole_trial():
    rows = [(1, 5, 9.0), (2, 1, 1.0), (3, 1, 1.2)]
    reports = [
        Report(step=step, metrics={"loss": step, "cost": cost}, usage={"seconds_per_step": seconds})
        for step, cost, seconds in rows
    ]
    trial = TrialRecord(number=0, params={}, seed=0, target=3, reports=tuple(reports))
    limits = (Constraint("cost", max=4.99999), Constraint("seconds_per_step", max=2))
    objective = Objective("loss", "min", constraints=limits)
    assert objective.violations(trial) == ["cost is 5, above the limit of 4.99999"]
    assert replace(objective, use="last").violations(trial) == []
