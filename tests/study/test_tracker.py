"""Logging to MLflow when its server is down or slow, and when its database is not as we left it."""

import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

import raysearch
from raysearch._report.page import write_report
from raysearch._study.folder import StudyFolder
from raysearch._study.mlflow_runs import log_report
from raysearch._study.storage import Record
from raysearch._study.tracker import Tracker
from raysearch._ui import _ONLY_THE_UI, _answers
from support import TOY, drive, wait_for


@contextmanager
def server(port):
    Path("server").mkdir()
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--workers=1",
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    process = psutil.Popen(
        command, cwd="server", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        wait_for(lambda: _answers(port))
        yield
    finally:
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def bring_level(status="FINISHED"):
    folder = StudyFolder(Path("out"))
    manifest = folder.manifest()
    record = Record(folder.record, manifest.objective, manifest.steps)
    record.close()
    tracker = Tracker(folder, manifest)
    tracker.close(record.trials.values(), None, status)
    return tracker.run_ids


def test_a_server_is_brought_level_and_kept_so(toy, monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    uri = f"http://127.0.0.1:{port}"
    settings = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    for name, value in (settings | _ONLY_THE_UI).items():
        monkeypatch.setenv(name, value)
    long_label = f"params.label={'x' * 7000}"
    drive("budget.trials=4", long_label)
    assert bring_level() == {}
    assert "MLflow is behind" in caplog.text

    with server(port):
        bring_level()
        study = drive("budget.trials=12", long_label)
        run_ids, client = bring_level(), MlflowClient(uri)
        assert study.tracking_uri == uri
        assert len(client.search_runs(["1"])) == 13
        for trial in study.trials:
            run_id = run_ids[f"trial-{trial.number:04d}"]
            assert len(client.get_metric_history(run_id, "loss")) == trial.steps // 2
            there = [artifact.path for artifact in client.list_artifacts(run_id, "checkpoints")]
            assert there == sorted(
                f"checkpoints/{p.name}" for p in trial.checkpoint.parent.iterdir()
            )
            copy = client.download_artifacts(run_id, f"checkpoints/{trial.checkpoint.name}")
            assert (raysearch.load_checkpoint(copy)["w"] - 1).square().item() == trial.score
        log_report(StudyFolder(study.path), write_report(study.path))
        parent = client.get_run(run_id).data.tags["mlflow.parentRunId"]
        assert "report.html" in [artifact.path for artifact in client.list_artifacts(parent)]
    assert not Path("out/mlflow.db").exists()


def test_a_server_that_never_answers_holds_up_neither_training_nor_ctrl_c(toy, monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{mute.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
        drive("steps=4", reports=1)
        folder = StudyFolder(Path("out"))
        tracker = Tracker(folder, folder.manifest())
        with mute.accept()[0]:
            study = drive("steps=4", "budget.trials=2", watcher=tracker.update)
            tracker.close(study._records, None, "KILLED")
            assert study.best and tracker._thread.is_alive()
    tracker._thread.join()
    assert "MLflow is behind" in caplog.text


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """A trial that is under way, with three reports in the study's own MLflow database."""
    folder = Path(shutil.copytree(TOY, tmp_path_factory.mktemp("logged") / "project"))
    with chdir(folder):
        drive("budget.trials=1", reports=3)
        bring_level("FAILED")
    return folder / "out"


def losses_in_mlflow():
    run_id = bring_level()["trial-0000"]
    client = MlflowClient(raysearch.load("out").tracking_uri)
    assert len(client.search_runs(["1"])) == 2
    return sorted(metric.step for metric in client.get_metric_history(run_id, "loss"))


def test_a_trial_that_was_set_back_is_logged_once(toy, logged):
    shutil.copytree(logged, "out")
    Path("out/trials/trial-0000/resume/step_000006.safetensors").unlink()
    drive("budget.trials=1")
    assert losses_in_mlflow() == list(range(2, 19, 2))


def test_a_damaged_database_is_built_anew_and_kept(toy, logged, caplog):
    shutil.copytree(logged, "out")
    Path("out/mlflow.db").write_bytes(damaged := Path("out/mlflow.db").read_bytes()[:9000])
    assert losses_in_mlflow() == [2, 4, 6]
    assert Path("out/mlflow.damaged.db").read_bytes() == damaged
    assert "built anew" in caplog.text


def test_a_database_that_a_kill_left_half_made_is_begun_again(toy, logged):
    shutil.copytree(logged, "out")
    with closing(sqlite3.connect("out/mlflow.db")) as database:
        database.executescript("DELETE FROM runs; DELETE FROM alembic_version;")
    assert losses_in_mlflow() == [2, 4, 6]


def test_a_database_of_an_older_mlflow_is_upgraded(toy, logged):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    shutil.copytree(logged, "out")
    before = bring_level("FAILED")
    shutil.move("out", "older")
    command.downgrade(_get_alembic_config(f"sqlite:///{toy}/older/mlflow.db"), "-1")
    (toy / "new").mkdir()
    shutil.move("older", "new/out")
    with chdir("new"):
        assert bring_level() == before != {}
