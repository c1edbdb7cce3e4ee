"""Whole studies with constraints or several objectives: a class, a function and programs."""

from contextlib import closing
from pathlib import Path

import optuna
import pytest
from mlflow import MlflowClient

from raysearch._base.errors import InputError, StudyError
from raysearch._export.saved import pick_trial
from raysearch._space.loading import load_space
from raysearch._study.folder import StudyFolder
from raysearch._study.results.study import read_study
from raysearch._study.views.mlflow_runs import release
from raysearch._study.views.mlflow_view import MlflowView
from raysearch._study.views.optuna_view import OptunaView
from raysearch._study.views.sqlite import sqlite_url
from support import cli, drive

pytestmark = pytest.mark.usefixtures("toy")

GRID = """
steps: 2
search: {sampler: grid, early_stopping: false}
params: {size: {choice: [1, 2, 3, 4], default: 4}}
"""
BOTH = "metric={accuracy: max, latency: min}"
# Size 3 is slower than size 2, and no more accurate.
FUNCTION = """
import raysearch

def train(params):
    size = params["size"]
    for epoch in (1, 2):
        accuracy = [0, 10, 30, 29, 40][size] + epoch
        raysearch.report({"accuracy": accuracy, "latency": size})
"""
CLASS = """
import raysearch

class Model(raysearch.Trainable):
    class Params(raysearch.Params):
        size: int = 4

    metric, mode = "accuracy", "max"

    def setup(self, params):
        self.size = params.size

    def reset(self, params, seed):
        self.done = 0

    def step(self, step):
        self.done += 1
        return {}

    def evaluate(self):
        return {"accuracy": [0, 10, 30, 29, 40][self.size] + self.done, "latency": self.size}

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]
"""
_ACCURACY = "base=$(echo 10 30 29 40 | cut -d' ' -f$1)\n"
_EPOCHS = 'for e in 1 2; do echo "epoch $e accuracy: $((base + e))"; %s done\n'
PROGRAMS = {
    "on another line": _ACCURACY + _EPOCHS % 'echo "latency: $1";',
    "after the last report": _ACCURACY + _EPOCHS % "" + 'echo "latency: $1"',
    "before the first report": _ACCURACY + 'echo "latency: $1"\n' + _EPOCHS % "",
}


def space_for(kind):
    if kind in PROGRAMS:
        Path("train.sh").write_text(PROGRAMS[kind])
        code = 'command: [sh, train.sh, "${params.size}"]'
    else:
        Path("own.py").write_text(CLASS if kind == "class" else FUNCTION)
        code = f"trainable: own.py:{'Model' if kind == 'class' else 'train'}"
    Path("space.yml").write_text(f"{code}\nmetric: accuracy\nmode: max{GRID}")
    return "space.yml"


def sizes(trials):
    return [trial.params["size"] for trial in trials]


@pytest.mark.parametrize("kind", ["class", "function", *PROGRAMS])
def test_the_front_holds_the_trials_that_none_dominates(kind):
    drive(BOTH, source=space_for(kind))
    study = read_study("out")
    assert sizes(study.front) == [4, 2, 1]
    assert [trial.metrics["latency"] for trial in study.front] == [4, 2, 1]
    assert study.best is study.front[0]
    assert study.to_dict()["front"] == [trial.number for trial in study.front]


def test_keep_trials_spares_the_front():
    study = drive(BOTH, "checkpoints.keep_trials=1", source=space_for("class"))
    assert sorted(sizes(trial for trial in study.trials if trial.checkpoint)) == [1, 2, 4]


def test_constraints_and_objectives_may_be_edited_in_a_study_that_exists():
    source = space_for("function")
    first = drive(source=source)
    assert sizes([first.best]) == sizes(first.front) == [4]
    assert {"seconds_per_step", "peak_memory_mb"} < first.best.metrics.keys()

    limited = drive("constraints.latency.max=3", source=source)
    assert sizes([limited.best]) == [2]
    assert limited.baseline.violations == ["latency is 4, above the limit of 3"]
    assert sizes(drive("constraints.latency.max=3", BOTH, source=source).front) == [2, 1]

    none = drive("constraints.latency.max=0.5", source=source)
    assert (none.best, none.front, sizes([none.nearest])) == (None, [], [1])
    with pytest.raises(
        InputError, match=r"nearest is trial .*latency is 1, above the limit of 0.5"
    ):
        pick_trial(read_study("out"), None)
    assert none.records == first.records


