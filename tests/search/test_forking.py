"""Whole studies in memory, under the schedulers that fork and under Ray Tune's."""

import math
import random
import statistics
from dataclasses import replace

import numpy as np
import pytest

import raysearch
from raysearch._search.confirmation import judge
from raysearch._search.schedulers.moves import mirrored_moves, perturbed
from raysearch._search.schedulers.opening import opening_space
from raysearch._trainable.spec import spec_for
from support import play, space_of

XY = {"x": {"uniform": [0, 1]}, "y": {"loguniform": [0.01, 1]}, "width": {"randint": [1, 9]}}
DEFAULTS = {"x": 0.9, "y": 0.1, "width": 3}


def forking(scheduler="branching", params=XY, defaults=None, budget=None, **search):
    search = {"sampler": "random", "forkable": ["x", "y", "schedule"], **search}
    space = space_of(params, defaults=defaults, budget=budget or {"trainings": 8}, search=search)
    return replace(space, scheduler=scheduler, spec=spec_for(params))


def by_x(run, step):
    return run.params["x"] + 1 / step


def spent(runs):
    return sum(run.step - run.inherited for run in runs)


@pytest.mark.parametrize("scheduler", ["branching", "pbt"])
def test_forks_follow_an_optimum_that_moves_and_change_only_what_may(scheduler):
    def chasing(run, step):
        return abs(run.params["x"] - step / 10)

    plan, trials, _ = play(forking(scheduler, budget={"trainings": 20}), chasing)
    winner = min((trial for trial in trials if trial.complete), key=lambda trial: trial.score)
    assert winner.params["x"] > winner.recipe[0].params["x"] + 0.1
    for fork in (trial for trial in trials if trial.parent is not None):
        assert fork.inherited in plan.plan.forks
        assert fork.params["width"] == trials[fork.parent].params["width"]


def test_the_defaults_are_forked_if_they_lead():
    _, trials, _ = play(forking(defaults=DEFAULTS | {"x": 0.0}), by_x)
    assert {trial.parent for trial in trials} == {None, 0}
    assert trials[0].complete


def test_moves_are_mirrored_and_leave_alone_what_is_off():
    params = {"x": XY["x"], "y": XY["y"] | {"or": 0}}
    space, rng = forking(params=params), np.random.default_rng(0)
    moves = mirrored_moves(space, {"x": 0.5, "y": 0.1}, rng)
    pairs = [(next(moves), next(moves)) for _ in range(200)]
    inside = [(a, b) for a, b in pairs if math.isclose(a["x"] + b["x"], 1)]
    assert len(inside) == 200
    assert statistics.stdev(math.log(a["y"], 100) for a, _ in pairs) == pytest.approx(0.2, abs=0.03)
    assert all(a["y"] * b["y"] == pytest.approx(0.01) for a, b in pairs)
    off = {"x": 1, "y": 0}
    for moved in (next(mirrored_moves(space, off, rng)), perturbed(space, off, rng)):
        assert moved["y"] == 0 <= moved["x"] <= 1


def test_the_opening_holds_the_rate_unless_the_policy_is_fixed():
    def first_schedule(policy):
        params = {"x": XY["x"], "schedule": {"base_lr": 1, "warmup": 2, **policy}}
        _, trials, _ = play(forking(params=params), by_x)
        schedule = raysearch.Schedule(**trials[0].params["schedule"])
        return [schedule.lr(step, 10) for step in range(10)]

    listed = {"step": {"gamma": 0.1, "step_size": 1}, "poly": {"power": {"uniform": [0.5, 1.5]}}}
    held = first_schedule({"policy": {"choice": listed}})
    assert held == pytest.approx([0.5, 1, 1, 1, 1, 0.9, 0.7, 0.5, 0.4, 0.2])
    fixed = first_schedule({"policy": "poly", "power": 1})
    assert fixed == pytest.approx([0.5, *(1 - step / 10 for step in range(1, 10))])
    assert opening_space(forking()).steps == 4


def test_branching_claims_a_false_gain_in_under_a_twentieth_of_studies():
    claims = 0
    for seed in range(200):

        def noise(run, step):
            return random.Random(repr((run.seed, run.params, step))).gauss()

        space = forking(defaults=DEFAULTS, budget={"trials": 8}, confirm=3, seed=10 * seed)
        _, _, repeats = play(space, noise)
        losses = {run.confirms: [] for run in repeats}
        for run in repeats:
            losses[run.confirms].append(run.score)
        assert len(losses) > 1
        claims += judge(losses, baseline=0).beyond_noise
    assert claims < 10
