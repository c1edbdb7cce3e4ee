"""Tells the files of libraries and tools from the user's own."""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

_PYTHON = os.path.dirname(os.__file__)
_OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_INSTALLED = (_PYTHON + "/", os.path.realpath(_PYTHON) + "/", _OURS + "/")
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_TOOL_FOLDERS = (".git", ".hg", ".svn", ".cache", ".local", "node_modules", "site-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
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


def belongs_to_a_tool(folder: str) -> bool:
    """Return whether this is a repository's store, a cache or a Python environment."""
    above, name = os.path.split(folder)
    if name in (*_TOOL_FOLDERS, "__pycache__"):
        return True
    if name.startswith(".") and above == os.path.expanduser("~"):
        return True
    return any(os.path.exists(os.path.join(folder, mark)) for mark in _ENVIRONMENT_MARKS)


def editable_folders() -> list[str]:
    """Return the folders of the packages that this Python has installed as editable."""
    from urllib.parse import unquote, urlsplit

    folders = []
    for site in (entry for entry in sys.path if entry.endswith("-packages")):
        for name in os.listdir(site) if os.path.isdir(site) else ():
            with suppress(OSError, ValueError, KeyError):
                if name.endswith(".pth"):
                    with open(os.path.join(site, name), encoding="utf-8") as file:
                        folders += [line.strip() for line in file if line.startswith("/")]
                elif name.endswith(".dist-info"):
                    with open(os.path.join(site, name, "direct_url.json"), "rb") as record:
                        source = json.load(record)
                    if source["dir_info"]["editable"]:
                        folders.append(unquote(urlsplit(source["url"]).path))
    return [os.path.realpath(folder) for folder in folders if "-packages" not in folder]


@functools.lru_cache(maxsize=256)
def _is_environment(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{mark}") for mark in (*_ENVIRONMENT_MARKS, "bin/python3"))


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
