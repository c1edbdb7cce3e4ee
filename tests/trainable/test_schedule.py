import csv
import json
import math

import pytest
import torch
from pydantic import ValidationError

from raysearch import Params, Schedule
from support import shared


def test_matches_the_reference_values():
    with shared("methods/lr_policy_values.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 149
    for row in rows:
        schedule = Schedule(
            policy=row["policy"], base_lr=row["base_lr"], **json.loads(row["params_json"])
        )
        assert schedule.lr(int(row["step"])) == pytest.approx(float(row["lr"]), rel=1e-12, abs=0), (
            row
        )


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ({"policy": "fixed"}, {0: 1, 99: 1}),
        ({"gamma": 0.5, "stepsize": 0.3}, {29: 1, 30: 0.5, 60: 0.25}),
        ({"policy": "exp", "final": 0.01}, {0: 1, 99: 0.01}),
        ({"policy": "inv", "final": 0.25, "power": 2}, {0: 1, 33: 9 / 16, 99: 0.25}),
        ({"policy": "multistep", "gamma": 0.1, "stepvalue": [20, 10]}, {9: 1, 15: 0.1, 20: 0.01}),
        ({"policy": "multistep", "gamma": 0.5, "milestones": [0, 0.5, 0.5]}, {0: 0.5, 50: 0.125}),
        ({"policy": "Poly", "power": 2}, {50: 0.25, 100: 0, 150: 0}),
        ({"policy": "poly", "power": 0.9, "max_iter": 0.5}, {25: 0.5**0.9, 70: 0}),
        ({"policy": "sigmoid", "step_size": 0.5, "width": 0.2}, {40: 0.9, 50: 0.5, 60: 0.1}),
        ({"policy": "sigmoid", "step_size": 0, "gamma": -10}, {0: 0.5, 99: 0}),
        (
            {"policy": "multistep_poly", "gamma": 0.1, "power": 2, "milestones": [0.5]},
            {25: 0.25, 49: 0.1, 50: 0.1, 75: 0.025, 100: 0.01, 400: 0.01},
        ),
        ({"policy": "cosine"}, {0: 1, 25: (1 + math.sqrt(0.5)) / 2, 100: 0, 150: 0}),
        ({"policy": "cosine", "final": 0.2}, {50: 0.6, 100: 0.2}),
        ({"policy": "hold-then-linear", "hold": 0.5}, {0: 1, 50: 1, 75: 0.5, 99: 0.02}),
        (
            {"policy": "linear", "delay": 0.5, "warmup": 2},
            {0: 0.5, 49: 1, 50: 1, 75: 0.5, 99: 0.02},
        ),
        ({"policy": "linear", "warmup": 0.1}, {0: 0.1, 4: 0.48, 9: 0.91}),
    ],
)
def test_values_worked_by_hand(block, expected):
    schedule = Schedule(base_lr=2, **block)
    assert {step: schedule.lr(step, 100) / 2 for step in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"policy": "cosin"}, "Did you mean 'cosine'"),
        ({"policy": "exp", "gamma": 1.1}, "at most 1"),
        ({"policy": "exp", "gamma": 0.9, "final": 0.1}, "not both"),
        ({"policy": "poly", "power": 1, "gamma": 0.1}, "does not take gamma"),
        ({"policy": "inv", "final": 0.01, "power": 0.001}, "too small"),
        ({"gamma": 0.1}, "needs step_size"),
        ({"gamma": 0.1, "step_size": 0}, "above 0"),
        ({"gamma": 0.1, "step_size": 1, "stepsize": 2}, "only one"),
    ],
)
def test_refuses(block, message):
    with pytest.raises(ValidationError, match=message):
        Schedule(base_lr=1, **block)


def test_a_milestone_must_come_before_the_end():
    schedule = Schedule(policy="multistep-poly", base_lr=1, gamma=0.1, power=1, milestones=[100])
    with pytest.raises(ValueError, match="before the schedule's end"):
        schedule.lr(0, 100)


def test_a_share_needs_the_length():
    with pytest.raises(ValueError, match="pass `steps`"):
        Schedule(base_lr=1, gamma=0.1, step_size=0.5).lr(0)


def two_groups():
    return torch.optim.SGD([{"params": [torch.zeros(1, requires_grad=True)]} for _ in range(2)])


def test_scheduler_sets_each_group_and_resumes():
    schedule = Schedule(policy="linear", base_lr=1, multipliers=[1, 0.5])
    optimizer = two_groups()
    scheduler = schedule.scheduler(optimizer, 4, multipliers=[2, 1])
    assert isinstance(scheduler, torch.optim.lr_scheduler.LRScheduler)
    assert [group["lr"] for group in optimizer.param_groups] == [2, 0.5]
    optimizer.step()
    scheduler.step()
    other = two_groups()
    schedule.scheduler(other, 4, multipliers=[2, 1]).load_state_dict(scheduler.state_dict())
    assert [group["lr"] for group in other.param_groups] == [1.5, 0.375]


def test_multipliers_default_to_one_and_must_fit():
    schedule = Schedule(policy="fixed", base_lr=0.3)
    assert schedule.scheduler(two_groups()).get_last_lr() == [0.3, 0.3]
    with pytest.raises(ValueError, match="1 multipliers for 2"):
        schedule.scheduler(two_groups(), multipliers=[1])


def test_a_block_is_laid_over_the_trainables_default():
    class Own(Params):
        schedule: Schedule = Schedule(policy="exp", base_lr=0.1, gamma=0.9, warmup=5)

    def merged(**block):
        return Own(schedule=block).schedule.model_dump(exclude_none=True)

    assert merged(base_lr=1) == {"policy": "exp", "base_lr": 1, "gamma": 0.9, "warmup": 5}
    assert merged(final=0.5) == {"policy": "exp", "base_lr": 0.1, "final": 0.5, "warmup": 5}
    assert merged(policy="cosine") == {"policy": "cosine", "base_lr": 0.1, "warmup": 5}
