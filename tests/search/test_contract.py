"""What every scheduler must do: ours, Ray Tune's, and the pruner of the how-to page."""

import copy
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

import raysearch
from raysearch._session.schedulers import make_scheduler
from raysearch._space.settings import SCHEDULERS
from raysearch._trainable.spec import spec_for
from support import ROOT, drive, play, space_of

PAGE = (ROOT / "docs" / "how-to" / "write-a-scheduler.md").read_text()
BLOCKS = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
FILES = dict(zip(["behind.py", "train.py", "space.yml"], BLOCKS, strict=True))
PARAMS = {"x": {"uniform": [0, 1]}, "y": {"loguniform": [0.01, 1]}}
DEFAULTS = {"x": 0.9, "y": 0.1}


@pytest.fixture(autouse=True)
def page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.fixture(params=[*(name for name in SCHEDULERS if name != "auto"), "behind.py:Behind"])
def space(request):
    def make(defaults=DEFAULTS, budget=None, mode="min", **search):
        search = {"sampler": "random", "forkable": ["x", "y"], **search}
        budget = budget or {"trainings": 6}
        made = space_of(PARAMS, defaults=defaults, mode=mode, budget=budget, search=search)
        return replace(made, scheduler=request.param, spec=spec_for(PARAMS))

    return make


def by_x(run, step):
    return run.params["x"] + 1 / step


def spent(runs):
    return sum(run.step - run.inherited for run in runs)


@pytest.mark.parametrize("defaults", [None, DEFAULTS])
@pytest.mark.parametrize("slots", [1, 3])
def test_any_budget_is_kept_and_finishes_the_defaults_and_a_winner(space, defaults, slots):
    def noise_and_failures(run, step):
        draw = random.Random(run.params["x"] + step).random()
        return None if draw > 0.98 and run.number > 2 else draw

    for seed, trainings in enumerate([1, 1.5, 2, 2.5, 3, 5, 9]):
        budget = {"trainings": trainings}
        _, trials, _ = play(space(defaults, budget, seed=seed), noise_and_failures, slots)
        complete = [trial for trial in trials if trial.complete]
        assert trainings - 1.4 < spent(trials) / 10 <= trainings
        assert len(complete) >= (2 if defaults and trainings >= 3 else 1)
        assert trials[0].complete or not defaults

    _, trials, _ = play(space(defaults, {"trials": 14}), by_x, slots)
    assert 10 <= len(trials) <= 14
    assert any(trial.complete for trial in trials[1:])

    _, trials, _ = play(space(defaults, {"time": 70}), by_x, slots, step_s=1)
    assert 35 * slots < spent(trials) <= 70 * slots
    assert any(trial.complete for trial in trials[1:])


def test_weak_trials_are_stopped_but_none_before_min_steps(space):
    _, trials, _ = play(space(budget={"trainings": 8}, min_steps=5), by_x)
    assert min(trial.step for trial in trials) in (5, 6)


def test_maximising_a_score_is_minimising_its_negative(space):
    _, lowest, _ = play(space(), by_x)
    _, highest, _ = play(space(mode="max"), lambda run, step: -by_x(run, step))
    assert [replace(trial, score=-trial.score) for trial in highest] == lowest


def test_a_scheduler_that_is_rebuilt_from_the_record_decides_the_same(space):
    space, decided = space(budget={"trainings": 4}), []
    scheduler = make_scheduler(space)
    decide, observe, record = scheduler.decide, scheduler.observe, {}

    def decide_twice(seconds):
        rebuilt = make_scheduler(space)
        rebuilt.notes = copy.deepcopy(scheduler.notes)
        for run in record.values():
            rebuilt.observe(run)
        decided.append(decide(seconds))
        assert rebuilt.decide(seconds) == decided[-1]
        return decided[-1]

    def observe_and_store(run):
        record[run.key] = run
        observe(run)

    scheduler.decide, scheduler.observe = decide_twice, observe_and_store
    play(space, by_x, scheduler=scheduler)
    assert len(decided) > 8


def test_the_page_stops_just_the_trials_that_fall_behind_and_survives_a_kill():
    drive(source="space.yml", reports=11)
    trials = drive(source="space.yml").trials
    assert len(trials) == 6
    for trial in trials[1:]:
        # The loss at step n is (1 - lr) ** (2 * n), so a trial that is behind falls further behind.
        fastest = max(t.params["lr"] for t in trials[: trial.number])
        ratio = ((1 - trial.params["lr"]) / (1 - fastest)) ** 2
        assert trial.steps == next((step for step in range(1, 8) if ratio**step > 1.2), 8)
    assert {trial.state for trial in trials[1:]} == {"complete", "pruned"}


def test_an_object_is_a_scheduler_and_a_fault_in_it_loses_nothing():
    class StopsAll(raysearch.Pruner):
        def __init__(self, step):
            self.step = step

        def prune(self, trial, earlier):
            return trial.step >= self.step

    def study(pruner):
        keys = {"trainable": "train.py:train", "metric": "loss", "mode": "min", "steps": 8}
        keys |= {"budget": {"trials": 3}, "params": {"lr": {"uniform": [0.1, 0.9]}}}
        return drive(source=keys | {"search": {"scheduler": pruner}})

    with pytest.raises(raysearch.StudyError, match=r"StopsAll.prune raised TypeError.* at step 1"):
        study(StopsAll("two"))
    assert [trial.steps for trial in study(StopsAll(2)).trials] == [2, 2, 8]
