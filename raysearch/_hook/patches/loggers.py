"""Passes on what a program logs to TensorBoard, MLflow and wandb, at the moment of the call."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
import time
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

from .. import observer
from ..libraries import is_library
from .imports import after_import, offer_stand_in
from .training import unless_it_fails

WANDB_VERSION = "0.22.0"


def observe_loggers() -> None:
    for name, patch in (
        ("tensorboardX.event_file_writer", _listen_to_tensorboard),
        ("tensorboard.summary.writer.event_file_writer", _listen_to_tensorboard),
        ("mlflow.tracking._tracking_service.registry", _redirect_mlflow),
        ("mlflow.tracking._model_registry.registry", _redirect_mlflow),
        ("wandb", _listen_to_wandb),
    ):
        after_import(name, unless_it_fails(patch))
    offer_stand_in("wandb", _choose_wandb)
    if given()["replace_wandb"]:
        _list_wandb_as_installed()


def given() -> dict[str, Any]:
    """Return what the worker told the hook."""
    assert observer.active
    return observer.active.given


def send(source: str, values: Mapping[Any, Any], step: Any = None) -> None:
    """Tell the worker of one call to a logger."""
    if observer.active:
        observer.active.tell("logged", source=source, values=dict(values), step=step)


def _listen_to_tensorboard(module: Any) -> None:
    """Its writer holds events back for up to two minutes, by when the model has moved on."""
    writer = module.EventFileWriter
    start, add_event = writer.__init__, writer.add_event

    @functools.wraps(start)
    def __init__(self: Any, logdir: Any, *args: Any, **options: Any) -> None:
        self._raysearch = {"folder": os.path.abspath(logdir), "writer": time.monotonic_ns()}
        if observer.active:
            observer.active.tell("tensorboard", event="", **self._raysearch)
        start(self, logdir, *args, **options)

    @functools.wraps(add_event)
    def add_and_tell(self: Any, event: Any) -> None:
        add_event(self, event)
        if observer.active and _is_scalar_or_purge(event):
            content = event.SerializeToString().hex()
            observer.active.tell("tensorboard", event=content, **self._raysearch)

    writer.__init__, writer.add_event = __init__, add_and_tell


def _is_scalar_or_purge(event: Any) -> bool:
    return event.HasField("session_log") or any(
        value.HasField("simple_value")
        or (value.HasField("tensor") and not value.tensor.tensor_shape.dim)
        for value in event.summary.value
    )


def _redirect_mlflow(module: Any) -> None:
    from .mlflow_store import redirect

    redirect(module)


def _listen_to_wandb(module: Any) -> None:
    """Leave the real wandb at work, and copy what is logged to it."""
    real_init = module.init

    @functools.wraps(real_init)
    def init(*args: Any, **options: Any) -> Any:
        run = real_init(*args, **options)
        send("wandb", {})
        if not getattr(run.log, "copied", False):
            real_log = run.log

            def log(data: Mapping[str, Any], step: Any = None, *rest: Any, **more: Any) -> Any:
                send("wandb", data, step)
                return real_log(data, step, *rest, **more)

            vars(log)["copied"] = True
            run.log = module.log = log
        return run

    module.init = init


def _choose_wandb(is_installed: bool) -> ModuleSpec | None:
    if not (given()["replace_wandb"] or (not is_installed and _imported_by_user())):
        return None
    _list_wandb_as_installed()
    file = os.path.join(os.path.dirname(__file__), "wandb_stand_in.py")
    return importlib.util.spec_from_file_location("wandb", file)


def _list_wandb_as_installed() -> None:
    """Libraries such as Lightning ask for wandb's version before they import it."""
    assert observer.active
    folder = os.path.join(observer.active.folder, "site-packages")
    if folder not in sys.path:
        info = os.path.join(folder, f"wandb-{WANDB_VERSION}.dist-info")
        os.makedirs(info, exist_ok=True)
        with open(os.path.join(info, "METADATA"), "a", encoding="utf-8") as file:
            file.write("" if file.tell() else f"Name: wandb\nVersion: {WANDB_VERSION}\n")
        sys.path.insert(1, folder)


def _imported_by_user() -> bool:
    """Whether the program's own code wants wandb, and not a library that can do without it."""
    frame: FrameType | None = sys._getframe()
    machinery = ("<frozen importlib._bootstrap", os.path.dirname(os.path.dirname(__file__)))
    while frame and frame.f_code.co_filename.startswith(machinery):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else ""
    return not is_library(file)
