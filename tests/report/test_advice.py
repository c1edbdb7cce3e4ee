"""Importance and advice, on studies that the real scheduler made. The seeds are not the tuned ones."""

import math

import pytest
from made_up_studies import PARAMS, conclusions, planted_edge, study_of

from raysearch._report.analysis.advice import _between, _next_option
from raysearch._space.params.tree import Choice, Range

SMALL = {"trainings": 5}
FEW = {name: PARAMS[name] for name in ("a", "b", "size")}


@pytest.mark.parametrize("seed", range(500, 504))
def test_the_planted_parameter_and_its_edge_are_named(seed):
    name, side, bowl, loss = planted_edge(seed)
    important, advice = conclusions(study_of(loss, seed, SMALL, noise=0.1))
    assert important[0] == name
    assert {*important} <= {name, bowl}
    assert advice[name].kind == side
    assert f"best at the {side} of its range, 2 to 4" in advice[name].text
    wider = advice[name].change
    assert wider.high > 4 if side == "top" else wider.low < 2


def test_pure_noise_gets_no_importance_or_advice():
    claims = [conclusions(study_of(lambda p: 0, seed, SMALL)) for seed in range(500, 520)]
    assert sum(claim != ([], {}) for claim in claims) <= 1


def test_a_few_trials_show_nothing():
    assert conclusions(study_of(lambda p: p["a"], 0, {"trials": 6}, noise=0)) == ([], {})


def test_a_bowl_is_narrowed_around_its_bottom():
    _, advice = conclusions(study_of(lambda p: (p["a"] - 3) ** 2, 0, SMALL, 0.02, FEW))
    assert advice["a"].kind == "narrow"
    assert 2 < advice["a"].change.low < 3 < advice["a"].change.high < 4


def test_a_branch_that_lost_gets_no_advice():
    def loss(p):
        return 5 - p["momentum"] if p["optimizer"] == "sgd" else 0

    params = {name: PARAMS[name] for name in ("a", "optimizer")}
    data = study_of(loss, 0, {"trials": 60}, 0.05, params, sampler="random")
    important, advice = conclusions(data)
    assert important == ["optimizer", "optimizer.sgd.momentum"]
    assert "optimizer.sgd.momentum" not in advice
    assert advice["optimizer"].text == "did worse with sgd. Keep adam."


def test_a_winner_at_its_largest_option_is_offered_the_next():
    _, advice = conclusions(study_of(lambda p: -math.log2(p["size"]), 0, SMALL, 0.2, FEW))
    assert "best at its largest option, 64" in advice["size"].text
    assert advice["size"].change.values == [64, 128]


@pytest.mark.parametrize("early_stopping", [False, True])
def test_an_idle_parameter_is_fixed_only_if_enough_trials_ran_to_the_end(early_stopping):
    params = FEW | {"size": {"choice": [16, 32]}}
    search = {"sampler": "random", "early_stopping": early_stopping}
    data = study_of(lambda p: p["a"], 0, {"trials": 60}, 0.01, params, **search)
    _, advice = conclusions(data)
    assert advice["b"].kind == "idle"
    assert isinstance(advice["b"].change, Range if early_stopping else float)
    assert advice["size"].change is advice["size"].leaf  # either option is an end


@pytest.mark.parametrize(
    ("values", "end", "expected"),
    [
        ([16, 32, 64], "smallest", 8),
        ([2, 4, 6], "largest", 8),
        ([1e-4, 1e-3], "largest", 1e-2),
        ([0.5, 0.9], "largest", 0.95),
        ([1, 2, 3], "smallest", None),
        ([0, 0.1], "smallest", None),
    ],
)
def test_the_option_beyond_the_last(values, end, expected):
    assert _next_option(Choice(name="x", path=(), written=(), values=values), end) == expected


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
