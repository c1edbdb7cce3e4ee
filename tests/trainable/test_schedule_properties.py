"""Generated schedules, against the published formulas and what must hold of any of them."""

import math
from itertools import pairwise

import pytest
import torch
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from raysearch import Schedule
from raysearch._trainable.params import FieldError
from raysearch._trainable.policies import POLICIES

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)


def formula(t, end, policy, gamma=0, power=0, step_size=0, milestones=(), final=0, hold=0):
    passed = [m for m in milestones if m <= t]
    low, high = max(passed, default=0), min((m for m in milestones if m > t), default=end)
    u = min(t, end)
    return {
        "fixed": lambda: 1,
        "step": lambda: gamma ** math.floor(t / step_size),
        "exp": lambda: gamma**t,
        "inv": lambda: 1 / (1 + gamma * t) ** power,
        "multistep": lambda: gamma ** len(passed),
        "poly": lambda: (1 - u / end) ** power,
        "sigmoid": lambda: 1 / (1 + math.exp(-gamma * (t - step_size))),
        "multistep-poly": lambda: (
            gamma ** len(passed) * max(gamma, (1 - (u - low) / (high - low)) ** power)
        ),
        "cosine": lambda: final + (1 - final) * (1 + math.cos(math.pi * u / end)) / 2,
        "linear": lambda: min(1, (end - u) / (end - hold)),
    }[policy]()


@pytest.mark.parametrize("policy", POLICIES)
@settings(seeded, max_examples=25)
@given(data=st.data(), end=st.integers(2, 60), warmup=st.integers(0, 9))
def test_a_policy_follows_its_formula(policy, data, end, warmup):
    values = {
        "gamma": st.floats(-2, 2) if policy == "sigmoid" else st.floats(0.01, 1),
        "power": st.floats(0, 4),
        "step_size": st.integers(1, end),
        "milestones": st.lists(st.integers(0, end - 1), max_size=4),
        "final": st.floats(0, 1),
        "hold": st.integers(0, end - 1),
    }
    names = [*(group[0] for group in POLICIES[policy].needs), *POLICIES[policy].optional]
    block = {"policy": policy} | {name: data.draw(values[name]) for name in names}
    schedule, steps = Schedule(base_lr=0.3, warmup=warmup, **block), range(2 * end)
    expected = [0.3 * formula(t, end, **block) * min(1, (t + 1) / (warmup or 1)) for t in steps]
    assert [schedule.lr(t, end) for t in steps] == pytest.approx(expected, rel=1e-9, abs=1e-15)


SHARES = st.floats(0, 1, exclude_min=True, exclude_max=True)
POSITIVE = st.floats(0, exclude_min=True, allow_infinity=False)
ANY = {
    "gamma": SHARES | POSITIVE | POSITIVE.map(lambda x: -x),
    "power": st.floats(0, 5) | POSITIVE,
    "final": st.floats(0, 1),
    "milestones": st.lists(SHARES | st.integers(0, 50), max_size=3),
    **dict.fromkeys(("step_size", "width", "hold", "max_iter"), SHARES | POSITIVE),
}


@st.composite
def accepted(draw):
    """Any block that passes the checks, however extreme, with the length of a trial."""
    name = draw(st.sampled_from([*POLICIES]))
    keys = [draw(st.sampled_from(group)) for group in POLICIES[name].needs]
    keys += [key for key in (*POLICIES[name].optional, "max_iter") if draw(st.booleans())]
    block = {"policy": name, "base_lr": 0.3} | {key: draw(ANY[key]) for key in keys}
    steps = draw(st.integers(1, 40))
    try:
        schedule = Schedule(**block)
    except ValueError:
        reject()
    try:
        schedule.lr(0, steps)
    except FieldError:
        reject()
    return schedule, steps


@settings(seeded, max_examples=300)
@given(accepted())
def test_rates_stay_between_0_and_the_base_and_never_turn_back(case):
    schedule, steps = case
    rates = [schedule.lr(t, steps) for t in (*range(2 * steps), 10**9)]
    assert all(0 <= rate <= 0.3 for rate in rates)
    if schedule.policy == "sigmoid" and (schedule.gamma or 0) > 0:
        rates.reverse()
    assert all(later <= rate + 1e-15 for rate, later in pairwise(rates))


@seeded
@given(st.floats(1e-6, 1), st.floats(0.1, 5), st.integers(2, 10**6))
def test_final_is_the_last_rate_over_the_first(final, power, steps):
    # As poly and linear do, cosine reaches its end one step after the last update.
    for block, last in [
        ({"policy": "exp"}, steps - 1),
        ({"policy": "inv", "power": power}, steps - 1),
        ({"policy": "cosine"}, steps),
    ]:
        schedule = Schedule(base_lr=0.3, final=final, **block)
        assert schedule.lr(last, steps) / schedule.lr(0, steps) == pytest.approx(final)


@settings(seeded, max_examples=40)
@given(accepted(), st.integers(0, 40), st.booleans())
def test_the_torch_scheduler_equals_the_function_across_a_resume(case, stop, in_tensors):
    schedule, steps = case

    def start():
        rates = [torch.ones((), dtype=torch.float64) if in_tensors else 1.0 for _ in range(2)]
        optimizer = torch.optim.SGD([{"params": [torch.zeros(1)], "lr": lr} for lr in rates])
        return optimizer, schedule.scheduler(optimizer, steps, multipliers=[1, 0.5])

    optimizer, scheduler = start()
    for t in range(steps):
        if t == stop % steps:
            state = scheduler.state_dict()
            optimizer, scheduler = start()
            scheduler.load_state_dict(state)
        rate = schedule.lr(t, steps)
        assert [float(group["lr"]) for group in optimizer.param_groups] == [rate, rate * 0.5]
        optimizer.step()
        scheduler.step()
