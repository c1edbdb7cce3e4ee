"""Serves a study's MLflow UI on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from ._base.console import say
from ._base.environment import NO_CALLS_HOME, environment
from ._base.errors import InputError, StudyError
from ._base.reaper import marks, reaped
from ._base.tunnel import tunnel_command
from ._study.folder import StudyFolder

_HOST, _USUAL_PORT, _START_S = "127.0.0.1", 5000, 120
# Background jobs and the model catalogue serve MLflow's language-model features, and call out.
_ONLY_THE_UI = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}


def serve_ui(path: Path, port: int | None) -> None:
    folder = StudyFolder(path)
    if server := folder.manifest().tracking_server:
        say(f"This study logs to {server}. Open the MLflow UI there.")
        return
    if not folder.mlflow.exists():
        raise InputError(f"{folder.path} has no MLflow runs yet. Run `raysearch tune` on it first.")
    port = _free_port(port)
    scratch = Path(tempfile.mkdtemp(prefix="raysearch-"))
    with (
        reaped(scratch),
        environment(NO_CALLS_HOME | _ONLY_THE_UI | marks(scratch)),
        (scratch / "server.log").open("w+") as output,
    ):
        from ._study.mlflow_store import prepare
        from ._study.sqlite import sqlite_url

        try:
            prepare(folder)
        except Exception as error:  # SQLite, SQLAlchemy and Alembic each raise their own
            raise InputError(
                f"MLflow cannot use {folder.mlflow}: {getattr(error, 'orig', error)}. Copy a "
                "read-only study first. Otherwise delete that file, and `raysearch tune` builds "
                "it anew."
            ) from error
        process = subprocess.Popen(
            [
                *(sys.executable, "-m", "mlflow", "server", "--workers=1", "--no-serve-artifacts"),
                f"--backend-store-uri={sqlite_url(folder.mlflow)}",
                f"--default-artifact-root={(folder.path / 'artifacts').as_uri()}",
                f"--host={_HOST}",
                f"--port={port}",
            ],
            cwd=folder.path,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        try:
            deadline = time.monotonic() + _START_S
            while process.poll() is None and not _answers(port) and time.monotonic() < deadline:
                time.sleep(0.2)
            if _answers(port):
                say(
                    f"MLflow UI: http://{_HOST}:{port}/#/experiments/1/runs?workflowType=machine_learning"
                )
                if tunnel := tunnel_command(port):
                    say(f"To open it, run on your own machine: {tunnel}")
                say("The + beside the study opens its trials. Press Ctrl-C to stop.", "dim")
                process.wait()
            output.seek(0)
            raise StudyError(f"MLflow's server stopped:\n{output.read()[-2000:]}")
        except KeyboardInterrupt:
            pass


def _free_port(wanted: int | None) -> int:
    for port in (wanted,) if wanted else (_USUAL_PORT, 0):
        with suppress(OSError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {wanted} is in use. Give --port another, or leave it out.")


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == os.EX_OK
