"""Optuna's sampler objects as `search.sampler`, and other tools' runs as `search.learn_from`."""

import math
from pathlib import Path

import optuna
import pytest
from optuna.samplers import BruteForceSampler, GridSampler, PartialFixedSampler, TPESampler
from optuna.storages.journal import JournalFileBackend

import raysearch
from raysearch._space.loading import load_space
from raysearch._study.earlier.warm_start import read_earlier
from raysearch._study.folder import StudyFolder
from support import drive, play

PARAMS = {"x": {"uniform": [0, 1]}, "net": {"kind": {"choice": ["a", "b", 3]}}}
CODE = """
import optuna
def train(config):
    return config["x"]
def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    return x + (trial.suggest_float("y", x, 2) if x > 0.5 else 0)
def few(trial):
    n = trial.suggest_int("n", 1, 2)
    return sum(trial.suggest_categorical(f"c{i}", [0, 10]) for i in range(n))
if __name__ == "__main__":
    sampler = optuna.samplers.TPESampler(seed=1, n_startup_trials=3)
    optuna.create_study(sampler=sampler).optimize(objective)
"""


def space(name="train", trials=12, **search):
    Path("tune.py").write_text(CODE)
    keys = {"params": PARAMS} if name == "train" else {}
    keys |= {"mode": "max", "metric": "acc", "budget": {"trials": trials}, "search": search}
    return load_space({"trainable": f"tune.py:{name}", **keys})


def bowl(trial):
    return trial.suggest_float("x", 0, 1) + (
        trial.suggest_categorical("net.kind", ["a", "b", 3]) == 3
    )


def score(run, step):
    return run.params["x"] + (run.params["net"]["kind"] == 3)


def test_a_sampler_object_proposes_what_it_would_in_optuna():
    study = optuna.create_study(
        direction="maximize", sampler=TPESampler(seed=1, n_startup_trials=3)
    )
    study.optimize(bowl, n_trials=12)
    _, trials, _ = play(space(sampler=TPESampler(seed=1, n_startup_trials=3)), score)
    assert [t.params["x"] for t in trials] == [t.params["x"] for t in study.trials]


def test_so_it_does_for_an_objective_and_across_a_resume():
    names = {"__name__": "tune"}
    exec(CODE, names)
    study = optuna.create_study(
        direction="maximize", sampler=TPESampler(seed=1, n_startup_trials=3)
    )
    study.optimize(names["objective"], n_trials=7)
    drive(source=space("objective", 4, sampler="tune.py:sampler"))
    ours = drive(source=space("objective", 7, sampler="tune.py:sampler"))
    assert [t.params for t in ours.trials] == [t.params for t in study.trials]


class Listening(optuna.samplers.RandomSampler):
    def after_trial(self, study, trial, state, values):
        assert values == [trial.params["x"] + (trial.params["net.kind"] == 3)]
        if study.best_value > 1.5:
            study.stop()


def test_a_sampler_hears_the_real_scores_and_may_end_the_search():
    scheduler, trials, _ = play(space(trials=99, sampler=Listening(seed=0)), score)
    assert [trial.score > 1.5 for trial in trials] == [False] * (len(trials) - 1) + [True]
    assert scheduler.ending == "the sampler has nothing more to propose"


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_grids_and_fixed_values_are_kept_to():
    grid = GridSampler({"x": [0.1, 0.2], "net.kind": ["a", 3]})
    _, trials, _ = play(space(sampler=grid, try_first=[{"x": 0.9}]), score)
    assert sorted(trial.score for trial in trials) == [0.1, 0.2, 0.9, 1.1, 1.2]
    fixed = PartialFixedSampler({"x": 0.25}, optuna.samplers.RandomSampler(0))
    assert {trial.params["x"] for trial in play(space(sampler=fixed), score)[1]} == {0.25}
    with pytest.raises(raysearch.StudyError, match=r"GridSampler raised .* net.kind"):
        play(space(sampler=GridSampler({"x": [0.1]})), score)
    with pytest.raises(raysearch.StudyError, match="BruteForceSampler raised"):
        play(space(sampler=BruteForceSampler()), score)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_grid_covers_an_objectives_branches():
    study = drive(source=space("few", sampler="grid"))
    assert sorted(trial.score for trial in study.trials) == [0, 0, 10, 10, 10, 20]


def earlier(source, name="train"):
    return read_earlier(space(name, learn_from=source), StudyFolder(Path("out")))


