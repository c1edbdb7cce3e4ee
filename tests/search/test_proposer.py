import math
import statistics

from raysearch._search.axes import locate
from raysearch._search.proposer import Proposer
from raysearch._space.distributions import read_tree
from raysearch._space.document import Document


def tree(**params):
    return read_tree(Document({"params": params}))


def search(space, judge, count):
    proposer, tried = Proposer(space, seed=0), []
    for number in range(count):
        tried.append(proposer.propose(number))
        proposer.tell(number, tried[-1], *judge(tried[-1]))
    return tried


def draws(space, count=200):
    return [Proposer(space, seed=0).propose(number) for number in range(count)]


def test_distributions_include_both_bounds():
    space = tree(
        a={"randint": [1, 3]},
        b={"quniform": [0.1, 0.4, 0.1]},
        c={"quniform": [8, 24, 8]},
        d={"lograndint": [1, 4]},
        e={"choice": [[1, 2], None, "x"]},
    )
    points = draws(space)
    assert {key: {repr(point[key]) for point in points} for key in space} == {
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
    axes = {point["kind"]: (set(point), set(locate(space, point))) for point in draws(space, 20)}
    assert axes == {
        "a": ({"kind"}, {"kind"}),
        "b": ({"kind", "x"}, {"kind", "kind.b.x"}),
        "c": ({"kind", "x"}, {"kind", "kind.c.x"}),
    }


def test_it_learns_from_trials_that_are_only_paused():
    tried = search(tree(x={"uniform": [0, 1]}), lambda p: ({10: abs(p["x"] - 0.8)}, "paused"), 40)
    assert statistics.median(abs(p["x"] - 0.8) for p in tried[20:]) < 0.1


def test_it_moves_away_from_what_fails():
    def judge(params):
        return (
            ({}, "failed") if params["x"] > 0.3 else ({10: math.sin(99 * params["x"])}, "complete")
        )

    assert sum(p["x"] > 0.3 for p in search(tree(x={"uniform": [0, 1]}), judge, 50)[20:]) < 10


def test_a_small_space_is_covered_before_anything_is_repeated():
    tried = search(tree(x={"randint": [1, 8]}), lambda p: ({1: p["x"]}, "complete"), 8)
    assert sorted(p["x"] for p in tried) == list(range(1, 9))