def test_tune_ends_with_status_1_and_names_the_nearest_if_no_trial_is_feasible():
    drive(source=(source := space_for("function")))
    done = cli("tune", source, "--out", "out", "constraints.latency.max=0.5")
    assert done.returncode == 1
    assert "No complete trial meets the constraints. The nearest" in " ".join(done.stderr.split())
    assert Path("out/report.html").exists()


def test_only_feasible_trials_are_confirmed_and_a_new_limit_has_new_finalists():
    source = space_for("class")
    study = drive("search.confirm=2", "constraints.latency.max=2", source=source)
    assert set(sizes(study.confirmations)) == {4, 2, 1}
    assert (sizes([study.best]), study.verdict.gain) == ([2], -10)
    study = drive("search.confirm=2", "constraints.latency.min=3", source=source)
    assert (sizes([study.best]), set(sizes(study.confirmations))) == ([4], {4, 3, 2, 1})
    assert study.verdict is not None


@pytest.mark.parametrize("key", ["constraints.latnecy.max=1", BOTH.replace("latency", "latnecy")])
def test_a_metric_that_is_never_reported_stops_the_study_at_its_first_complete_trial(key):
    with pytest.raises(StudyError, match=r"names 'latnecy'.*Did you mean 'latency'"):
        drive(key, source=space_for("function"))
    assert len(read_study("out").trials) == 1


def test_a_measured_metric_may_be_the_objective():
    keys = ("metric=seconds_per_step", "mode=min", "constraints.accuracy.min=32")
    study = drive(*keys, source=space_for("function"))
    assert sorted(sizes(trial for trial in study.trials if trial.feasible)) == [2, 4]
    assert study.best.score == min(
        t.metrics["seconds_per_step"] for t in study.trials if t.feasible
    )


def test_optuna_and_mlflow_show_the_front_and_follow_an_edit():
    source, folder = space_for("function"), StudyFolder(Path("out"))
    for keys, expected in (([BOTH], [1, 2, 4]), ([BOTH, "constraints.latency.max=3"], [1, 2])):
        study = drive(*keys, source=source)
        for view in (OptunaView(folder, study.manifest), MlflowView(folder, study.manifest, {})):
            with closing(view):
                view.sync(study.records)
                view.end(study.records[study.best.number], "FINISHED")
        stored = optuna.load_study(study_name="raysearch", storage=sqlite_url(folder.optuna))
        assert stored.metric_names == ["accuracy", "latency"]
        assert sorted(sizes(study.trials[t.number] for t in stored.best_trials)) == expected
        release(client := MlflowClient(sqlite_url(folder.mlflow)))
        runs = client.search_runs(["1"], "tags.front = 'true'")
        assert sorted(int(run.data.params["size"]) for run in runs) == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([BOTH, "search.sampler=cmaes"], "cmaes follows one objective"),
        ([BOTH, "search.sampler=tpe", "search.learn_from=a"], "first objective alone"),
        ([BOTH, "mode=min"], "says accuracy: max"),
        (["metric=[accuracy, latency]"], "Write several objectives as"),
        (["metric={accuracy: high}"], "accuracy.*should be min or max"),
        (["metric.latency=min"], "would replace the metric"),
        (["constraints.latency=1"], "latency.*say which limit"),
        (["constraints.latency.below=1"], "no limit 'below'"),
        (["constraints.latency={}"], "give a limit"),
        (["constraints.latency={min: 2, max: 1}"], "Swap them"),
        (["constraints.latency.max=fast"], "latency.max.*number"),
        (["constraints=latency<1"], "should be a block"),
    ],
)
def test_what_cannot_be_served_is_refused_with_the_reason(keys, message):
    with pytest.raises(InputError, match=message):
        load_space(space_for("function"), ["params.size={randint: [1, 4]}", *keys])


def test_a_stored_space_keeps_its_objectives_and_constraints():
    keys = ["metric={accuracy: Maximize, latency: min}", "constraints={a: {max: 1e-3}, b: null}"]
    space = load_space(space_for("function"), keys)
    Path("again.yml").write_text(space.to_yaml())
    again = load_space("again.yml")
    assert again.objectives == {"accuracy": "max", "latency": "min"}
    assert [*map(str, again.constraints)] == ["a <= 0.001"]
