import math
from pathlib import Path

import pytest

import raysearch
from raysearch._search.schedulers.plan import plan_search
from raysearch._space.loading import load_space
from raysearch._terminal.plan import print_plan
from support import drive, reports_of, runner_for

pytestmark = pytest.mark.usefixtures("toy")


def write(x="{value: 1}", more="metric: {name: loss}", script="", method="random"):
    Path("fit.py").write_text(script)
    Path("sweep.yaml").write_text(
        f"program: fit.py\nmethod: {method}\nparameters:\n  x: {x}\n{more}"
    )
    return "sweep.yaml"


@pytest.mark.parametrize(
    ("given", "expected", "notice"),
    [
        ("{min: 0, max: 1}", {"randint": [0, 1]}, None),
        ("{min: '1e-4', max: 1}", {"uniform": [1e-4, 1]}, None),
        (
            "{values: [a, b, c], probabilities: [0.3, 0.7, 0]}",
            {"choice": ["a", "b"]},
            "probabilities",
        ),
        ("{parameters: {y: {value: [1, 2]}}}", {"y": [1, 2]}, None),
        ("{distribution: log_uniform_values, min: 1e-5, max: 1}", {"loguniform": [1e-5, 1]}, None),
        ("{distribution: log_uniform, min: -2, max: 0}", {"loguniform": [math.exp(-2), 1]}, None),
        (
            "{distribution: inv_log_uniform, min: 0, max: 2}",
            {"loguniform": [math.exp(-2), 1]},
            None,
        ),
        ("{distribution: q_uniform, min: 30, max: 65, q: 8}", {"quniform": [32, 64, 8]}, None),
        ("{distribution: q_log_uniform_values, min: 2, max: 99}", {"lograndint": [2, 99]}, None),
        (
            "{distribution: q_log_uniform_values, min: 8, max: 64, q: 8}",
            {"quniform": [8, 64, 8]},
            "evenly",
        ),
        ("{distribution: normal, mu: 5}", {"uniform": [3, 7]}, "flat range from 3 to 7"),
        ("{distribution: normal, min: 1, max: 9}", {"uniform": [1, 9]}, "flat range from 1 to 9"),
        ("{distribution: log_normal, max: 1}", {"loguniform": [math.exp(-2), 1]}, "flat range"),
        ("{min: !!float 1e-5, max: !!float 1}", {"uniform": [1e-5, 1]}, None),
        ("{values: [Yes, off, 'no']}", {"choice": [True, False, "no"]}, None),
        ("{distribution: beta, a: 2, b: 3}", {"uniform": [0, 1]}, "flat range"),
    ],
)
def test_distributions(given, expected, notice):
    space = load_space(write(given))
    assert space.settings.params == {"x": expected}
    assert [notice in line and "line 4" in line for line in space.notices] == [True] * bool(notice)


def test_the_program_may_lie_in_the_shells_folder(toy):
    Path("configs").mkdir()
    assert load_space(Path(write()).rename("configs/sweep.yaml")).folder == toy


def test_a_sweep_as_others_write_it():
    sweep = Path(
        write(more="  data.size: {values: [8, 16]}\ncount: 9\nmetric: {name: a, goal: maximum}")
    )
    sweep.write_text(sweep.read_text().replace("fit.py", ".\\fit.py"))
    space = load_space(sweep)
    assert (space.mode, space.settings.command[2]) == ("max", "./fit.py")
    assert space.settings.params["data.size"] == {"choice": [8, 16]}
    assert ["line 6: count: not used" in notice for notice in space.notices] == [True]


def test_the_other_keys_and_overrides(caplog):
    more = """metric: {name: fid, goal: maximize, target: 20, impute: best}
project: p
run_cap: 40
early_terminate: {type: hyperband, max_iter: 32, s: 2, eta: 2}"""
    space = load_space(write("{min: 0.1, max: 1}", more), ["budget.trials=8"])
    assert (space.metric, space.mode, space.report_every) == ("fid", "max", 8)
    assert (space.settings.budget.trials, space.settings.budget.target) == (8, 20)
    subjects = [line.split(": ")[1] for line in space.notices]
    assert subjects == ["project", "metric.impute", "early_terminate.eta"]
    with caplog.at_level("INFO", "raysearch"):
        print_plan(space, plan_search(space), 0, 1)
    assert "are promoted at steps 8, 24 and 72, and so on" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": "{min: 2, max: 1}"}, "line 4: parameters.x: min is above max"),
        ({"x": "{min: 2}"}, "`max` is missing"),
        ({"x": "{valeus: [1]}"}, "Did you mean 'values'"),
        ({"x": "{distribution: loguniform, min: 1, max: 2}"}, "Did you mean 'log_uniform'"),
        ({"x": "{distribution: log_uniform, min: 1, max: 1000}"}, "write log_uniform_values"),
        ({"x": "{min: 0.1, max: 1}", "method": "grid"}, "line 4: params.x: a grid cannot"),
        ({"x": "3"}, "should be a block"),
        ({"method": "bayse"}, "line 2: method: .* Did you mean 'bayes'"),
        ({"more": "runcap: 9"}, "Did you mean 'run_cap'"),
        ({"x": "{value: !!int 1.5}"}, "'1.5' is no int"),
        ({"more": "run_cap: 0"}, "line 5"),
        ({"more": "early_terminate: {type: hyperband}"}, "`min_iter` is missing"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(raysearch.InputError, match=message):
        load_space(write(**changes))


def test_logged_metrics_count_once_and_brackets_stop_weak_trials(bare_python):
    script = """import sys, wandb
from wandb.sdk.lib import RunDisabled
with wandb.init(config={"x": 0, "epochs": 5}) as run:
    wandb.config.update({"x": 0}, allow_val_change=True)
    wandb.watch(None)
    assert sys.argv[1:] == [f"--x={run.config.x}"]
    for epoch in range(wandb.config["epochs"]):
        print("loss: 99")
        wandb.log({"loss": run.config.x + 1 / (epoch + 1), "picture": wandb.Image(None)})
"""
    more = "metric: {name: loss}\nearly_terminate: {type: hyperband, min_iter: 2}"
    source = write("{values: [1, 2]}", more, script, "grid")
    study = drive("search.try_first=[{x: 1}]", f"command.1={bare_python}", source=source)
    assert [(t.state, t.steps, t.score) for t in study.trials] == [
        ("complete", 5, 1.2),
        ("pruned", 2, 2.5),
    ]
    output = (study.path / "trials/trial-0000/output.txt").read_text()
    assert output.endswith(" fit.py --x=1\n" + "loss: 99\n" * 5)


@pytest.mark.parametrize(
    "script",
    [
        "print('loss=3')",
        "import wandb; wandb.init(); print('loss: 3')",
        "import wandb; wandb.init().summary['loss'] = 3",
    ],
)
def test_a_metric_that_is_only_printed_or_summarised(script, bare_python):
    space = load_space(write(script=script), [f"command.1={bare_python}"])
    results = reports_of(runner_for(space), {"x": 1}, space.steps)
    assert [result.report.metrics for result in results] == [{"loss": 3}]
