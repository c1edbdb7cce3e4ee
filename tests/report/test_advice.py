import random
from types import SimpleNamespace

import pytest

from raysearch._report.advice import _between, advise
from raysearch._report.data import Entry
from raysearch._report.importance import measure_importance
from raysearch._space.tree import Range

LEAVES = {
    name: Range(name=name, path=(name,), written=(), kind="uniform", low=2.0, high=4.0)
    for name in ("inside", "beyond", "idle")
}


def advice_on(loss, trials=80, state="complete"):
    rng = random.Random(0)
    points = [{name: rng.uniform(2, 4) for name in LEAVES} for _ in range(trials)]
    entries = [
        Entry(
            SimpleNamespace(state=state),
            0,
            i / trials,
            {LEAVES[n]: v for n, v in point.items()},
        )
        for i, point in enumerate(sorted(points, key=lambda point: loss(rng, **point)))
    ]
    facts = SimpleNamespace(entries=entries, winner=entries[0], leaves=[*LEAVES.values()])
    importance = measure_importance(facts.leaves, entries)
    return importance, advise(facts, importance, lambda old, new: True)


def test_it_finds_the_edge_and_the_idle_parameter():
    importance, advice = advice_on(lambda rng, inside, beyond, idle: (inside - 3) ** 2 - beyond)
    assert [leaf.name for leaf in importance.shares] == ["beyond", "inside", "idle"]
    lines = dict(advice.lines)
    assert lines.keys() == {"beyond", "idle"}
    assert "top of its range, 2 to 4" in lines["beyond"]
    assert "little or no difference" in lines["idle"]
    inside, beyond, idle = (advice.changes[leaf] for leaf in LEAVES.values())
    assert 2 < inside.low < 3 < inside.high < 4
    assert 3 < beyond.low < 4 < beyond.high
    assert isinstance(idle, float)


def test_stopped_trials_cannot_rule_a_parameter_out():
    _, advice = advice_on(lambda rng, inside, beyond, idle: inside + beyond, state="pruned")
    assert "may matter later" in dict(advice.lines)["idle"]
    assert LEAVES["idle"] not in advice.changes


def test_pure_noise_gets_no_advice():
    importance, advice = advice_on(lambda rng, **point: rng.random())
    assert importance is None or importance.explained < 0.1
    assert advice.lines == []


def test_a_few_trials_get_none_either():
    assert advice_on(lambda rng, inside, beyond, idle: beyond, trials=6) == (None, None)


@pytest.mark.parametrize(
    ("kind", "bounds", "shares", "expected"),
    [
        ("loguniform", (1e-4, 1e-2, None), (0.5, 1.5), (1e-3, 0.1)),
        ("uniform", (0.5, 0.99, None), (0.8, 1.5), (0.892, 0.995)),
        ("uniform", (0, 0.5, None), (-0.5, 0.4), (0, 0.2)),
        ("randint", (1, 4, None), (-0.5, 0.3), (1, 2)),
        ("quniform", (16, 64, 8), (-0.5, 0.2), (8, 32)),
    ],
)
def test_a_widened_range_keeps_its_grid_and_stays_clear_of_0_and_1(kind, bounds, shares, expected):
    low, high, q = bounds
    leaf = _between(
        Range(name="x", path=(), written=(), kind=kind, low=low, high=high, q=q), *shares
    )
    assert (leaf.low, leaf.high) == expected
