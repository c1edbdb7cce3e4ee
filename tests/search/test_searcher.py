import math
import statistics

import pytest

from raysearch._search.samplers.axes import locate
from raysearch._search.samplers.evidence import Earlier
from raysearch._search.samplers.searcher import Searcher
from raysearch._space.settings import SAMPLERS
from support import space_of, tell

UNIT = {"uniform": [0, 1]}


def search(space, judge, count, proposer=None):
    """`judge` gives a trial's losses by rung, or None if it fails."""
    proposer, tried = proposer or Searcher(space, count), []
    for number in range(count):
        tried.append(proposer.propose())
        tell(proposer, number, tried[-1], judge(tried[-1]))
    return tried


def tree(sampler="raysearch", **params):
    return space_of(params, search={"sampler": sampler})


def draws(space, count=200):
    return search(space, lambda params: {}, count)


def test_distributions_include_both_bounds():
    space = tree(
        a={"randint": [1, 3]},
        b={"quniform": [0.1, 0.4, 0.1]},
        c={"quniform": [8, 24, 8]},
        d={"lograndint": [1, 4]},
        e={"choice": [[1, 2], None, "x"]},
    )
    points = draws(space)
    assert {key: {repr(point[key]) for point in points} for key in space.tree} == {
        "a": {"1", "2", "3"},
        "b": {"0.1", "0.2", "0.3", "0.4"},
        "c": {"8", "16", "24"},
        "d": {"1", "2", "3", "4"},
        "e": {"[1, 2]", "None", "'x'"},
    }


def test_or_and_list_items():
    points = draws(tree(w={"loguniform": [1e-4, 1], "or": 0}, at=[{"uniform": [0, 1]}, 5]))
    weights = [point["w"] for point in points if point["w"]]
    assert 70 < len(weights) < 130
    assert 1e-3 < statistics.median(weights) < 1e-1
    assert all(0 <= point["at"][0] <= 1 and point["at"][1] == 5 for point in points)


def test_inactive_branches_are_not_sampled():
    space = tree(
        kind={"choice": {"a": {}, "b": {"x": {"uniform": [0, 1]}}, "c": {"x": {"choice": [7]}}}}
    )
    axes = {
        point["kind"]: (set(point), set(locate(space.tree, point))) for point in draws(space, 20)
    }
    assert axes == {
        "a": ({"kind"}, {"kind"}),
        "b": ({"kind", "x"}, {"kind", "kind.b.x"}),
        "c": ({"kind", "x"}, {"kind", "kind.c.x"}),
    }


@pytest.mark.parametrize(
    "sampler", ["raysearch", "tpe", "cmaes", {"name": "nsgaii", "population_size": 6}]
)
def test_it_learns_from_trials_that_are_only_paused(sampler):
    space = tree(sampler, x=UNIT, y=UNIT)
    tried = search(space, lambda p: {1: abs(p["x"] - 0.9)}, 60)
    assert statistics.median(abs(p["x"] - 0.9) for p in tried[35:]) < 0.15  # at random, 0.4


@pytest.mark.parametrize("sampler", ["raysearch", "tpe"])
def test_it_moves_away_from_what_fails(sampler):
    def judge(params):
        return None if params["x"] > 0.3 else {10: math.sin(99 * params["x"])}

    tried = search(tree(sampler, x=UNIT, y=UNIT), judge, 50)
    assert sum(p["x"] > 0.3 for p in tried[20:]) < 13  # at random, 21


def test_it_learns_a_branch_and_the_parameter_in_it():
    space = tree(kind={"choice": {"a": {}, "b": {"x": UNIT}, "c": {"x": UNIT}}}, y=UNIT)
    tried = search(space, lambda p: {1: p["x"] if p["kind"] == "b" else 1 + p["y"] / 9}, 50)
    assert sum(p["kind"] == "b" and p["x"] < 0.3 for p in tried[25:]) > 10  # at random, 2.5


def test_a_small_space_is_covered_before_anything_is_repeated():
    tried = search(tree(x={"randint": [1, 8]}), lambda p: {1: p["x"]}, 8)
    assert sorted(p["x"] for p in tried) == list(range(1, 9))


@pytest.mark.parametrize("sampler", ["raysearch", *SAMPLERS])
def test_every_sampler_copes_with_branches_and_failures_and_resumes_as_it_would_have_gone_on(
    sampler,
):
    options = {"gp": {"n_startup_trials": 12}, "nsgaii": {"population_size": 4}}
    options["nsgaiii"] = options["nsgaii"]
    kind = {"choice": {"a": {}, "b": {"n": {"lograndint": [1, 99]}}}}
    space = tree({"name": sampler, **options.get(sampler, {})}, x=UNIT, y=UNIT, kind=kind)

    def judge(params):
        return None if params["y"] > 0.8 else {1: params["x"]}

    *before, last = search(space, judge, 13)
    assert len({p["x"] for p in before}) > 4
    resumed = Searcher(space, 13)
    for number, params in enumerate(before):
        tell(resumed, number, params, judge(params))
    assert resumed.propose() == last


def test_half_of_the_opening_lies_near_the_defaults():
    defaults = dict.fromkeys("abcdef", 0.1)
    tried = search(space_of(dict.fromkeys(defaults, UNIT), defaults=defaults), lambda p: {}, 100)
    means = [statistics.fmean(params.values()) for params in tried[:20]]
    assert max(means[1::2]) < 0.4 < statistics.fmean(means[::2])


@pytest.mark.parametrize("sampler", ["raysearch", "tpe"])
def test_an_earlier_study_gives_its_winner_and_a_head_start(sampler):
    old = draws(tree("qmc", x={"uniform": [0, 1.2]}, y=UNIT, gone=UNIT), 30)
    earlier = [Earlier(p, {7: 1000 - p["x"]}) for p in sorted(old, key=lambda p: -p["x"])]
    space = tree(sampler, x=UNIT, y=UNIT, new={"loguniform": [1, 100]})
    tried = search(space, lambda p: {1: -p["x"]}, 7, Searcher(space, 7, earlier))
    assert tried[0] == {"x": 1, "y": earlier[0].params["y"], "new": 10}
    assert statistics.median(p["x"] for p in tried[1:]) > 0.8


def test_an_earlier_study_that_misleads_is_outgrown():
    space = tree(x=UNIT, y=UNIT)
    earlier = [Earlier(p, {1: -p["x"]}) for p in sorted(draws(space, 30), key=lambda p: -p["x"])]
    tried = search(space, lambda p: {1: p["x"]}, 50, Searcher(space, 50, earlier))
    assert statistics.median(p["x"] for p in tried[30:]) < 0.3
