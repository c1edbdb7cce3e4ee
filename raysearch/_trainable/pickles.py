"""Reads code that an earlier release was given from Python, and stored as a pickle.

A pickle names our private modules by the places that they had then. A user's `Params` class is
pickled with its validator, which knows only the fields that our blocks had at that time.
"""

import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from .params import Params

_EARLIER_PACKAGES = ("raysearch._kit", "raysearch._own", "raysearch._trainable")


def _where_it_is_now(module: str) -> str:
    """Find a module that a pickle names. A module keeps its name when it moves."""
    package, _, name = module.rpartition(".")
    if package not in _EARLIER_PACKAGES:
        return module
    here = Path(__file__).parent
    for file in (*here.rglob(f"{name}.py"), *here.with_name("_base").glob(f"{name}.py")):
        return ".".join(file.relative_to(here.parents[1]).with_suffix("").parts)
    return module


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))
        self._classes: list[type] = []  # each comes after the classes that it refers to

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(_where_it_is_now(module), name)
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return partial(self._fill_class, found)
        return found

    def _fill_class(self, set_state: Callable[[type, Any], Any], cls: type, state: Any) -> None:
        set_state(cls, state)
        self._classes.append(cls)

    def load(self) -> Any:
        loaded = super().load()
        for cls in self._classes:
            if issubclass(cls, Params):
                cls.model_rebuild(force=True, raise_errors=False)
        return loaded


@contextmanager
def reading_stored_pickle(file: Path) -> Iterator[None]:
    """Bring the pickle up to date while `file` is imported, if it is a module that holds one."""
    if not file.name.startswith("given_"):
        yield
        return
    with mock.patch("cloudpickle.loads", lambda content: _Unpickler(content).load()):
        yield
