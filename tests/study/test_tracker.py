"""Logging to a real MLflow server, which is down for the study's first run."""

import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from mlflow import MlflowClient

import raysearch
from raysearch._report.page import write_report
from raysearch._study.folder import StudyFolder
from raysearch._study.mlflow_runs import log_report
from raysearch._study.record import Record
from raysearch._study.tracker import Tracker
from raysearch._ui import _ONLY_THE_UI, _answers
from support import drive, wait_for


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


def bring_level():
    folder = StudyFolder(Path("out"))
    manifest = folder.manifest()
    record = Record(folder.record, manifest.objective, manifest.steps)
    record.close()
    tracker = Tracker(folder, manifest)
    tracker.close(record.trials.values(), None, "FINISHED")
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
