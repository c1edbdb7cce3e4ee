"""An Optuna objective, through the real main loop and the real Optuna."""

import json
from functools import partial
from pathlib import Path

import optuna
import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

import raysearch
from raysearch._commands.cli import app
from raysearch._report.data import ReportData
from raysearch._report.page import write_report
from raysearch._space.code_kind import CodeKind
from raysearch._space.loading import load_space
from raysearch._study.folder import StudyFolder
from raysearch._study.views.mlflow_runs import release
from raysearch._study.views.mlflow_view import MlflowView
from raysearch._study.views.optuna_view import OptunaView
from raysearch._study.views.sqlite import sqlite_url
from support import drive

LAYERS = """
def objective(trial):
    layers = trial.suggest_int("layers", 1, 3)
    widths = [64]
    for layer in range(layers):
        widths.append(trial.suggest_int(f"net.width{layer}", 2, widths[-1]))
    kind = trial.suggest_categorical("kind", ["a", "b"])
    extra = trial.suggest_float("extra", 1e-3, 1, log=True) if kind == "b" else 0
    assert trial.params["kind"] == kind == trial.suggest_categorical("kind", ["a", "b"])
    trial.set_user_attr("seen", {"number": trial.number, "widths": widths[1:]})
    return sum(widths) + extra
"""
PRUNING = """
def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    for step in range(4):
        trial.report(x + step, step)
        trial.report(99, step)
        if trial.should_prune():
            open(f"pruned-{trial.number}", "w").close()
            raise optuna.TrialPruned()
    return x - 5
"""
BOWL = "def objective(trial):\n    return trial.suggest_float('x', 0, 1)\n"

pytestmark = pytest.mark.filterwarnings(
    "ignore:The reported value is ignored", "ignore:Choices for a categorical"
)


def write(code, keys="mode: max", name="objective"):
    Path("tune.py").write_text(f"import optuna\n{code}")
    Path("tune.yml").write_text(f"trainable: tune.py:{name}\n{keys}")
    return "tune.yml"


