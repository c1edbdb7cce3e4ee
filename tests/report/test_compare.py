"""`raysearch compare`, and the columns and the order of `raysearch show`."""

import json
import re
from pathlib import Path

import pytest

from raysearch import InputError
from raysearch._commands.compare import run_compare
from raysearch._terminal.summary import print_study
from support import drive


def row(text, name):
    (line,) = [line for line in text.splitlines() if line.startswith(f"{name}  ")]
    return re.split(r"\s{2,}", line.strip())[1:]


def test_two_spaces_of_one_problem(painted, page, tmp_path, capsys):
    wide = painted()
    narrow = painted("params.loss.fit={uniform: [0.1, 0.5], default: 0.2}", "budget.trials=4")
    capsys.readouterr()
    run_compare([wide.path, narrow.path], tmp_path / "page.html")
    text = capsys.readouterr().out
    assert "different problems" not in text
    assert row(text, "winner") == [f"trial {study.best.number}" for study in (wide, narrow)]
    assert row(text, "params.loss.fit") == [
        "loguniform 0.1 to 10 (default 1)",
        "uniform 0.1 to 0.5 (default 0.2)",
    ]
    assert "params.loss.idle" not in text
    assert f"The winner of {wide.path} has the best score" in text
    page.goto((tmp_path / "page.html").as_uri())
    lines = page.locator(".drawn").evaluate("chart => chart.data")
    assert [line["y"][-1] for line in lines] == [wide.best.score, narrow.best.score]
    spent = [sum(trial.steps for trial in study.trials) / 4 for study in (wide, narrow)]
    assert [line["x"][-1] for line in lines] == spent


@pytest.mark.parametrize(
    ("overrides", "edit", "said"),
    [
        ([], "; true", "run.sh is not the same"),
        (["params.data=b"], "", "params.data is b, against a"),
        (["steps=2"], "", "steps is 2, against 1"),
    ],
)
def test_scores_of_different_problems_are_said_to_be(toy, capsys, overrides, edit, said):
    space = {
        "command": ["sh", "run.sh", "${params.x}", "${params.data}"],
        "metric": "loss",
        "mode": "min",
        "steps": 1,
        "budget": {"trials": 1},
        "params": {"x": {"uniform": [0, 1]}, "data": "a"},
    }
    Path("s.yml").write_text(json.dumps(space))
    Path("run.sh").write_text('echo "loss: $1"')
    drive(source="s.yml").path.rename("first")
    Path("run.sh").write_text(f'echo "loss: $1"{edit}')
    drive(*overrides, source="s.yml")
    run_compare([Path("first"), Path("out")], None)
    for text in (capsys.readouterr().out, Path("first/compare.html").read_text()):
        assert "The scores are of different problems" in text
        assert f"out differs from first: {said}." in text
        assert "has the best score" not in text


def test_one_study_is_no_comparison(painted):
    with pytest.raises(InputError, match="two studies or more"):
        run_compare([painted().path] * 2, None)


@pytest.mark.parametrize(("sort", "reverse"), [("cost", False), ("cost:max", True)])
def test_show_adds_columns_and_sorts(painted, capsys, sort, reverse):
    study = painted()
    capsys.readouterr()
    print_study(study, 5, ["loss.fit"], sort)
    header, *rows = capsys.readouterr().out.splitlines()[2:8]
    assert header.split() == ["trial", "state", "steps", "error", "loss.fit", "cost", "parameters"]
    ordered = sorted(study.ranking, key=lambda trial: trial.metrics["cost"], reverse=reverse)
    assert [int(line.split()[0]) for line in rows] == [trial.number for trial in ordered[:5]]


@pytest.mark.parametrize("options", [{"columns": ["cots"]}, {"sort": "cots"}])
def test_an_unknown_column_is_refused(painted, options):
    with pytest.raises(InputError, match=r"named cots. Did you mean cost\? The metrics are: error"):
        print_study(painted(), **options)


def test_show_gives_the_front_and_the_nearest_trial(painted, capsys):
    study = painted("metric={error: min, cost: min}", "mode=null", "constraints.cost.max=3")
    capsys.readouterr()
    print_study(study)
    front = capsys.readouterr().out.partition("The Pareto front")[2].split("\n\n")[0]
    assert [int(line.split()[0]) for line in front.splitlines()[2:]] == [
        trial.number for trial in study.front
    ]
    print_study(study := painted("constraints.cost.max=0.5", "budget.trials=4"))
    text = capsys.readouterr().out
    assert f"The nearest is trial {study.nearest.number}" in text
    assert f"--trial {study.nearest.number} --to model" in text
