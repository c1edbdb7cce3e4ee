import math
import random

import pytest

from raysearch._search.halving import Advance, Standing, decide, plan_rungs, report_steps, signed

RUNGS = (10, 30, 90)


def paused(*curves):
    return [Standing(number=i, losses=c, paused=len(c) < 3) for i, c in enumerate(curves)]


def test_rungs_fall_on_reports():
    assert plan_rungs(90, 10, True) == RUNGS
    assert plan_rungs(400, 50, True) == (50, 150, 400)
    assert plan_rungs(5, 5, True) == plan_rungs(5, 1, False) == (5,)
    assert report_steps(25, 10, after=3) == [10, 20, 25]


def test_the_best_third_goes_on_and_ties_favour_the_earlier():
    assert decide(RUNGS, paused((2,), (1,)), math.inf, True) == Advance(None, 10)
    assert decide(RUNGS, paused((2,), (1,), (1,)), math.inf, True) == Advance(1, 30)
    assert decide(RUNGS, paused((2,), (1, 1), (1,)), math.inf, True) == Advance(None, 10)


def test_higher_rungs_come_first():
    trials = paused((0,), (1, 5), (1, 4), (1, 6))
    assert decide(RUNGS, trials, math.inf, True) == Advance(2, 90)


def test_the_leader_is_finished_even_when_the_defaults_lead():
    trials = [
        Standing(number=0, losses=(0, 0, 0), baseline=True),
        Standing(number=1, losses=(2, 2), paused=True),
    ]
    assert decide(RUNGS, trials, math.inf, False) == Advance(1, 90)


def test_it_waits_for_a_rival_before_finishing_the_leader():
    trials = [*paused((1,)), Standing(number=1, losses=(), running=True)]
    assert decide(RUNGS, trials, math.inf, False) is None


def test_a_broken_leader_does_not_block_the_next():
    trials = [Standing(number=0, losses=(1, 1)), Standing(number=1, losses=(2,), paused=True)]
    assert decide(RUNGS, trials, math.inf, False) == Advance(1, 30)


def test_no_score_is_worst_in_either_mode():
    assert [signed(x, "max") for x in (2.0, math.nan, math.inf, None)] == [-2, *[math.inf] * 3]


@pytest.mark.parametrize("slots", [1, 2, 5])
@pytest.mark.parametrize("trainings", [1, 1.5, 2, 3, 7, 20])
def test_any_budget_is_kept_and_finishes_a_trial(slots, trainings):
    for seed in range(20):
        rng, curves, running, room = random.Random(seed), [], [], trainings * 90
        while True:
            standings = [
                Standing(
                    number=i,
                    losses=tuple(c),
                    running=i in running,
                    paused=i not in running and len(c) < 3,
                )
                for i, c in enumerate(curves)
            ]
            if len(running) < slots and (advance := decide(RUNGS, standings, room, True)):
                if advance.number is None:
                    curves.append([])
                running.append(len(curves) - 1 if advance.number is None else advance.number)
                room -= advance.step - (0, *RUNGS)[len(curves[running[-1]])]
            elif running:
                curves[running.pop(rng.randrange(len(running)))].append(rng.random())
            else:
                break
        assert 0 <= room < 90
        assert any(len(curve) == 3 for curve in curves)