def command(*words):
    result = CliRunner().invoke(app, list(words), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_consistent(trial):
    params = trial.params
    widths = [params[f"net.width{layer}"] for layer in range(params["layers"])]
    assert trial.user_attrs == {"seen": {"number": trial.number, "widths": widths}}
    assert widths == sorted(widths, reverse=True)
    assert len(params) == 2 + len(widths) + (params["kind"] == "b")
    assert trial.score == 64 + sum(widths) + params.get("extra", 0)


@pytest.mark.parametrize(("sampler", "slots"), [("raysearch", 3), ("tpe", 1)])
def test_a_trial_has_just_the_parameters_that_it_asked_for(sampler, slots):
    study = drive(
        "budget.trials=12", f"search.sampler={sampler}", source=write(LAYERS), slots=slots
    )
    for trial in study.trials:
        assert_consistent(trial)
    assert len({json.dumps(trial.params) for trial in study.trials}) == 12
    assert {trial.seed for trial in study.trials} == {0}
    assert study.best.score == max(trial.score for trial in study.trials)
    assert {"net.width2", "extra"} < {leaf.name for leaf in ReportData.read(study.path).leaves}
    assert "net.width0" in write_report(study.path).read_text()
    assert "net.width0" in command("show", "out")


@pytest.mark.parametrize("keys", [(), ("steps=4",)])
def test_weak_trials_prune_themselves_and_the_returned_value_is_the_score(keys):
    study = drive("budget.trials=8", *keys, source=write(PRUNING))
    complete = [trial for trial in study.trials if trial.state == "complete"]
    pruned = [trial for trial in study.trials if trial.state == "pruned"]
    assert complete and pruned and len(complete + pruned) == 8
    for trial in complete:
        assert (trial.steps, trial.score) == (4, trial.params["x"] - 5)
        assert trial.metrics["last_reported"] == trial.params["x"] + 3
    assert all(list(study.path.rglob(f"pruned-{trial.number}")) for trial in pruned)
    assert study.best.params["x"] == max(trial.params["x"] for trial in study.trials)


def test_an_objective_that_never_asks_is_not_stopped_even_beyond_steps():
    code = PRUNING.replace("trial.should_prune()", "False").replace("range(4)", "range(9)")
    study = drive("budget.trainings=4", "steps=4", source=write(code))
    assert [(t.state, t.score - t.params["x"]) for t in study.trials] == [
        ("complete", pytest.approx(-5))
    ] * 4


def test_a_trial_that_prunes_itself_or_misses_its_constraint_cannot_win():
    code = """
def limits(trial):
    return [-1 if trial.number != 3 else trial.params["x"] + 1]
def objective(trial):
    trial.suggest_float("x", 0, 1)
    trial.set_constraint("size", trial.number == 2)
    if trial.number == 1:
        trial.report(50, 0)
    if trial.number < 2:
        raise optuna.TrialPruned("too large")
    return {4: 1, 5: float("nan"), 6: None}.get(trial.number, 99)
if __name__ == "__main__":
    sampler = optuna.samplers.TPESampler(constraints_func=limits)
    optuna.create_study(direction="maximize", sampler=sampler).optimize(objective, n_trials=7)
"""
    study = drive(source=write(code, ""))
    assert [t.state for t in study.trials] == [*["pruned"] * 4, "complete", "diverged", "failed"]
    assert study.trials[0].warnings == ["The objective pruned it. too large"]
    assert "constraint size is 1" in study.trials[2].warnings[0]
    assert study.best.number == 4
    assert len(drive(source="tune.yml").trials) == 7


def test_several_values_and_a_constraint_on_a_user_attribute():
    code = """
def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    trial.set_user_attr("size", 10 * x)
    return x, x * x
if __name__ == "__main__":
    optuna.create_study(directions=["maximize", "minimize"]).optimize(objective, 8)
"""
    study = drive(source=write(code, "constraints: {size: {max: 6}}"))
    assert study.objectives == {"values_0": "max", "values_1": "min"}
    assert all(t.metrics["values_1"] == t.params["x"] ** 2 for t in study.trials)
    feasible = sorted((t for t in study.trials if t.params["x"] <= 0.6), key=lambda t: -t.score)
    assert 0 < len(feasible) < 8
    assert study.front == feasible


def test_several_values_with_one_direction_are_refused():
    with pytest.raises(raysearch.StudyError, match=r"returned 2 values.*Name each in turn"):
        drive(source=write("def objective(trial):\n    return 1, 2"))


def test_an_interrupted_study_resumes_with_the_values_that_it_had_drawn():
    source = write(PRUNING, "mode: max\nbudget: {trials: 5}")
    before = drive(source=source, reports=6)
    assert before.trials[-1].state == "running"
    after = drive(source=source)
    assert len(after.trials) == 5
    assert [t.params for t in after.trials[: len(before.trials)]] == [
        t.params for t in before.trials
    ]
    assert {trial.state for trial in after.trials} <= {"complete", "pruned"}


def test_params_fix_a_value_or_replace_a_range_and_a_misspelt_one_is_named(caplog):
    keys = """mode: max
params: {layers: 1, net: {width0: {randint: [100, 101]}}, knid: a}
search: {try_first: [{kind: b, extra: 5}]}"""
    study = drive("budget.trials=3", source=write(LAYERS, keys))
    assert all(t.params["layers"] == 1 and t.params["net.width0"] >= 100 for t in study.trials)
    assert study.trials[0].params["extra"] == 5
    assert "No trial asked for 'knid'" in caplog.text
    assert [t.params for t in drive("budget.trials=4", source="tune.yml").trials][:3] == [
        t.params for t in study.trials
    ]
    edited = drive("budget.trials=1", "params.layers=2", source="tune.yml")
    assert [trial.competes for trial in edited.trials] == [False] * 4 + [True]


def test_options_of_any_type_and_the_other_trials():
    code = """
import copy, numpy, pickle
def objective(trial):
    pickle.dumps(copy.deepcopy(trial))
    shape = trial.suggest_categorical("shape", [(1, 2), (3, 4)])
    total = trial.suggest_categorical("total", [sum])
    scale = trial.suggest_categorical("scale", numpy.array([1, 2]))
    assert trial.suggest_categorical("none", [None]) is None
    assert type(trial.suggest_int("even", 2, 6, step=2)) is int
    assert trial.suggest_float("half", 0, 1, step=0.5) in (0, 0.5, 1)
    assert len(trial.study.trials) == trial.number + 1
    trial.set_user_attr("best", trial.study.best_value if trial.number else None)
    return total(shape) * scale
"""
    first, second = drive("budget.trials=2", source=write(code)).trials
    assert first.params["shape"] in ("(1, 2)", "(3, 4)")
    assert first.params["total"] == "sum"
    assert second.user_attrs == {"best": first.score}


def test_the_views_follow_a_trial_whose_parameters_and_score_come_late():
    views, code = [], PRUNING.replace("return", "trial.set_user_attr('a?', 'b')\n    return")

    def sync(trial):
        folder = StudyFolder(Path("out"))
        views[:] = views or [
            OptunaView(folder, folder.manifest()),
            MlflowView(folder, folder.manifest(), run_ids),
        ]
        for view in views:
            view.sync([trial])

    run_ids = {}
    (trial,) = drive("budget.trials=1", source=write(code), watcher=sync).trials
    for view in views:
        view.close()
    release(client := MlflowClient(sqlite_url(Path("out/mlflow.db").resolve())))
    run = client.get_run(run_ids["trial-0000"]).data
    assert run.metrics["value"] == run.metrics["score"] == trial.score
    assert (run.params, run.tags["user_attrs.a_"]) == ({"x": str(trial.params["x"])}, "b")
    (stored,) = optuna.load_study(study_name="raysearch", storage="sqlite:///out/optuna.db").trials
    assert (stored.params, stored.value, stored.user_attrs["a?"]) == (
        trial.params,
        trial.score,
        "b",
    )
    assert stored.intermediate_values[4] == trial.params["x"] + 3


@pytest.mark.usefixtures("without_ray")
def test_check_confirm_train_and_export():
    source = write(LAYERS, "mode: max\nbudget: {trials: 3}")
    found = json.loads(command("check", source, "--json"))
    assert found["params"] == {"layers": 2, "net.width0": 33, "net.width1": 18, "kind": "a"}
    assert found["reports"] == [64 + 33 + 18]
    best = raysearch.tune(source, out="out").best
    verdict = json.loads(command("confirm", "out", "--top=2", "--seeds=2", "--json"))
    assert (verdict["winner"], verdict["rows"][0]["scores"]) == (best.number, [best.score] * 2)
    command("train", "out", "--out", "again")
    assert [(t.params, t.score) for t in raysearch.load("again").trials] == [
        (best.params, best.score)
    ]
    command("export", "out", "--to", "model")
    assert json.loads(Path("model/params.json").read_text()) == best.params


def _draw(t):
    return t.suggest_float("x", 0, 1)


class _Scaled:
    def __call__(self, t, scale=3):
        return scale * _draw(t)


@pytest.mark.parametrize(
    "objective", [lambda t: 3 * _draw(t), _Scaled(), partial(_Scaled().__call__, scale=3)]
)
def test_any_callable_from_python(objective, monkeypatch):
    import cloudpickle

    monkeypatch.setattr(cloudpickle.cloudpickle, "_PICKLE_BY_VALUE_MODULES", {__name__})
    space = load_space({"trainable": objective, "mode": "maximize", "budget": {"trials": 1}})
    (trial,) = drive(source=space).trials
    assert trial.score == 3 * trial.params["x"]


@pytest.mark.parametrize(
    "code",
    [
        "def objective(trial):\n    return trial['x']",
        "def inner(t):\n    return t.suggest_int('x', 0, 1)\n"
        "def objective(config):\n    return inner(optuna.trial.FixedTrial(config))",
        "def objective(config):\n    return config['x']\n"
        "if __name__ == '__main__':\n"
        "    optuna.create_study().optimize(lambda t: objective({'x': t.suggest_int('x', 0, 1)}))",
    ],
)
def test_a_function_that_takes_a_dict_is_no_objective(code):
    assert load_space(write(code, "params: {x: 1}")).kind is not CodeKind.OBJECTIVE


def main(*lines):
    return BOWL + "if __name__ == '__main__':\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("study", "keys", "objectives"),
    [
        ("optuna.create_study()", "", {"value": "min"}),
        ("optuna.create_study(direction='maximize')", "metric: acc", {"acc": "max"}),
        ("optuna.create_study(direction='maximize')", "mode: min", {"value": "min"}),
        (
            "way = optuna.study.StudyDirection.MAXIMIZE; optuna.create_study(direction=way)",
            "",
            {"value": "max"},
        ),
        (
            "optuna.create_study(directions=('minimize', 'maximize')).set_metric_names(['a', 'b'])",
            "",
            {"a": "min", "b": "max"},
        ),
        ("pass", "", None),
        ("optuna.create_study(direction=args.direction)", "", None),
        ("optuna.create_study(**options)", "", None),
        ("way = 'minimize'; way = 'maximize'; optuna.create_study(direction=way)", "", None),
        ("optuna.create_study(); optuna.create_study(direction='maximize')", "", None),
    ],
)
def test_the_direction_comes_from_mode_or_the_file_or_is_asked_for(study, keys, objectives):
    source = write(main(study), keys)
    if objectives:
        assert load_space(source).objectives == objectives
    else:
        with pytest.raises(raysearch.InputError, match="add `mode: min` or `mode: max`"):
            load_space(source)


