"""Serves a study's MLflow UI on loopback, to whoever holds the token in the printed link.

MLflow's application runs in this process, so there is no other port or socket behind the token.
"""

import logging
import secrets
import socket
import warnings
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._base.console import say
from .._base.environment import NO_CALLS_HOME, environment
from .._base.errors import InputError
from .._base.logs import terminal_log
from .._base.tunnel import tunnel_command
from .._study.folder import StudyFolder
from .._study.results.study import read_study
from .._study.views.sqlite import sqlite_url
from .._study.views.tracker import Tracker

_HOST, _USUAL_PORT = "127.0.0.1", 5000
# Background jobs and the model catalogue serve MLflow's language-model features, and call out.
_ONLY_THE_UI = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
_REFUSAL = "Open the whole link that `raysearch ui` printed. It holds a token.\n"


def serve_ui(path: Path, port: int | None) -> None:
    folder = StudyFolder(path)
    manifest = folder.manifest()
    if server := manifest.tracking_server:
        say(f"This study logs to {server}. Open the MLflow UI there.")
        return
    variables = {"MLFLOW_TRACKING_URI": None, **NO_CALLS_HOME, **_ONLY_THE_UI}
    with _listen(port) as listener, environment(variables), suppress(KeyboardInterrupt):
        experiment = _sync_views(folder)
        from mlflow.server import constants

        from .._study.views.mlflow_page import front_page, leaderboard_link

        store = {
            constants.BACKEND_STORE_URI_ENV_VAR: sqlite_url(folder.mlflow),
            constants.ARTIFACT_ROOT_ENV_VAR: (folder.path / "artifacts").as_uri(),
        }
        with environment(store):
            with warnings.catch_warnings(action="ignore"):  # MLflow's use of deprecated names
                from mlflow.server.fastapi_app import create_fastapi_app

            # The page tries features that a local store lacks, and MLflow logs each as an error.
            logging.getLogger("mlflow.server").setLevel(logging.CRITICAL)
            port, token = listener.getsockname()[1], secrets.token_hex(24)
            arranged = _Arranged(create_fastapi_app(), front_page(manifest, experiment))
            app = _TokenGate(arranged, token, f"raysearch-ui-{port}")
            page = leaderboard_link(manifest, experiment)
            say(f"MLflow UI: http://{_HOST}:{port}/?token={token}{page}")
            if tunnel := tunnel_command(port):
                say(f"To open it, run on your own machine: {tunnel}")
            say("Press Ctrl-C to stop.", "dim")
            config = uvicorn.Config(
                app, lifespan="off", ws="none", log_level="error", timeout_graceful_shutdown=2
            )
            uvicorn.Server(config).run([listener])


class _Arranged:
    """MLflow's application with our front page, and with no assistant, which has no switch."""

    def __init__(self, app: ASGIApp, page: str | None) -> None:
        self._app, self._page = app, page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if "/mlflow/assistant" in scope["path"]:
            app = PlainTextResponse("raysearch turns the assistant off.", 404)
        elif scope["path"] == "/" and self._page:
            app = HTMLResponse(self._page)
        await app(scope, receive, send)


class _TokenGate:
    """Lets in a request that has the token in its URL, as a bearer token, or in our cookie."""

    def __init__(self, app: ASGIApp, token: str, cookie: str) -> None:
        self._app, self._token, self._cookie = app, token, cookie

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        in_url = self._is_token(request.query_params.get("token", ""))
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not (in_url or self._is_token(bearer) or self._has_cookie(request)):
            await PlainTextResponse(_REFUSAL, 401)(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Referrer-Policy"] = "same-origin"
                if in_url:
                    cookie = f"{self._cookie}={self._token}; HttpOnly; SameSite=Strict; Path=/"
                    headers.append("Set-Cookie", cookie)
            await send(message)

        await self._app(scope, receive, send_with_headers)

    def _has_cookie(self, request: HTTPConnection) -> bool:
        """A browser sends the cookie for pages on other local ports too, whoever serves them."""
        own = f"http://{request.headers.get('host')}"
        return (
            self._is_token(request.cookies.get(self._cookie, ""))
            and request.headers.get("origin", own) == own
            and request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        )

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(errors="replace"), self._token.encode())


def _sync_views(folder: StudyFolder) -> str:
    """Sync the views of a study at rest, rebuilding them if need be. Return its experiment's id."""
    from .._study.views.mlflow_runs import find_experiment, open_client

    manifest = folder.manifest()
    if not folder.is_running():
        study = read_study(folder.path)
        best = study.records[study.best.number] if study.best else None
        ended = all(trial.ended or not trial.competes for trial in study.records)
        status = "KILLED" if not ended else "FINISHED" if best else "FAILED"
        with terminal_log(), suppress(InputError), folder.locked():
            Tracker(folder, manifest, study.records).close([], best, status, wait=True)
    elif not folder.mlflow.exists():
        raise InputError(f"{folder.path} has no MLflow runs yet. Try again in a moment.")
    try:
        return find_experiment(open_client(folder, manifest), manifest)
    except Exception as error:  # SQLite, SQLAlchemy and Alembic each raise their own
        raise InputError(
            f"MLflow cannot use {folder.mlflow}: {getattr(error, 'orig', error)}. If the study is "
            "read-only, copy it first."
        ) from error


def _listen(wanted: int | None) -> socket.socket:
    for port in (wanted,) if wanted else (_USUAL_PORT, 0):
        with suppress(OSError):
            return socket.create_server((_HOST, port))
    raise InputError(f"Port {wanted} is in use. Give --port another, or leave it out.")
