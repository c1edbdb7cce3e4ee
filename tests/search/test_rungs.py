import math

from raysearch._search.run import signed
from raysearch._search.schedulers.rungs import Advance, Rungs, Standing, with_trend_bonus

RUNGS = (10, 30, 90)


def paused(*curves):
    return [Standing(number=i, losses=c, paused=len(c) < 3) for i, c in enumerate(curves)]


def rungs_of(standings, entry=0):
    made = Rungs(RUNGS, entry)
    for standing in standings:
        made.update(standing)
    return made


def finish(standings, count=1, room=math.inf, spend_all=False):
    return rungs_of(standings).finish(count, room, spend_all)


def test_the_best_third_is_promoted_and_ties_favour_the_earlier():
    assert rungs_of(paused((2,), (1,))).promote(math.inf) is None
    assert rungs_of(paused((2,), (1,), (1,))).promote(math.inf) == Advance(1, 30)
    assert rungs_of(paused((2,), (1, 1), (1,))).promote(math.inf) is None


def test_a_trial_that_cannot_wait_is_not_stopped_for_a_tie():
    trials = rungs_of(paused(*[(1,)] * 8, (2,)))
    assert [trials.is_promoted(number) for number in range(9)] == [True] * 8 + [False]


def test_higher_rungs_come_first_and_only_what_can_be_finished_is_promoted():
    trials = rungs_of(paused((0,), (1, 5), (1, 4), (1, 6)))
    assert trials.promote(math.inf) == trials.promote(60) == Advance(2, 90)
    assert trials.promote(59) is None


def test_an_update_replaces_what_was_known():
    trials = rungs_of(paused((3,), (1,), (2,)))
    trials.update(Standing(number=1, losses=(1,), running=True))
    assert trials.promote(math.inf) is None
    trials.update(Standing(number=1, losses=()))
    trials.update(Standing(number=3, losses=(4,), paused=True))
    assert trials.promote(math.inf) == Advance(2, 30)


def test_a_trial_below_every_rung_goes_to_the_entry():
    assert rungs_of(paused(()), entry=1).promote(90) == Advance(0, 30)


def test_the_leader_is_finished_even_when_the_defaults_lead():
    trials = [
        Standing(number=0, losses=(0, 0, 0), baseline=True),
        Standing(number=1, losses=(2, 2), paused=True),
    ]
    assert finish(trials) == Advance(1, 90)


def test_a_late_leader_meets_the_earlier_one_if_there_is_room():
    assert finish(paused((2, 2), (1,))) == Advance(1, 30)
    assert finish(paused((2, 2), (1,)), room=79) == Advance(0, 90)


def test_it_waits_for_a_rival_before_finishing_the_leader():
    assert finish([*paused((1,)), Standing(number=1, losses=(), running=True)]) is None


def test_a_broken_leader_does_not_block_the_next():
    trials = [Standing(number=0, losses=(1, 1)), Standing(number=1, losses=(2,), paused=True)]
    assert finish(trials) == Advance(1, 30)


def test_the_runner_up_is_promoted_as_a_finalist_or_to_use_up_the_budget():
    trials = paused((1, 1, 1), (2, 2))
    assert finish(trials) is None
    assert finish(trials, count=2) == finish(trials, spend_all=True) == Advance(1, 90)


def test_a_gain_earns_a_bounded_credit_before_the_last_two_rungs():
    assert with_trend_bonus((22, 20, 10, 5, 1), rungs=5) == (22, 19, 9, 5, 1)
    assert with_trend_bonus((-8, -9, -7), rungs=5) == (-8, -9.5, -7)
    assert with_trend_bonus((math.inf, 1, math.inf), rungs=5) == (math.inf, 1, math.inf)


def test_no_score_is_worst_in_either_mode():
    assert [signed(x, "max") for x in (2.0, math.nan, math.inf, None)] == [-2, *[math.inf] * 3]