def old_study(storage, name="old"):
    study = optuna.create_study(direction="maximize", storage=storage, study_name=name)
    for x, kind, state in [
        (0.25, "a", "COMPLETE"),
        (0.5, 3, "COMPLETE"),
        (1, "b", "PRUNED"),
        (0, "b", "FAIL"),
    ]:
        study.enqueue_trial({"x": x, "net.kind": kind})
        value = bowl(trial := study.ask())
        study.tell(trial, value if state == "COMPLETE" else None, optuna.trial.TrialState[state])
    return study


EXPECTED = [(0.5, 3, -1.5), (0.25, "a", -0.25), (1, "b", -0.25)]


def summary(trials):
    return [(t.params["x"], t.params["net"]["kind"], *t.losses.values()) for t in trials]


def test_an_optuna_storage_is_read_and_left_as_it_was():
    study = old_study("sqlite:///old.db")
    journal = old_study(optuna.storages.JournalStorage(JournalFileBackend("old#1.log")))
    study.trials_dataframe().to_csv("old.csv")
    content = Path("old.db").read_bytes()
    for source in ("old.db", "sqlite:///old.db#old", study, "old#1.log", journal, Path("old.csv")):
        assert summary(earlier(source)) == EXPECTED
    assert Path("old.db").read_bytes() == content
    old_study("sqlite:///old.db", "other")
    for source, message in [
        ("old.db", "holds the studies old, other. Add one to it, as #old"),
        ("old.db#othr", "Did you mean 'other'"),
        ("sqlite:///typo.db", "is not a study"),
        ("postgresql://me:secret@127.0.0.1/db", "holds a password"),
        (old_study(None), "Write it to a file"),
    ]:
        with pytest.raises(raysearch.InputError, match=message) as refusal:
            earlier(source)
        assert "secret" not in str(refusal.value)
    assert not Path("typo.db").exists()
    with pytest.raises(raysearch.InputError, match="maximised its value"):
        keys = {"params": PARAMS, "search": {"learn_from": "old.db#old"}}
        read_earlier(load_space({"trainable": "tune.py:train", **keys}), StudyFolder(Path("out")))


@pytest.mark.parametrize(
    "text",
    [
        '"Name","State","x","net.kind","acc"\n"r","finished","0.25","a","0.25"\n'
        '"s","crashed","0.7","a","9"\n"t","finished","0.5","3","1.5"\n',
        "\ufeffMy runs\r\n\r\nX ; Net.Kind ; Acc\r\n0,25;a;25%\r\n;;\r\n5E-1;3,0;1,5\r\n",
        "trial_id\tacc\tx\tconfig/x\tconfig/net.kind\n1\t0.25\t9\t0.25\ta\n2\t1.5\t9\t0.5\t3\n",
        "config/x,config/net/kind,acc\n0.25,a,0.25\n0.5,3,1.5\n0.7,b,\n",
    ],
)
def test_a_table_as_tools_and_spreadsheets_write_it(text):
    Path("runs.csv").write_bytes(text.encode())
    assert summary(earlier("runs.csv")) == EXPECTED[:2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,loss\n0.5,1", "no CSV file with a column 'acc'. Its first row has: 'x, loss'"),
        ('x,acc\n0.5,1\n"1,234",2', "has '1,234' for x in line 3"),
        ("x,acc\n0,5,1", "has 3 cells in line 2"),
        ("x,acc,acc\n0.5,1,2", "two columns 'acc'"),
        ("y,acc\n0.5,1", "sets none of the parameters"),
        ("x,acc\n0.5,nan", "no finished run with a score"),
    ],
)
def test_a_table_that_cannot_be_used(text, message):
    Path("runs.csv").write_text(text)
    with pytest.raises(raysearch.InputError, match=message):
        earlier("runs.csv")


def test_an_objective_repeats_the_earlier_winner_and_searches_near_it():
    rows = [f"{i / 40},{2 - i / 40},gone,{-abs(i / 40 - 0.2)}" for i in range(41)]
    Path("runs.csv").write_text("\n".join(["x,y,old,acc", *rows]))
    first, second = drive(source=space("objective", 2, learn_from="runs.csv")).trials
    assert first.params == {"x": 0.2}
    assert math.isclose(second.params["x"], 0.2, abs_tol=0.1)


def test_rows_with_a_score_and_an_unknown_state_are_named(caplog):
    Path("runs.csv").write_text("x,acc,state\n0.5,1,COMPLETE\n0.2,2,Done\n0.3,,FAIL\n")
    given = space("train", learn_from="runs.csv")
    assert len(read_earlier(given, StudyFolder(Path("out")), notify=True)) == 1
    assert "their state is not finished: 1 'done'." in caplog.text
