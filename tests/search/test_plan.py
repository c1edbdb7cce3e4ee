import pytest

from raysearch._search.schedulers.plan import plan_search
from support import space_of


def plan(steps, search=None, **budget):
    return plan_search(space_of({}, steps, budget=budget, search=search))


@pytest.mark.parametrize(
    ("steps", "rungs"),
    [(1, (1,)), (2, (1, 2)), (10, (1, 2, 4, 10)), (1000, (16, 32, 64, 128, 256, 1000))],
)
def test_rungs_double_up_to_half_of_the_trial(steps, rungs):
    assert plan(steps, trainings=5).rungs == plan(steps, trials=900).rungs == rungs


def test_trials_enter_later_when_that_costs_no_proposals_that_matter():
    assert plan(50, trainings=5).pauses == plan(50, time=60).pauses == (1, 2, 4, 8, 16)
    assert plan(50, trainings=40).pauses == (2, 4, 8, 16)
    assert plan(50, trials=30).pauses == (4, 8, 16)
    assert plan(50, trials=2).pauses == (16,)


def test_without_early_stopping_a_training_buys_a_trial():
    made = plan(10, {"early_stopping": False, "confirm": 2}, trainings=12)
    assert (made.pauses, made.trials, made.confirmations) == ((), 8, 4)
