"""Passes on what a program logs to TensorBoard, MLflow and wandb, at the moment of the call."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
import time
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

from .. import observer
from ..libraries import is_library
from . import wandb_client
from .calls import given
from .imports import after_import, offer_stand_in
from .training import unless_it_fails

WANDB_VERSION = "0.22.0"


def observe_loggers() -> None:
    for name, patch in (
        ("tensorboardX.event_file_writer", _listen_to_tensorboard),
        ("tensorboard.summary.writer.event_file_writer", _listen_to_tensorboard),
        ("mlflow.tracking._tracking_service.registry", _redirect_mlflow),
        ("mlflow.tracking._model_registry.registry", _redirect_mlflow),
        ("wandb", wandb_client.listen),
    ):
        after_import(name, unless_it_fails(patch))
    if given()["replace_wandb"]:
        wandb_client.prepare_sweep()
        if not getattr(importlib.util.find_spec("wandb"), "origin", None):
            _list_wandb_as_installed()
    offer_stand_in("wandb", _choose_wandb)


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


def _choose_wandb(is_installed: bool) -> ModuleSpec | None:
    if is_installed or not (given()["replace_wandb"] or _imported_by_user()):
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
