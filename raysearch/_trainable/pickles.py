"""Reads code that an earlier release was given from Python, and stored as a pickle.

A pickle names our private modules by the places that they had then. A user's `Params` class is
pickled with its validator, which knows only the fields that our blocks had at that time.
"""

import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from .params import Params


class _Unpickler(pickle.Unpickler):
    """An unpickler that finds our names where they are today, and rebuilds `Params` classes."""

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))
        self._classes: list[type] = []  # each comes after the classes that it refers to

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(_home_of(module, name), name)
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


def _home_of(module: str, name: str) -> str:
    """Return the module that has a name today.

    A public name is in `raysearch`. Public objects lead only to private names of this package,
    whose files keep their own names wherever they move within it.
    """
    if not module.startswith("raysearch._"):
        return module
    if name.partition(".")[0] in sys.modules["raysearch"].__all__:
        return "raysearch"
    package = Path(__file__).parent
    for file in package.rglob(f"{module.rpartition('.')[2]}.py"):
        return ".".join([__package__, *file.relative_to(package).with_suffix("").parts])
    return module


@contextmanager
def reading_stored_pickle(file: Path) -> Iterator[None]:
    """Bring the pickle up to date while `file` is imported, if it is a module that holds one."""
    if not file.name.startswith("given_"):
        yield
        return
    with mock.patch("cloudpickle.loads", lambda content: _Unpickler(content).load()):
        yield
