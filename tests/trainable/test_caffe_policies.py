"""Caffe's eight policies under Caffe's own keys, against values that our code had no part in."""

import pytest
import torch
from torch.optim import lr_scheduler

from raysearch import Schedule

# The rates for a `base_lr` of 0.02, from the formulas of docs/schedules.md in 40-digit decimals.
RATES = [
    ({"policy": "fixed"}, {0: 0.02, 123456: 0.02}),
    (
        {"policy": "step", "gamma": 0.96, "stepsize": 3200},
        {3199: 0.02, 3200: 0.0192, 100000: 0.00564206675003},
    ),
    ({"policy": "exp", "gamma": 0.9997}, {0: 0.02, 1: 0.019994, 25000: 1.104924751534e-05}),
    (
        {"policy": "inv", "gamma": 0.0002, "power": 0.75},
        {0: 0.02, 700: 0.01812806113612, 40000: 0.003849001794598},
    ),
    (
        {"policy": "multistep", "gamma": 0.3, "stepvalue": [500, 1700, 1701]},
        {499: 0.02, 500: 0.006, 1700: 0.0018, 1701: 0.00054},
    ),
    (
        {"policy": "poly", "power": 0.9, "max_iter": 7000},
        {1: 0.01999742855306, 3500: 0.01071773462536, 6999: 6.925350519332e-06, 7000: 0},
    ),
    (
        {"policy": "sigmoid", "gamma": -0.004, "stepsize": 2500},
        {0: 0.01999909204263, 2500: 0.01, 6000: 1.663056055328e-08},
    ),
    (
        {"policy": "sigmoid", "gamma": 0.004, "stepsize": 2500},
        {0: 9.079573740487e-07, 2600: 0.01197375320225},
    ),
    (
        {
            "policy": "multistep-poly",
            "gamma": 0.2,
            "power": 1.5,
            "stepvalue": [3000, 4500],
            "max_iter": 6000,
        },
        {
            1000: 0.01088662107904,
            2999: 0.004,
            3000: 0.004,
            3300: 0.0028621670112,
            5000: 0.0004354648431615,
        },
    ),
]


@pytest.mark.parametrize(("block", "rates"), RATES)
def test_rates_worked_out_in_decimals(block, rates):
    schedule = Schedule(base_lr=0.02, **block)
    assert {step: schedule.lr(step) for step in rates} == pytest.approx(rates, rel=1e-11, abs=0)


@pytest.mark.parametrize(
    ("block", "scheduler", "arguments"),
    [
        ({"policy": "step", "gamma": 0.7, "stepsize": 9}, lr_scheduler.StepLR, (9, 0.7)),
        ({"policy": "exp", "gamma": 0.93}, lr_scheduler.ExponentialLR, (0.93,)),
        (
            {"policy": "multistep", "gamma": 0.4, "stepvalue": [5, 31]},
            lr_scheduler.MultiStepLR,
            ([5, 31], 0.4),
        ),
        ({"policy": "poly", "power": 1.7, "max_iter": 40}, lr_scheduler.PolynomialLR, (40, 1.7)),
    ],
)
def test_the_policies_that_torch_has_too_agree_with_it_at_every_step(block, scheduler, arguments):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.02)
    ours, theirs = Schedule(base_lr=0.02, **block), scheduler(optimizer, *arguments)
    for step in range(50):
        assert [ours.lr(step)] == pytest.approx(theirs.get_last_lr(), rel=1e-11, abs=0)
        optimizer.step()
        theirs.step()
