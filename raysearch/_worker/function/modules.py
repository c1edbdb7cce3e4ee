"""Gives each trial of a function the user's modules as new, while libraries stay loaded."""

import importlib.machinery
import importlib.util
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._hook.libraries import is_library
from ..._hook.patches.imports import after_import, import_editables_from
from ..._trainable.pickles import reading_stored_pickle
from ..workdir.working_folder import WorkingFolder

_OURS = ("raysearch", "raysearch_trainables", "__main__", "__mp_main__")
_COMPILED = tuple(importlib.machinery.EXTENSION_SUFFIXES)


class FreshModules:
    """The user's modules of one trial, which are imported anew from its working folder."""

    def __init__(self, folder: WorkingFolder, script: Path) -> None:
        self._folder = folder
        self._path = [str(script.parent), *folder.relocate(sys.path), str(folder.path)]
        self._modules: dict[str, ModuleType] = {}
        self._compiled: list[str] = []
        """The modules of the user's packages that have compiled parts."""
        self._variables = dict(os.environ)
        self._handlers = {handler for logger in _loggers() for handler in logger.handlers}
        self._level = logging.root.level

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within the block, these take the place of any that the process had loaded."""
        roots = tuple(f"{root}/" for root in self._folder.project.roots)
        hidden = _take_out(n for n, m in [*sys.modules.items()] if _file_of(m).startswith(roots))
        loaded, path = set(sys.modules), list(sys.path)
        sys.modules.update(self._modules)
        sys.path[:] = self._path
        undo = import_editables_from(self._folder.tree, self._folder.project.home)
        try:
            yield
        finally:
            undo()
            self._modules = _take_out(sys.modules.keys() - loaded)
            new = sys.modules.keys() - loaded
            self._compiled += [n for n in new if self._folder.holds(_file_of(sys.modules[n]))]
            sys.modules.update(hidden)
            self._path = list(sys.path)
            sys.path[:] = path + [e for e in self._path if e not in path and is_library(e)]

    def forget(self) -> None:
        """Drops the modules, and undoes what they did to the environment and to logging."""
        for entry in [*filter(self._folder.holds, sys.path_importer_cache)]:
            del sys.path_importer_cache[entry]
        for name in self._compiled:  # they stay loaded, and their working folder is about to go
            names = vars(sys.modules[name])
            names["__file__"] = self._folder.original(_file_of(sys.modules[name]))
            if "__path__" in names:
                names["__path__"] = [*map(self._folder.original, names["__path__"])]
        for name in os.environ.keys() - self._variables.keys():
            del os.environ[name]
        os.environ.update(self._variables)
        logging.root.setLevel(self._level)
        for logger in _loggers():
            _drop_handlers(logger, self._handlers, is_users=logger.name in self._modules)
        self._modules = {}


def load_function(script: Path, name: str) -> Callable[..., Any]:
    module = new_module(script)
    assert module.__spec__ and module.__spec__.loader
    with reading_stored_pickle(script):
        module.__spec__.loader.exec_module(module)
    return getattr(module, name)


def new_module(script: Path) -> ModuleType:
    """Gives the file its own name if that is free, so that its classes can be pickled."""
    is_free = script.stem.isidentifier() and script.stem not in sys.modules
    is_standard = script.stem in sys.stdlib_module_names
    module_name = script.stem if is_free and not is_standard else "_raysearch_user"
    spec = importlib.util.spec_from_file_location(module_name, script)
    assert spec and spec.loader
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    return module


@contextmanager
def when_imported(name: str, action: Callable[[ModuleType], None]) -> Iterator[None]:
    """Calls `action` with the module now if it is loaded, or else when the block loads it."""
    cancel = after_import(name, action)
    try:
        yield
    finally:
        cancel()


def _take_out(names: Iterable[str]) -> dict[str, ModuleType]:
    """Removes the user's modules among these. Compiled code cannot be loaded twice, so it stays."""
    files = {name: _file_of(sys.modules[name]) for name in names if _top(name) not in _OURS}
    own = [name for name, file in files.items() if file and not is_library(file)]
    packages = {*map(_top, own)}
    members = [(n, module) for n, module in [*sys.modules.items()] if _top(n) in packages]
    compiled = {_top(name) for name, module in members if _file_of(module).endswith(_COMPILED)}
    return {name: sys.modules.pop(name) for name in own if _top(name) not in compiled}


def _file_of(module: ModuleType) -> str:
    """Reads no attribute, since a lazy module would load itself for it."""
    names = getattr(module, "__dict__", {}) if isinstance(module, ModuleType) else {}
    file = names.get("__file__")
    if file is None and getattr(names.get("__spec__"), "submodule_search_locations", None):
        with suppress(KeyError):  # a namespace package whose parent is gone
            file = next(iter(names["__path__"]), None)
    return file if isinstance(file, str) and file.startswith("/") else ""


def _top(name: str) -> str:
    return name.partition(".")[0]


def _loggers() -> list[logging.Logger]:
    named = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]


def _drop_handlers(logger: logging.Logger, older: set[logging.Handler], is_users: bool) -> None:
    """A library sets up its own logger only once, so of that only the log files are dropped."""
    of_library = not is_users and _top(logger.name) in sys.modules and logger.name != "__main__"
    for handler in set(logger.handlers) - older:
        if isinstance(handler, logging.FileHandler) or not of_library:
            logger.removeHandler(handler)
            handler.close()
