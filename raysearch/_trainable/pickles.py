"""Reads code that was given from Python to a study of format 1.

Its pickle names the private modules that raysearch had then.
"""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

_FORMAT_1_PACKAGES = ("raysearch._kit.", "raysearch._own.")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_FORMAT_1_PACKAGES):
            module = f"raysearch._trainable.{module.rpartition('.')[2]}"
        return super().find_class(module, name)


@contextmanager
def reading_stored_pickle(file: Path) -> Iterator[None]:
    """Map the old names while `file` is imported, if it is a module that holds a pickle."""
    if not file.name.startswith("given_"):
        yield
        return
    with mock.patch("cloudpickle.loads", lambda content: _Unpickler(io.BytesIO(content)).load()):
        yield
