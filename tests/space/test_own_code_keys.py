"""What a space means for a function or a program, whose parameters have no declared types."""

from pathlib import Path

import pytest

from raysearch import InputError
from raysearch._space.loading import load_space
from raysearch._space.params.tree import searched

pytestmark = pytest.mark.usefixtures("toy")


def load(params, *overrides, **keys):
    return load_space({"command": "echo", "params": params, **keys}, overrides)


def stored(space):
    Path("stored.yml").write_text(space.to_yaml())
    return load_space("stored.yml")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"min": 0.1, "max": 1, "default": 0.5}, {"uniform": [0.1, 1], "default": 0.5}),
        ({"min": 1, "max": 4}, {"randint": [1, 4]}),
        ({"min": 1, "max": 4, "distribution": "log_uniform_values"}, {"loguniform": [1, 4]}),
        ({"values": [1, 2]}, {"choice": [1, 2]}),
        ({"grid_search": [1, 2]}, {"choice": [1, 2]}),
        ({"a": {"choice": {"b": {"c": {"values": [1]}}}}}, {"a": {"choice": {"b": {"c": {"choice": [1]}}}}}),
        ({"min": {"choice": [1]}, "max": 2}, {"min": {"choice": [1]}, "max": 2}),
        ({"choice": [{"min": 1, "max": 2}]}, {"choice": [{"min": 1, "max": 2}]}),
    ],
)  # fmt: skip
def test_the_forms_of_other_tuners_are_searched(given, expected):
    space = load({"x": given})
    assert space.settings.params == stored(space).settings.params == {"x": expected}
    assert space.settings.search.sampler == ("grid" if "grid_search" in given else "raysearch")


@pytest.mark.parametrize(
    "given",
    [{"low": 1, "high": 2}, {"min": 1, "max": 2, "log": True}, {"values": 3}, {"grid_search": 3}],
)
def test_a_range_in_doubt_is_refused(given):
    with pytest.raises(InputError, match=r"params\.x"):
        load({"x": given})


def test_a_name_may_hold_dots():
    params = {"data": "cats", "data.size": {"choice": [8, 16]}, "optim.lr": {"uniform": [0, 1]}}
    space = load(params, "params.optim.lr=0.5", search={"try_first": [{"data.size": 16}]})
    assert [leaf.name for leaf, _ in searched(space.tree)] == ["data.size"]
    assert space.points == ({"data": "cats", "data.size": 16, "optim.lr": 0.5},)


@pytest.mark.parametrize("score", [None, "best", "last"])
def test_only_a_score_that_was_written_out_declares_restored_weights(score):
    space = load({"x": 1}, search={"score": score})
    for search in (space.settings.search, stored(space).settings.search):
        assert (search.score, search.restores_best) == (score or "best", score == "best")


def test_the_default_score_that_release_1_stored_declares_nothing():
    search = {"score": "best", "average_weights": False}
    keys = {"resources": {"fast": True, "compile": "auto"}, "search": search}
    assert not load({"x": 1}, **keys).settings.search.restores_best
    assert load({"x": 1}, "search.score=best", **keys).settings.search.restores_best


@pytest.mark.parametrize(
    ("helper", "expected"),
    [
        ("import ray.train.torch", True),
        ("from ray import train", True),
        ("import ray; ray.train.report({})", True),
        ("from ray import tune  # not ray.train", False),
    ],
)
def test_only_a_ray_train_loop_may_have_several_workers(helper, expected):
    Path("helpers").mkdir()
    Path("helpers/loop.py").write_text(helper)
    Path("fit.py").write_text("def fit(config):\n    from helpers import loop")
    keys = {"trainable": "fit.py:fit", "params": {"x": 1}}
    assert load_space(keys).uses_ray_train == expected
    if expected:
        assert load_space(keys, ["resources.workers=2"]).settings.resources.workers == 2
    else:
        with pytest.raises(InputError, match="a function runs on one worker"):
            load_space(keys, ["resources.workers=2"])


def test_only_a_program_may_take_several_gpus():
    assert stored(load({"x": 1}, "resources.gpus=4")).settings.resources.gpus == 4
    with pytest.raises(InputError, match=r"write resources\.workers: 4"):
        load_space("line.yml", ["resources.gpus=4"])
