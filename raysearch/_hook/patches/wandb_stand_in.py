"""Takes the place of `wandb` in the programs of a sweep. It needs no account, and calls nobody.

`config` holds the trial's parameters, `log` and `summary` reach raysearch, and every other name
does nothing.
"""

from __future__ import annotations

import fnmatch
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# This file is loaded as `wandb`, outside its package.
from _raysearch_hook.patches.loggers import WANDB_VERSION, given, send
from _raysearch_hook.stream import number

__version__ = WANDB_VERSION
__path__: list[str] = []
IS_STAND_IN = True

_GIVEN = given()
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": lambda values: sum(values) / len(values),
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
}


class _InertClass(type):
    def __getattr__(cls, name: str) -> Any:
        return _inert(name)


class _Inert(metaclass=_InertClass):
    """Stands for any class, function or object that has no bearing on a search."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return _inert(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(())


def _inert(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Inert


class _Submodules:
    """Lets `from wandb.sdk.lib import X` and its like succeed."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name.startswith("wandb.") else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(__getattr__=_inert, Run=_Run)
        if module.__name__.endswith(".keras"):
            vars(module)["__getattr__"] = _keras_callback


def _keras_callback(name: str) -> Any:
    """Returns one of W&B's callbacks for Keras. Two of them log each epoch's numbers."""
    if not name.startswith("Wandb"):
        return _inert(name)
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
        pairs = values if hasattr(values, "items") else vars(values) if values else {}
        for name, value in [*pairs.items(), *more.items()]:
            self[name] = value

    def as_dict(self) -> dict[str, Any]:
        return dict(self)


class Config(_Attributes):
    """As in a real sweep, the program's own values cannot replace the trial's."""

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, _GIVEN["config"].get(name, value))

    def setdefaults(self, values: Any) -> None:
        known = dict(self)
        self.update(values)
        self.update(known)

    @property
    def _items(self) -> dict[str, Any]:
        return dict(self)


class _Summary(_Attributes):
    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        send("summary", {name: value})


class _Run(_Inert):
    def __init__(self) -> None:
        self.config, self.summary, self.dir = config, summary, _GIVEN["files"]
        self.id = self.name = os.path.basename(os.path.dirname(self.dir))
        self.project = self.entity = self.sweep_id = "raysearch"
        self.step, self.resumed, self.url = 0, False, None
        self.disabled, self.offline = False, True
        self._summaries: dict[str, list[str]] = {}
        self._history: dict[str, list[float]] = {}

    def log(self, data: Mapping[str, Any], step: Any = None, *args: Any, **kwargs: Any) -> None:
        dict.update(summary, data)
        self.step += 1
        send("wandb", {**data, **self._summarise(data)}, step)

    def define_metric(self, name: str, *args: Any, summary: str | None = None, **more: Any) -> None:
        """Notes which summaries to keep. W&B calls the highest `acc` so far `acc.max`."""
        if summary:
            self._summaries[name] = [kind.strip() for kind in summary.split(",")]

    def _summarise(self, data: Mapping[str, Any]) -> dict[str, float]:
        """Returns the extremes so far. Other summaries mean something only at the end."""
        extremes = {}
        for name, value in data.items():
            globs = [glob for glob in self._summaries if fnmatch.fnmatchcase(str(name), glob)]
            kinds = {kind for glob in globs for kind in self._summaries[glob]}
            scalar = number(value) if kinds else None
            if scalar is None:
                continue
            self._history.setdefault(name, []).append(scalar)
            for kind in _SUMMARIES.keys() & kinds:
                result = {f"{name}.{kind}": _SUMMARIES[kind](self._history[name])}
                if kind in ("min", "max"):
                    extremes.update(result)
                else:
                    send("summary", result)
        return extremes

    def __enter__(self) -> _Run:
        return self

    def __exit__(self, *_: object) -> None:
        pass


config, summary = Config(_GIVEN["config"]), _Summary()
_run = _Run()
run: _Run | None = None
log, define_metric = _run.log, _run.define_metric
Run = _Run


def init(*args: Any, config: Any = None, **kwargs: Any) -> _Run:
    global run
    if isinstance(config, (str, os.PathLike)):
        import yaml

        with open(config, "rb") as file:
            described = yaml.safe_load(file).items()
        config = {k: v.get("value", v) if isinstance(v, dict) else v for k, v in described}
    _run.config.update(config)
    send("wandb", {})
    run = _run
    return run


def agent(sweep_id: Any, function: Callable[[], Any] | None = None, *_: Any, **__: Any) -> None:
    """The search is raysearch's, so a program that starts its own agent runs this trial alone."""
    if function:
        function()


__getattr__ = _inert
sys.meta_path.insert(0, _Submodules())