def test_the_files_count_and_enqueued_trials_are_taken_and_the_rest_is_named():
    code = main(
        "study = optuna.create_study(pruner=optuna.pruners.NopPruner())",
        "study.enqueue_trial({'x': 0.25})",
        "study.optimize(objective, n_trials=7, timeout=60)",
    )
    space = load_space(write(code, ""))
    assert (space.settings.budget.trials, space.first) == (7, [{"x": 0.25}])
    assert "pruner (see search.early_stopping), timeout (see budget.time)" in space.notices[0]
    assert load_space("tune.yml", ["budget.time=9"]).settings.budget.trials is None


OWN_STUDY = """
optuna.delete_study(study_name="old", storage="sqlite:///{home}/old.db")
journal = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("{home}/j.log"))
optuna.load_study(study_name="old", storage=journal)
study = optuna.create_study(direction="maximize", storage=optuna.storages.RDBStorage("sqlite:///{home}/new.db"))
"""
SCALED = "def score(trial, scale):\n    return scale * trial.suggest_float('x', 0, 1)\n"


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("score", "study.optimize(lambda t: score(t, 3), n_trials=999)"),
        ("score", "from functools import partial\nf = partial(score, scale=3)\nstudy.optimize(f)"),
        (
            "objective",
            "def objective(trial): return score(trial, 3)\n"
            "while True:\n    trial = study.ask()\n    study.tell(trial, objective(trial))",
        ),
        (
            "objective",
            "def objective(t): return score(t, args.scale)\n"
            "if __name__ == '__main__':\n"
            "    import argparse\n"
            "    parser = argparse.ArgumentParser()\n"
            "    parser.add_argument('--scale', default=3)\n"
            "    args = parser.parse_args()\n"
            "    try: study.optimize(objective)\n"
            "    finally: print(study.best_value)",
        ),
        (
            "Objective",
            "class Objective:\n"
            "    def __init__(self, scale): self.scale = scale\n"
            "    def __call__(self, t): return score(t, self.scale)\n"
            "def main():\n"
            "    study.optimize(lambda t: 1 / 0)\n"
            "    study.optimize(\n        Objective(3),\n    )\n"
            "if __name__ == '__main__':\n    main()",
        ),
        (
            "objective",
            "def objective(t): return score(t, 3)\n"
            "if __name__ == '__main__':\n    1 / 0\n    study.optimize(objective)",
        ),
    ],
)
def test_the_files_own_study_never_runs_and_its_storage_is_not_touched(name, code, tmp_path):
    Path("old.db").write_text("not even opened")
    code = SCALED + OWN_STUDY.format(home=tmp_path) + code
    code += "" if "__main__" in code else "\nprint(study.best_value)"
    (trial,) = drive("budget.trials=1", source=write(code, "", name)).trials
    assert trial.score == 3 * trial.params["x"]
    assert Path("old.db").read_text() == "not even opened"
    assert not [*tmp_path.rglob("new.db"), *tmp_path.rglob("j.log")]
    assert optuna.Study.optimize.__module__ == "optuna.study.study"
