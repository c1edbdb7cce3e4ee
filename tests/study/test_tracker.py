"""Logging to the study's own MLflow database, also when that is not as we left it."""

import math
import shutil
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from mlflow import MlflowClient, set_tracking_uri
from study.records import record, zero_places

from raysearch._space.recipe import Stage
from raysearch._study.views.mlflow_runs import release
from raysearch._study.views.mlflow_view import MlflowView
from raysearch._study.views.sqlite import sqlite_url
from raysearch._study.views.tracker import Tracker
from support import wait_for

TRIALS = [
    record(0, [4, 3, math.inf, 1.2345], "complete", run_id="a" * 32),
    record(1, [5, math.nan], "diverged", error="the loss is NaN", run_id="b" * 32),
]


def sync(folder, manifest, *batches):
    run_ids = {}
    with closing(MlflowView(folder, manifest, run_ids)) as view:
        for trials in batches:
            view.sync(trials)
        view.end(None, "FINISHED")
    return run_ids


def client_of(folder):
    release(client := MlflowClient(sqlite_url(folder.mlflow)))
    return client


def curve(client, run_id, name="loss"):
    return sorted((m.step, str(m.value)) for m in client.get_metric_history(run_id, name))


def shown(folder):
    client = client_of(folder)
    return {
        run.info.run_id: (
            run.info.run_name,
            run.info.status,
            run.info.artifact_uri.removeprefix(folder.path.as_uri()),
            run.data.params,
            str(run.data.metrics["loss"]),
            [run.data.tags.get(tag) for tag in ("state", "error", "seed")],
            curve(client, run.info.run_id),
        )
        for run in client.search_runs(["1"])
        if "mlflow.parentRunId" in run.data.tags
    }


def execute(folder, statement):
    with closing(sqlite3.connect(folder.mlflow)) as database, database:
        database.execute(statement)


def test_importing_the_tracker_imports_no_view():
    code = "import sys, raysearch._study.views.tracker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"mlflow", "sqlalchemy", "optuna.storages._rdb.models"} & set(modules)


def test_losses_edits_and_damage_are_undone_and_runs_keep_their_ids(empty_study):
    folder, manifest = empty_study("é 50% [x]?#'")
    sync(folder, manifest, TRIALS)
    right, sound = shown(folder), folder.mlflow.read_bytes()
    assert right["a" * 32][:5] == (
        *("trial-0000", "FINISHED", "/trials/trial-0000"),
        *({"lr": "0.01", "optimizer": "sgd"}, "1.2345"),
    )
    marks = [struct.pack(">d", 1.2345), b"the loss is NaN", b"sgd", b"trials/trial-0001"]
    harms = [
        folder.mlflow.unlink,
        lambda: folder.mlflow.write_bytes(b""),
        lambda: client_of(folder).delete_run("a" * 32),
        lambda: client_of(folder).delete_experiment("1"),
        lambda: client_of(folder).rename_experiment("1", "mine"),
        lambda: client_of(folder).delete_tag("b" * 32, "error"),
        lambda: client_of(folder).log_metric("a" * 32, "loss", 0.0, step=9),
        lambda: execute(folder, "DELETE FROM metrics WHERE step = 2"),
        lambda: execute(folder, "UPDATE latest_metrics SET value = 0"),
        lambda: execute(folder, "DELETE FROM runs"),
        lambda: execute(folder, "DELETE FROM alembic_version"),
        *(lambda seed=seed: zero_places(folder.mlflow, seed, marks) for seed in range(6)),
    ]
    for number, harm in enumerate(harms):
        folder.mlflow.write_bytes(sound)
        harm()
        sync(folder, manifest, TRIALS)
        assert shown(folder) == right, number


def test_a_damaged_database_is_kept_and_a_sound_one_keeps_its_notes(empty_study, caplog):
    folder, manifest = empty_study()
    sync(folder, manifest, TRIALS)
    client_of(folder).set_tag("a" * 32, "mlflow.note.content", "my note")
    sync(folder, manifest, TRIALS)
    assert client_of(folder).get_run("a" * 32).data.tags["mlflow.note.content"] == "my note"
    folder.mlflow.write_bytes(damaged := folder.mlflow.read_bytes()[:9000])
    sync(folder, manifest, TRIALS)
    assert (folder.path / "mlflow.damaged.db").read_bytes() == damaged
    assert "is rebuilt" in caplog.text


def test_sql_that_this_sqlite_refuses_is_not_taken_for_damage(empty_study, caplog, monkeypatch):
    folder, manifest = empty_study()
    sync(folder, manifest, TRIALS)
    sound = folder.mlflow.read_bytes()
    monkeypatch.setattr("raysearch._study.views.mlflow_store._POINT_RUNS", "SQL OF A LATER VERSION")
    with pytest.raises(sqlite3.OperationalError, match="syntax error"):
        sync(folder, manifest, TRIALS)
    assert [path.read_bytes() for path in folder.path.glob("mlflow.*")] == [sound]
    assert "damaged" not in caplog.text


def test_a_database_that_is_deleted_during_a_study_comes_back(empty_study):
    folder, manifest = empty_study()
    tracker = Tracker(folder, manifest, TRIALS)
    wait_for(lambda: len(tracker.run_ids) == 2 and len(shown(folder)) == 2)
    folder.mlflow.unlink()
    tracker.close(TRIALS, TRIALS[0], "FINISHED")
    assert len(shown(folder)) == 2


