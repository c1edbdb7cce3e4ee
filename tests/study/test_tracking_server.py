"""Logging to a real MLflow server, and to one that is down or never answers."""

import logging
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pytest
from mlflow import MlflowClient
from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository
from study.records import record

import raysearch
from raysearch._study.views.mlflow_runs import log_model, log_report
from raysearch._study.views.tracker import Tracker
from support import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def server_uri(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("server")
    process = psutil.Popen(
        [
            sys.executable,
            "-m",
            "mlflow",
            "server",
            "--workers=1",
            "--host=127.0.0.1",
            f"--port={port}",
        ],
        cwd=folder,
        env=os.environ
        | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_for(lambda: answers(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


@pytest.fixture
def client(server_uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server_uri)
    return MlflowClient(server_uri)


def sync(folder, manifest, *trials):
    tracker = Tracker(folder, manifest)
    tracker.close(trials, None, "FINISHED")
    return [tracker.run_ids[trial.name] for trial in trials]


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def listing(client, run_id, folder=None):
    found = []
    for item in client.list_artifacts(run_id, folder):
        found += listing(client, run_id, item.path) if item.is_dir else [item.path]
    return sorted(found)


def test_a_server_gets_curves_and_files_but_nothing_private(empty_study, client):
    folder, manifest = empty_study()
    trial = record(0, [4, 3], "paused", lr="x" * 7000)
    files = folder.files(trial).path
    write(files, "checkpoints/step_000002.safetensors", "output.txt", "files/key.json")
    write(files, "record.jsonl", ".work/train.py", "files/.cache", "resume/step_000002.safetensors")
    (files / "files/data").symlink_to(folder.setup)
    write(folder.setup, "source/1/open.py", "source/1/private.py")
    for file in (files / "files/key.json", folder.setup / "source/1/private.py"):
        file.chmod(0o600)
    (run_id,) = sync(folder, manifest, trial)
    assert listing(client, run_id) == ["checkpoints/step_000002.safetensors", "output.txt"]

    folder.files(trial).weights(2).rename(folder.files(trial).weights(4))
    assert sync(folder, manifest, record(0, [4, 3, 2, 1], "complete")) == [run_id]
    assert [m.value for m in client.get_metric_history(run_id, "loss")] == [4, 3, 2, 1]
    tags = client.get_run(run_id).data.tags
    assert listing(client, run_id) == [tags["checkpoint"], "output.txt"]

    write(folder.path, "report.html")
    log_report(folder, folder.path / "report.html")
    setup = listing(client, tags["mlflow.parentRunId"])
    assert setup == ["packages.txt", "report.html", "source/1/open.py", "space.yml"]
    assert not folder.mlflow.exists()

    with pytest.raises(raysearch.StudyError, match=r"only you may read source/1/private\.py"):
        log_model(folder, run_id, folder.setup)

    (set_back,) = sync(folder, manifest, record(0, [4]))
    assert len(client.get_metric_history(set_back, "loss")) == 1
    assert client.get_run(run_id).info.lifecycle_stage == "deleted"


def test_a_broken_artifact_store_costs_no_metric(empty_study, client, monkeypatch, caplog):
    def refuse(*_):
        raise ModuleNotFoundError("No module named 'boto3'")

    folder, manifest = empty_study()
    trial = record(0, [4, 3], "pruned")
    write(folder.files(trial).path, "checkpoints/step_000002.safetensors")
    with monkeypatch.context() as broken:
        broken.setattr(MlflowArtifactsRepository, "log_artifact", refuse)
        (run_id,) = sync(folder, manifest, trial)
    assert client.get_run(run_id).data.metrics["loss"] == 3
    assert caplog.text.count("files could not be sent: No module named 'boto3'") == 1
    sync(folder, manifest, trial)
    assert listing(client, run_id) == ["checkpoints/step_000002.safetensors"]

    monkeypatch.setattr(MlflowArtifactsRepository, "delete_artifacts", refuse)
    folder.files(trial).weights(2).rename(folder.files(trial).weights(3))
    sync(folder, manifest, record(0, [4, 3, 2], "pruned"))
    assert client.get_run(run_id).data.metrics["loss"] == 2
    assert "checkpoints/step_000003.safetensors" in listing(client, run_id)


def test_the_experiment_can_be_chosen_and_deleted(empty_study, client, monkeypatch):
    def experiment_of_a_run():
        (run_id,) = sync(folder, manifest, record(0, [1]))
        return client.get_experiment(client.get_run(run_id).info.experiment_id)

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/gans")
    folder, manifest = empty_study()
    first = experiment_of_a_run()
    assert first.name == "/Users/me/gans"
    client.delete_experiment(first.experiment_id)
    assert experiment_of_a_run().name == f"/Users/me/gans-{manifest.id[:4]}"


@pytest.mark.parametrize("password", ["hunter2", "hunter2%40x", "hunter2@x"])
def test_a_server_that_is_down_does_not_give_its_password_away(
    empty_study, monkeypatch, caplog, password
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{password}@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    folder, manifest = empty_study()
    Tracker(folder, manifest).close([record(0, [1])], None, "FINISHED")
    with pytest.raises(raysearch.StudyError, match=r"127\.0\.0\.1") as raised:
        log_report(folder, folder.space)
    stored = b"".join(file.read_bytes() for file in folder.path.rglob("*") if file.is_file())
    assert "MLflow is behind" in caplog.text
    assert "hunter2" not in f"{caplog.text}{raised.value}{stored}"


def test_a_server_that_never_answers_does_not_hold_up_ctrl_c(empty_study, monkeypatch, caplog):
    monkeypatch.setattr("raysearch._study.views.tracker._HURRY_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{mute.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
        before = set(threading.enumerate())
        tracker = Tracker(*empty_study())
        threads = set(threading.enumerate()) - before
        with mute.accept()[0]:
            tracker.update(trial := record(0, [1]))
            tracker.close([trial], None, "KILLED")
            assert "MLflow is behind" in caplog.text
    for thread in threads:
        thread.join()
