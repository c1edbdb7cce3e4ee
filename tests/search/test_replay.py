"""The benchmark that replays recorded curves."""

import importlib
import json
import sys

import numpy as np
import pytest

from support import ROOT


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "search")
    return importlib.import_module("recorded")


def write_task(folder, points):
    """The loss is lowest where beta is nearest 1, and the lowest tenth of the rates diverge."""
    unit = np.random.default_rng(0).random((200, 2))
    space = {
        "beta": {"low": 0, "high": 0.999, "scale": "log(1-x)", "type": "float"},
        "lr": {"low": 1e-4, "high": 1, "scale": "log", "type": "float"},
    }
    curves = np.hstack([np.full((200, 1), -9), unit[:, :1] + 1 / np.arange(1, points + 1)])
    curves[unit[:, 1] < 0.1, 2:] = np.nan
    configs = np.stack([1 - 1e-3 ** (1 - unit[:, 0]), 1e-4 ** (1 - unit[:, 1])], 1)
    losses = curves if points > 1 else curves[:, 1]
    np.savez(
        folder / "t.npz",
        config_names=list(space),
        configs=configs,
        space=json.dumps(space),
        val_loss=losses,
    )
    return unit


def test_a_task_is_scaled_and_scored_without_its_untrained_point(benchmark, tmp_path):
    unit = write_task(tmp_path, 4)
    (task,) = benchmark.read_tasks(tmp_path)
    assert task.points == pytest.approx(unit)
    assert task.steps == 4
    best = np.sort(task.curves.min(1))
    assert [task.score(best[rank]) for rank in (0, 10)] == [0, 5]


@pytest.mark.parametrize(("points", "rows"), [(1, 2), (4, 4)])
def test_it_prints_a_score_for_each_row_and_budget(
    benchmark, tmp_path, monkeypatch, capsys, points, rows
):
    write_task(tmp_path, points)
    only = ["raysearch", "tpe_median", "random_halving", "screened"][:rows]
    arguments = [str(tmp_path), "--seeds=1", "--jobs=1", "--json", "--only", *only]
    monkeypatch.setattr(sys, "argv", ["", *arguments])
    benchmark.main()
    scores = json.loads(capsys.readouterr().out)
    assert [list(row) for row in scores.values()] == [["5", "10", "20"]] * rows
    assert 0 <= scores["raysearch"]["20"] < 5


def test_only_a_complete_trial_is_delivered_and_reports_end_with_the_last_point(
    benchmark, tmp_path
):
    write_task(tmp_path, 4)
    (task,) = benchmark.read_tasks(tmp_path)
    assert (task.with_reports(2).curves == task.curves[:, [1, 3]]).all()
    task.curves[:, -1] = np.inf
    for row in ("raysearch", "tpe_median", "screened"):
        assert benchmark.measure(row, task, 0) == [100, 100, 100]
