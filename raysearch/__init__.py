"""Tune the learning-rate policies and loss weights of vision models.

The names in `__all__` are the whole public interface; every module under the package is private.
They load on first use, so that `raysearch --help` and a check of a file do not wait for torch.
"""

from typing import Any

import lazy_loader

__version__ = "0.3.0"

_load, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if not name.startswith("_")]


def __getattr__(name: str) -> Any:
    found = _load(name)
    found.__module__ = __name__  # so that a stored pickle names no private module
    return found
