"""Takes the place of `wandb` in the programs of a sweep. It needs no account, and calls nobody.

`config` holds the trial's parameters, `log` and `summary` reach raysearch through the standard
output, and every other name does nothing. The program may run in any Python, so this file uses
the standard library alone, and imports nothing of raysearch.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__version__ = "0.22.0"
__path__: list[str] = []

_GIVEN = json.loads(os.environ["RAYSEARCH_RUN"])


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
        vars(module)["__getattr__"] = _inert


def _send(kind: str, values: Mapping[Any, Any]) -> None:
    def number(value: Any) -> float | None:
        try:
            return float(value.item() if hasattr(value, "item") else value)
        except Exception:  # a picture, a table, or a tensor of many values
            return None

    sys.stdout.flush()
    message = json.dumps([kind, dict(values)], default=number, skipkeys=True)
    os.write(1, f"{_GIVEN['mark']}{message}\n".encode())


class _Attributes(dict):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"wandb has no '{name}' here. It has: {', '.join(self)}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def update(self, values: Any = None, allow_val_change: Any = None, **more: Any) -> None:  # type: ignore[override]
        given = values if hasattr(values, "items") else vars(values) if values else {}
        for name, value in [*given.items(), *more.items()]:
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
        _send("summary", {name: value})


class _Run(_Inert):
    def __init__(self) -> None:
        self.config, self.summary, self.dir = config, summary, _GIVEN["dir"]
        self.id = self.name = os.path.basename(os.path.dirname(self.dir))  # noqa: PTH119, PTH120
        self.project = self.entity = self.sweep_id = "raysearch"
        self.step, self.resumed, self.url = 0, False, None

    def log(self, data: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        dict.update(summary, data)
        self.step += 1
        _send("log", data)

    def __enter__(self) -> _Run:
        return self

    def __exit__(self, *_: object) -> None:
        pass


config, summary = Config(_GIVEN["config"]), _Summary()
_run = _Run()
run: _Run | None = None
log = _run.log


def init(*args: Any, config: Any = None, **kwargs: Any) -> _Run:
    global run
    if isinstance(config, (str, os.PathLike)):
        import yaml

        with open(config, "rb") as file:  # noqa: PTH123
            described = yaml.safe_load(file).items()
        config = {k: v.get("value", v) if isinstance(v, dict) else v for k, v in described}
    _run.config.update(config)
    _send("init", {})
    run = _run
    return run


def agent(sweep_id: Any, function: Callable[[], Any] | None = None, *_: Any, **__: Any) -> None:
    """The search is raysearch's, so a program that starts its own agent runs this trial alone."""
    if function:
        function()


__getattr__ = _inert
sys.meta_path.insert(0, _Submodules())
