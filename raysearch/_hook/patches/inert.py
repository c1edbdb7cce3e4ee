"""Stands for whatever of wandb's API has no bearing on a search, or needs W&B's server."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any


class _InertClass(type):
    def __getattr__(cls, name: str) -> Any:
        return inert(name)

    def __setitem__(cls, key: Any, value: Any) -> None:
        pass

    def __len__(cls) -> int:
        return 0

    def __bool__(cls) -> bool:
        return True


class Inert(metaclass=_InertClass):
    """Any class, function or object. It takes every call, and does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return inert(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        pass


def inert(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return Inert


def agent(sweep_id: Any, function: Callable[[], Any] | None = None, *_: Any, **__: Any) -> None:
    """The search is raysearch's, so a program that starts its own agent runs this trial alone."""
    if function:
        function()
