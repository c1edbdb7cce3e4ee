import shlex
from pathlib import Path

import numpy as np
import pytest

from raysearch._api import _continued_run, _single_run
from raysearch._terminal.improving import is_improving, still_improving
from raysearch._terminal.summary import print_study
from support import drive

OWN = """import raysearch
def resumes(config):
    for epoch in range((raysearch.get_checkpoint() or 0) + 1, config["epochs"] + 1):
        raysearch.report({"loss": 1 / epoch, "gain": epoch}, checkpoint=epoch)
def cannot_resume(config):
    for epoch in range(1, config["epochs"] + 1):
        raysearch.report({"loss": 1 / epoch, "gain": epoch})
"""


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([5, 4, 3, 2, 1], True),
        ([900, 4, 3, 2.5, 2.1, 1.8, 1.6, 1.4], True),
        ([5, 4, 3, 2.1, 2.0, 1.5, 1.0, 1.1], True),
        ([3, 2, 1], False),
        ([1, 1, 1, 1, 1], False),
        ([5, 2, 1.1, 1.01, 1.001], False),
        ([5, 3, 1, 2, 3], False),
        ([5, 2, 1.1, 2, 1.5, 2.2, 1.6, 0.8], False),
    ],
)
def test_a_curve_improves_if_its_end_gains_more_than_noise_and_a_trifle(losses, expected):
    assert is_improving(losses) == is_improving([7 * loss - 100 for loss in losses]) == expected


@pytest.mark.parametrize(("reports", "most"), [(5, 0.1), (20, 0.01)])
def test_noise_is_seldom_taken_for_improvement(reports, most):
    curves = np.random.default_rng(0).normal(size=(1000, reports)).tolist()
    assert np.mean([*map(is_improving, curves)]) < most


def test_the_summary_gives_a_command_that_continues_a_class(toy, capsys):
    print_study(study := drive("budget.trials=1", "steps=8"))
    assert "Trial 0 was still improving at its end" in capsys.readouterr().out
    _, verb, folder, flag = shlex.split(still_improving(study).partition("continue it: ")[2])
    space, origin = _continued_run(folder, [])
    assert (verb, flag, origin.step, space.steps) == ("train", "--from-weights", 8, 16)


@pytest.mark.parametrize(
    ("name", "steps", "epochs", "ending"),
    [
        ("resumes", 4, "${steps}", "train out --from-weights"),
        ("cannot_resume", 4, "${steps}", "train out steps=8"),
        ("cannot_resume", 200, "${steps}", "train out steps=400"),
        ("resumes", 4, 4, "raise that, and `steps` with it."),
    ],
)
def test_a_function_is_offered_only_what_it_can_do(toy, name, steps, epochs, ending):
    Path("own.py").write_text(OWN)
    keys = {"trainable": f"own.py:{name}", "params": {"epochs": epochs}, "budget": {"trials": 1}}
    line = still_improving(drive(source=keys | {"steps": steps, "metric": "gain", "mode": "max"}))
    assert f"to {steps} at step {steps}." in line and line.endswith(ending)
    assert _single_run("out", [f"steps={2 * steps}"]).steps == 2 * steps


def test_nothing_is_said_of_a_winner_that_has_settled(toy):
    Path("own.py").write_text(OWN)
    keys = {"trainable": "own.py:cannot_resume", "params": {"epochs": "${steps}"}}
    study = drive(
        source=keys | {"steps": 8, "budget": {"trials": 1}, "metric": "gain", "mode": "min"}
    )
    assert study.best.steps == 8 and still_improving(study) is None
