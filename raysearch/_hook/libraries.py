"""Tells the files of libraries from the user's own."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

_PYTHON = os.path.dirname(os.__file__)
_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_INSTALLED = (_PYTHON + "/", os.path.realpath(_PYTHON) + "/", _OURS + "/")
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "bin/python3")
_ENVIRONMENT_FOLDERS = ("bin", "etc", "include", "lib", "lib64", "share", "ssl")


def is_library(path: str | os.PathLike[str], roots: Iterable[str | os.PathLike[str]] = ()) -> bool:
    """Return whether an absolute path belongs to Python, to an installed package or to raysearch.

    A package that is installed as editable is the user's. `roots` are the folders, besides those
    on `sys.path`, into which `pip install --target` may have put packages.
    """
    name = os.fspath(path) + "/"
    if name.startswith(_INSTALLED) or any(f"/{each}/" in name for each in _PACKAGE_FOLDERS):
        return True
    for folder in _ENVIRONMENT_FOLDERS:
        above, found, _ = name.rpartition(f"/{folder}/")
        if found and _is_environment(above):
            return True
    for root in map(str, (*roots, *sys.path)):
        if root and name.startswith(root + "/"):
            top = name[len(root) + 1 :].partition("/")[0]
            if top in _installed_in(root):
                return True
    return False


@functools.lru_cache(maxsize=256)
def _is_environment(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{mark}") for mark in _ENVIRONMENT_MARKS)


@functools.lru_cache(maxsize=256)
def _installed_in(root: str) -> frozenset[str]:
    """Return the entries of a folder that pip has put there. The user's code may lie among them."""
    found = set()
    for name in dist_infos(root):
        found.add(name)
        with suppress(OSError), open(f"{root}/{name}/RECORD", encoding="utf-8") as record:
            found.update(line.partition(",")[0].partition("/")[0] for line in record)
        found.add(name.partition("-")[0])
    return frozenset(found - {"__pycache__"})


def dist_infos(root: str) -> list[str]:
    """List the folders, named NAME-VERSION.dist-info, that describe the packages in `root`."""
    try:
        return [name for name in os.listdir(root) if name.endswith(".dist-info")]
    except OSError:
        return []