def test_collecting_a_deleted_run_leaves_the_trial_alone(empty_study):
    from mlflow.cli import gc

    folder, manifest = empty_study()
    (output := folder.files(TRIALS[0]).path / "output.txt").parent.mkdir(parents=True)
    output.write_text("kept")
    sync(folder, manifest, TRIALS)
    right, uri = shown(folder), sqlite_url(folder.mlflow)
    client_of(folder).delete_run("a" * 32)
    try:
        gc.main(["--backend-store-uri", uri, "--tracking-uri", uri], standalone_mode=False)
    finally:
        set_tracking_uri(None)
    assert len(client_of(folder).search_runs(["1"], run_view_type=3)) == 2
    assert output.read_text() == "kept"
    sync(folder, manifest, TRIALS)
    assert shown(folder) == right


@pytest.mark.parametrize("in_one_run", [True, False])
def test_a_trial_that_was_set_back_is_logged_once(empty_study, in_one_run):
    folder, manifest = empty_study()
    first, again = record(0, [4, 3, 2]), record(0, [4, 2.5, 1.5])
    again = replace(
        again, reports=(again.reports[0], *(replace(r, time=2e9) for r in again.reports[1:]))
    )
    if not in_one_run:
        sync(folder, manifest, [first])
    run_id = sync(folder, manifest, *([[first]] if in_one_run else []), [again])["trial-0000"]
    assert curve(client_of(folder), run_id) == [(1, "4.0"), (2, "2.5"), (3, "1.5")]
    assert len(shown(folder)) == 1


def test_names_that_mlflow_would_merge_stay_apart(empty_study):
    folder, manifest = empty_study()
    metrics = {"loss": 1.0, "acc@1": 2.0, "acc#1": 3.0, "acc_1": 4.0, "score": 5.0}
    run_id = sync(folder, manifest, [record(0, [metrics])])["trial-0000"]
    sync(folder, manifest, [record(0, [metrics, metrics])])
    logged = client_of(folder).get_run(run_id).data.metrics
    assert logged == {"loss": 1, "acc_1": 4, "acc_1_2": 3, "acc_1_3": 2, "score": 5, "score_2": 1}
    assert curve(client_of(folder), run_id, "acc_1_3") == [(1, "2.0"), (2, "2.0")]


def test_the_warnings_of_every_report_are_a_tag(empty_study):
    folder, manifest = empty_study()
    trial = record(0, [3, 2, 1])
    reports = (replace(trial.reports[0], warnings=["mode collapse"]), *trial.reports[1:])
    sync(folder, manifest, [replace(trial, reports=reports[:2])])
    run_id = sync(folder, manifest, [replace(trial, reports=reports)])["trial-0000"]
    assert client_of(folder).get_run(run_id).data.tags["warnings"] == "mode collapse"


def test_what_is_known_only_at_the_end_is_logged_too(empty_study):
    folder, manifest = empty_study()
    ended = record(0, [{"loss": 1, "latency": 7}, 2], "complete", cut_short=True, competes=False)
    run_id = sync(folder, manifest, [record(0, [1, 2])], [ended])["trial-0000"]
    data = client_of(folder).get_run(run_id).data
    assert data.metrics == {"loss": 2, "latency": 7, "score": 1}
    assert (data.tags["cut_short"], data.tags["competes"]) == ("true", "false")


def test_one_more_report_does_not_walk_the_earlier_ones(empty_study):
    class Unwalkable(tuple):
        def __iter__(self):
            raise AssertionError("all reports were read")

        __reversed__ = __iter__

    folder, manifest = empty_study()
    longer = record(0, [3, 1, 2])
    later = replace(longer, reports=Unwalkable(longer.reports))
    later.cache[manifest.objective] = longer.reports[1]  # as the driver keeps it up to date
    run_id = sync(folder, manifest, [record(0, [3, 1])], [later])["trial-0000"]
    assert curve(client_of(folder), run_id, "score") == [(2, "1.0"), (3, "1.0")]


def test_a_moved_database_of_an_older_mlflow_is_upgraded(empty_study):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    folder, manifest = empty_study()
    sync(folder, manifest, TRIALS)
    right = shown(folder)
    command.downgrade(_get_alembic_config(sqlite_url(folder.mlflow)), "-1")
    shutil.move("out", "moved")
    folder, manifest = empty_study("moved")
    sync(folder, manifest, TRIALS)
    assert shown(folder) == right
    assert not (folder.path / "mlflow.damaged.db").exists()


def test_a_fork_has_its_parent_its_whole_curve_and_its_values_over_time(empty_study):
    folder, manifest = empty_study("forks")
    parent = record(0, [4, 3], "pruned")
    recipe = Stage(0, parent.params), Stage(2, parent.params | {"lr": 0.5})
    fork = record(1, [4, 3, 2, 1], "complete", 0.5, parent=0, forked_at=2, recipe=recipe)
    for _ in range(2):
        ids = sync(folder, manifest, [parent, fork])
    client = client_of(folder)
    tags = client.get_run(ids[fork.name]).data.tags
    assert (tags["parent"], tags["forked_at"]) == ("trial-0000", "2")
    assert [step for step, _ in curve(client, ids[fork.name])] == [1, 2, 3, 4]
    rates = curve(client, ids[fork.name], "params/lr")
    assert rates == [(1, "0.01"), (2, "0.01"), (3, "0.5"), (4, "0.5")]
    tree = client.get_run(tags["mlflow.parentRunId"]).data.tags["mlflow.note.content"]
    assert f"\n  - [trial-0001](#/experiments/1/runs/{ids[fork.name]}), steps 2 to 4" in tree
