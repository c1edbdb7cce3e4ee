"""Whole studies in memory."""

import random
from dataclasses import replace

import pytest

from raysearch._search.schedulers.halving import Halving
from support import play, space_of

X = {"x": {"uniform": [0, 1]}}
RANDOM = {"sampler": "random"}


def by_x(run, step):
    return run.params["x"] + 1 / step


def noisy(deviation):
    return lambda run, step: random.Random(run.params["x"] + step).gauss(by_x(run, step), deviation)


def complete(trials):
    return [trial for trial in trials if trial.state == "complete"]


@pytest.mark.parametrize("slots", [1, 2, 5])
@pytest.mark.parametrize("trainings", [1, 1.5, 2, 3, 7])
def test_any_budget_is_kept_and_finishes_a_trial(slots, trainings):
    for seed in range(4):
        space = space_of(X, budget={"trainings": trainings}, search=RANDOM | {"seed": seed})
        _, trials, _ = play(
            space, lambda run, step: random.Random(run.params["x"] + step).random(), slots
        )
        assert trainings - 1 < sum(trial.step for trial in trials) / 10 <= trainings
        assert complete(trials)


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize(
    ("budget", "most"), [({"trials": 7}, 60), ({"trainings": 4}, 40), ({"time": 45}, 45)]
)
def test_the_leader_reaches_full_length_within_any_kind_of_budget(budget, most, slots):
    space = space_of(X, defaults={"x": 2}, budget=budget, search=RANDOM)
    _, trials, _ = play(space, by_x, slots, step_s=1)
    furthest = max(trials[1:], key=lambda trial: (trial.step, -trial.score))
    assert trials[0].state == furthest.state == "complete"
    assert furthest.params["x"] <= sorted(trial.params["x"] for trial in trials)[len(trials) // 3]
    assert len(trials) > 4
    assert sum(trial.step for trial in trials) <= most * (slots if "time" in budget else 1)


def test_the_plan_foretells_the_number_of_trials():
    scheduler, trials, _ = play(
        space_of(X, 50, budget={"trainings": 8}, search=RANDOM), noisy(0.02)
    )
    assert 0.6 < len(trials) / scheduler.plan.trials < 1.4


def test_more_are_promoted_the_more_often_trials_swap_places():
    def promoted(score):
        _, trials, _ = play(space_of(X, budget={"trainings": 20}, search=RANDOM), score)
        return sum(trial.step > 1 for trial in trials) / len(trials)

    assert promoted(by_x) < 0.35 < promoted(noisy(0.1)) < 0.75 < promoted(noisy(100))


def slow_to_start(run, step):
    """The settings that learn least lead at first, as a CycleGAN's do."""
    pace = run.params["x"]
    return 1 + pace * (0.3 - 0.1 * step) if step > 1 else 1 + 0.3 * pace


@pytest.mark.parametrize("seed", range(5))
def test_it_finds_out_that_early_scores_mislead(seed):
    space = space_of(X, budget={"trainings": 10}, search={"seed": seed})
    _, trials, _ = play(space, slow_to_start)
    assert max(trial.params["x"] for trial in complete(trials)) > 0.85
    assert min(trial.step for trial in trials[-3:]) > 1


@pytest.mark.parametrize(("sampler", "at_first"), [("raysearch", 4), ("random", 12)])
def test_few_trials_run_blind_if_the_sampler_could_learn(sampler, at_first):
    search, counts = {"sampler": sampler, "early_stopping": False}, []
    space = space_of(X, budget={"trials": 16}, search=search)
    _, trials, _ = play(space, by_x, 12, watcher=lambda running: counts.append(len(running)))
    assert max(counts[: at_first + 1]) == at_first
    assert max(counts) > 4
    assert len(complete(trials)) == 16


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_a_target_ends_the_search_and_the_trial_that_met_it_is_finished(mode, sign):
    space = space_of(X, mode=mode, budget={"trials": 500, "target": sign * 0.03}, search=RANDOM)
    scheduler, (*others, last), _ = play(space, lambda run, step: sign * run.params["x"])
    assert last.params["x"] <= 0.03 < min(trial.params["x"] for trial in others)
    assert last.state == "complete"
    assert scheduler.ending == f"trial {last.number} reached the target"


def test_a_trial_that_breaks_after_the_target_does_not_end_the_search():
    def score(run, step):
        return None if run.number == 2 and step == 10 else 0 if run.number in (2, 5) else 1

    _, trials, _ = play(space_of(X, budget={"trials": 50, "target": 0}), score)
    assert (len(trials), trials[2].state, trials[5].state) == (6, "failed", "complete")


def test_with_the_last_report_as_the_score_only_that_meets_a_target():
    space = space_of(X, budget={"trials": 9, "target": 0}, search={"score": "last"})
    assert len(play(space, lambda run, step: step // 10)[1]) == 9


@pytest.mark.parametrize("early_stopping", [True, False])
def test_patience_counts_from_the_last_improvement(early_stopping):
    budget, search = {"trials": 50, "patience": 4}, {"early_stopping": early_stopping}
    scores = [5, 6, 6, 6, 4, 4, 7, 7, 7, 0]
    scheduler, trials, _ = play(
        space_of(X, budget=budget, search=search), lambda r, _: scores[r.number]
    )
    assert (len(trials), trials[4].state) == (9, "complete")
    assert "no improvement" in scheduler.ending


def test_a_grid_tries_each_point_once_after_the_defaults_and_the_given_points():
    params = {
        "kind": {"choice": {"a": {}, "b": {"n": {"randint": [1, 2]}}}},
        "w": {"quniform": [0.1, 0.3, 0.2], "or": 0},
    }
    first = [{"kind": "a", "w": 0.0}, {"kind": "a", "w": 7}]
    space = space_of(params, defaults=first[0], points=(first[1],), search={"sampler": "grid"})
    scheduler, trials, _ = play(space, lambda run, step: run.params["w"], slots=3)
    assert [trial.params for trial in trials[:2]] == first
    assert sorted((t.params["w"], t.params.get("n", 0)) for t in trials) == [
        *((w, n) for w in (0, 0.1, 0.3) for n in (0, 1, 2)),
        (7, 0),
    ]
    assert scheduler.plan.trials == 10


def test_every_finalist_is_finished_and_confirmed_within_the_budget():
    search = RANDOM | {"confirm": 1}
    space = space_of(X, defaults={"x": 1}, budget={"trainings": 12}, search=search)
    _, trials, repeats = play(space, by_x, slots=2)
    best = sorted(complete(trials), key=lambda trial: trial.score)[:3]
    assert [run.confirms for run in repeats] == [0, *(trial.number for trial in best)]
    assert sum(run.step for run in trials + repeats) <= 120


@pytest.mark.parametrize("budget", [{"trials": 4}, {"trials": 50, "patience": 3}])
def test_queued_points_run_after_the_search_has_ended_even_if_they_were_tried(budget):
    scheduler, trials, _ = play(space_of(X, budget=budget, search=RANDOM), lambda run, step: 1)
    points = [{"x": 7}, trials[0].params]
    for point in points:
        scheduler.queue(point)
    started = []
    while run := scheduler.decide():
        scheduler.observe(run)
        started.append(run)
    assert [run.params for run in started] == points
    assert started[0].seed == trials[0].seed != started[1].seed


def test_a_queued_point_waits_while_it_could_not_be_finished():
    scheduler, _, _ = play(space_of(X, budget={"trainings": 2}, search=RANDOM), by_x)
    scheduler.queue({"x": 7})
    assert scheduler.decide() is None
    assert list(scheduler.queued) == [{"x": 7}]


def test_a_stopped_trial_never_runs_again_and_pays_for_its_steps_alone():
    budget = {"trainings": 3, "target": 0}
    scheduler = Halving(space_of(X, defaults={"x": 1}, budget=budget, search=RANDOM))
    stopped = {"state": "pruned", "stopped": True, "step": 1, "losses": (0,), "score": 0}
    scheduler.observe(replace(scheduler.decide(), **stopped))
    assert scheduler.spending(0).committed == 1
    numbers = set()
    while run := scheduler.decide():
        numbers.add(run.number)
        losses = tuple(1 for rung in scheduler.plan.rungs if rung <= run.target)
        state = "complete" if run.target == 10 else "paused"
        scheduler.observe(replace(run, state=state, step=run.target, losses=losses, score=1))
    assert min(numbers) == 1
    assert len(numbers) > 3
