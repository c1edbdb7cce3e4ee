"""Takes the place of `wandb` where that is not installed. It calls nobody.

`config` holds the trial's parameters, `log` and `summary` reach raysearch, and most other names do
nothing.
"""

from __future__ import annotations

import copy
import importlib
import os
import sys
import time
import uuid
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# This file is loaded as `wandb`, outside its package.
from _raysearch_hook.patches.calls import WandbRun, given
from _raysearch_hook.patches.inert import Inert, agent, inert  # noqa: F401
from _raysearch_hook.patches.loggers import WANDB_VERSION

__version__ = WANDB_VERSION
__path__: list[str] = []

_GIVEN = given()
_DEFAULTS = "config-defaults.yaml"


class Error(Exception):
    """Stands for each of wandb's errors, so that a program can name it after `except`."""


def _any_name(name: str) -> Any:
    if name == "generate_id":
        return lambda length=8: uuid.uuid4().hex[:length]
    return Error if name.endswith("Error") else inert(name)


class _Submodules:
    """Lets `from wandb.sdk.lib import X` and its like succeed."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name.startswith("wandb.") else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(__getattr__=_any_name, Run=Run)
        if module.__name__.endswith(".keras"):
            vars(module)["__getattr__"] = _keras_callback


def _keras_callback(name: str) -> Any:
    """Returns one of W&B's callbacks for Keras. Two of them log each epoch's numbers."""
    if not name.startswith("Wandb"):
        return inert(name)
    keras = sys.modules.get("tf_keras") or sys.modules.get("keras") or __import__("keras")
    prefix = {"WandbMetricsLogger": "epoch/", "WandbCallback": ""}.get(name)

    class Callback(keras.callbacks.Callback):  # type: ignore[name-defined]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__()

        def on_epoch_end(self, epoch: int, logs: Mapping[str, Any] | None = None) -> None:
            if prefix is not None:
                values = {**(logs or {}), "epoch": epoch}
                log({prefix + key: value for key, value in values.items()})

    return Callback


class _Attributes(dict):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"wandb has no '{name}' here. It has: {', '.join(self)}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def update(self, values: Any = None, allow_val_change: Any = None, **more: Any) -> None:  # type: ignore[override]
        for name, value in {**_pairs(values), **more}.items():
            self[name] = value

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    _as_dict = as_dict


class Config(_Attributes):
    """As in a real sweep, the program's own values cannot replace the trial's."""

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in _GIVEN["config"]:
            super().__setitem__(name, value)

    def setdefaults(self, values: Any) -> None:
        self.update({**_pairs(values), **self})

    @property
    def _items(self) -> dict[str, Any]:
        return dict(self)


def _pairs(values: Any) -> dict[str, Any]:
    """Reads a mapping, a namespace, or the YAML file of that name."""
    if isinstance(values, (str, os.PathLike)):
        import yaml

        with open(values, "rb") as file:
            described = (yaml.safe_load(file) or {}).items()
        return {k: v.get("value", v) if isinstance(v, dict) else v for k, v in described}
    return dict(values.items() if hasattr(values, "items") else vars(values) if values else ())


def _merged(own: Any, of_trial: Any) -> Any:
    """A block keeps those of the program's keys that the trial does not set."""
    if not (isinstance(own, Mapping) and isinstance(of_trial, dict)):
        return copy.deepcopy(of_trial)
    return {**own, **{key: _merged(own.get(key), value) for key, value in of_trial.items()}}


class Run(Inert):
    """A run. Before `init`, the module's own functions make one at their first call."""

    def __init__(self, config: Any = None, id: Any = None, group: Any = None, **more: Any) -> None:
        defaults = _pairs(_DEFAULTS) if os.path.exists(_DEFAULTS) else {}
        self.config = Config(_merged({**defaults, **_pairs(config)}, _GIVEN["config"]))
        self.id, self.group, self.dir = id or uuid.uuid4().hex[:8], group, _GIVEN["files"]
        self.name = more.get("name") or os.path.basename(os.path.dirname(self.dir))
        self.project = self.entity = self.sweep_id = "raysearch"
        self.path, self.tags = f"raysearch/raysearch/{self.id}", tuple(more.get("tags") or ())
        self.step, self.start_time, self.resumed, self.url = 0, time.time(), False, None
        self.disabled, self.offline = False, True
        heard = self._heard = WandbRun(self.id, group)

        class Summary(_Attributes):
            def __setitem__(self, name: str, value: Any) -> None:
                super().__setitem__(name, value)
                heard.set_summary({name: value})

        self.summary = Summary()

    def log(self, data: Mapping[str, Any], step: Any = None, commit: Any = None, **_: Any) -> None:
        dict.update(self.summary, data)
        self.step = max(self.step, step or 0) + bool(step is None if commit is None else commit)
        self._heard.log(data, step)

    def define_metric(self, name: str, *args: Any, summary: str | None = None, **more: Any) -> None:
        self._heard.define_metric(name, summary)

    def finish(self, *args: Any, **kwargs: Any) -> None:
        global run
        self._heard.finish()
        run = None if run is self else run

    def __exit__(self, *_: object) -> None:
        self.finish()


run: Run | None = None
config: Any = Config(_GIVEN["config"])
summary: Any = _Attributes()


def init(*args: Any, reinit: Any = None, **options: Any) -> Run:
    global run, config, summary
    if reinit == "create_new":
        return Run(**options)
    if run and reinit in (True, "finish_previous"):
        run.finish()
    if run is None:
        run = Run(**options)
        config, summary = run.config, run.summary
    return run


def log(data: Mapping[str, Any], *args: Any, **options: Any) -> None:
    (run or init()).log(data, *args, **options)


def define_metric(*args: Any, **options: Any) -> None:
    (run or init()).define_metric(*args, **options)


def finish(*args: Any, **options: Any) -> None:
    if run:
        run.finish()


def __getattr__(name: str) -> Any:
    return (
        importlib.import_module(f"wandb.{name}") if name in ("errors", "util") else _any_name(name)
    )


sys.meta_path.insert(0, _Submodules())
