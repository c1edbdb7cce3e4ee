"""`optuna.db` follows the record, whatever happens to the trials or to the file."""

import math
import sqlite3
import struct
from contextlib import closing

import optuna
import pytest
from study.records import record, zero_places

from raysearch._study.requests import pending
from raysearch._study.views.optuna_view import OptunaView, in_memory
from raysearch._study.views.sqlite import sqlite_url

TRIALS = [
    record(0, [4, 3, 2, 1.2345], "complete", lr=0.5),
    record(1, [5, math.nan], "diverged"),
    record(2, [6], "pruned"),
    record(3, [7, 6.5]),
]
SHOWN = [
    ("COMPLETE", 1.2345, 0.5, 4),
    ("FAIL", None, 0.01, 2),
    ("PRUNED", 6, 0.01, 1),
    ("RUNNING", None, 0.01, 2),
]


def load(folder):
    return optuna.load_study(study_name="raysearch", storage=sqlite_url(folder.path / "optuna.db"))


def shown(study):
    return [
        (t.state.name, t.value, t.params.get("lr"), len(t.intermediate_values))
        for t in study.get_trials()
    ]


def sync(folder, manifest, *batches):
    with closing(OptunaView(folder, manifest)) as view:
        for trials in batches:
            view.sync(trials)


def test_the_copy_in_memory_is_made_in_silence(empty_study, capfd):
    study = in_memory(*empty_study(), [*TRIALS, record(0, [1], "complete", confirms=0)])
    assert shown(study) == SHOWN
    assert study.best_params == {"lr": 0.5, "optimizer": "sgd"}  # though it is outside the range
    assert study.trials[2].distributions["lr"].log
    assert capfd.readouterr() == ("", "")


def test_trials_are_extended_promoted_and_set_back(empty_study):
    folder, manifest = empty_study()
    with closing(OptunaView(folder, manifest)) as view:
        view.sync(TRIALS)
        view.sync([record(3, [7, 6.5, 6, 5], "complete"), record(4, [9, 8, 7])])
        assert shown(load(folder))[3:] == [("COMPLETE", 5, 0.01, 4), ("RUNNING", None, 0.01, 3)]
        view.sync([record(2, [6, 0.5])])
        assert shown(load(folder))[2] == ("RUNNING", None, 0.01, 2)
        view.sync([record(4, [9]), record(6, [])])
    assert shown(load(folder))[4:] == [
        ("RUNNING", None, 0.01, 1),
        ("FAIL", None, None, 0),
        ("RUNNING", None, 0.01, 0),
    ]


def test_a_file_that_is_in_sync_is_not_written(empty_study):
    folder, manifest = empty_study()
    sync(folder, manifest, TRIALS)
    before = (folder.path / "optuna.db").read_bytes()
    sync(folder, manifest, TRIALS)
    assert (folder.path / "optuna.db").read_bytes() == before


def test_an_enqueued_trial_becomes_a_request(empty_study):
    folder, manifest = empty_study()
    sync(folder, manifest, TRIALS[:2])
    load(folder).enqueue_trial({"lr": 0.02})
    sync(folder, manifest, TRIALS[:2], TRIALS[2:])
    assert shown(load(folder)) == SHOWN
    assert [(each.kind, each.value) for each in pending(folder)] == [("add", {"lr": 0.02})]


def test_edits_and_damage_are_undone(empty_study):
    folder, manifest = empty_study()
    path = folder.path / "optuna.db"
    sync(folder, manifest, TRIALS)
    sound = path.read_bytes()

    def execute(statement):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)

    marks = [struct.pack(">d", 1.2345), b"COMPLETE", b'"optimizer"', b"SQLite format"]
    harms = [
        path.unlink,
        lambda: path.write_bytes(sound[:9000]),
        lambda: load(folder).optimize(lambda trial: -1, n_trials=1),
        lambda: optuna.delete_study(study_name="raysearch", storage=sqlite_url(path)),
        lambda: execute("UPDATE trial_values SET value = 0"),
        lambda: execute("DROP TABLE trial_params"),
        lambda: execute("UPDATE alembic_version SET version_num = 'v0.9.0.a'"),
        *(lambda seed=seed: zero_places(path, seed, marks) for seed in range(7)),
    ]
    for harm in harms:
        path.write_bytes(sound)
        harm()
        sync(folder, manifest, TRIALS)
        assert shown(load(folder)) == SHOWN


def test_a_locked_file_is_not_taken_for_a_damaged_one(empty_study, monkeypatch):
    folder, manifest = empty_study()
    sync(folder, manifest, TRIALS)
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **_: connect(path, timeout=0))
    with closing(connect(folder.path / "optuna.db")) as database:
        database.execute("BEGIN EXCLUSIVE")
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            sync(folder, manifest, TRIALS)
