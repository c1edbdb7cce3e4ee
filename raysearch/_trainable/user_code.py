"""Finds trainables and data functions by name."""

import importlib
import importlib.util
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Any

from .._base.errors import InputError, suggest
from .optuna_code.loading import run_to_its_study
from .optuna_code.objectives import is_objective
from .optuna_code.script import OptunaScript
from .pickles import reading_stored_pickle
from .spec import OptunaObjective, OwnLoop
from .trainable import Trainable

_REQUIRED = ("reset", "step", "evaluate", "state_dict", "load_state_dict")

_folders: set[Path] = set()


def in_file(reference: object) -> tuple[Path, str] | None:
    """Split `file.py:name` into its two halves. Return None for any other text."""
    file, _, name = str(reference).rpartition(":")
    return (Path(file), name) if file.endswith(".py") and name.isidentifier() else None


def find_spec(reference: str) -> type[Trainable]:
    """Return a trainable's spec: its torch-free base class if it registers one, else itself."""
    for point in _registered("outlines").select(name=reference):
        return point.load()
    return find_trainable(reference)


def find_trainable(reference: str) -> type[Trainable]:
    """Return the class behind a registered name or `file.py:Class`.

    For a function, and for a `command` (which has no reference), it is `OwnLoop`. A file that hands
    the function to Optuna's `optimize` is not imported.
    """
    registered = _registered("trainables")
    if not reference:
        return OwnLoop
    if place := in_file(reference):
        if (script := OptunaScript.read(place[0])) and script.optimizing(place[1]):
            return OptunaObjective
        found = _load(*place)
        if callable(found) and not isinstance(found, type):
            return OptunaObjective if is_objective(found) else OwnLoop
    elif reference in registered.names:
        found = registered[reference].load()
    else:
        raise InputError(
            f"There is no trainable '{reference}'. {suggest(reference, sorted(registered.names))} "
            "For your own, write my_model.py:ClassName or train.py:function."
        )
    if not (isinstance(found, type) and issubclass(found, Trainable)):
        raise InputError(f"{reference} must be a function, or a subclass of raysearch.Trainable.")
    if missing := [name for name in _REQUIRED if getattr(found, name) is getattr(Trainable, name)]:
        raise InputError(f"{found.__name__} must define {', '.join(missing)}.")
    return found


def find_function(reference: str) -> Callable[..., Any]:
    place = in_file(reference)
    assert place
    return _load(*place)


def registered_names() -> list[str]:
    return sorted(_registered("trainables").names)


def registered_trainables() -> Iterator[tuple[str, type[Trainable]]]:
    for point in _registered("trainables"):
        yield point.name, point.load()


def call_data_function(data: object) -> Any:
    """Call `data` if it is `my_data.py:function`, and return the result. Otherwise return None."""
    if not (place := in_file(data)):
        return None
    try:
        result = _load(*place)()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{data} raised {describe(error, place[0])}") from error
    if result is None:
        raise InputError(f"{data} returned None. It must return the data.")
    return result


def describe(error: BaseException, file: Path) -> str:
    """Describe an exception in one line, with the last line of `file` that it passed through."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
    place = f" ({file.name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


@cache
def _registered(group: str) -> EntryPoints:
    return entry_points(group=f"raysearch.{group}")


def _prefer_neighbours(folder: Path) -> None:
    """Put `folder` first, and forget same-named modules that came from an earlier folder."""
    beside = {path.name.removesuffix(".py") for path in folder.iterdir()} - {"raysearch"}
    for name, module in list(sys.modules.items()):
        if (top := name.partition(".")[0]) in beside:
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            if file.startswith(tuple(str(other / top) for other in _folders - {folder})):
                del sys.modules[name]
    _folders.add(folder)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _load(file: Path, name: str) -> Any:
    file = file.resolve()
    if not file.is_file():
        raise InputError(f"There is no file {file}. Paths in a search space are relative to it.")
    # Its own name would clash with a library's, or with another study's file of the same name.
    module_name = f"_raysearch_user_{zlib.crc32(bytes(file) + file.read_bytes()):08x}"
    if script := OptunaScript.read(file):  # it runs only as far as this name needs
        module_name += f"_{name}"
    if module_name not in sys.modules:
        _prefer_neighbours(file.parent)
        spec = importlib.util.spec_from_file_location(module_name, file)
        assert spec and spec.loader
        sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            if script:
                run_to_its_study(script, sys.modules[module_name], name)
            else:
                with reading_stored_pickle(file):
                    spec.loader.exec_module(sys.modules[module_name])
        except (Exception, SystemExit) as error:
            del sys.modules[module_name]
            raise InputError(f"Importing {file} raised {describe(error, file)}") from error
    names = vars(sys.modules[module_name])
    if name not in names:
        own = [
            key for key, value in names.items() if getattr(value, "__module__", "") == module_name
        ]
        raise InputError(f"{file} has no '{name}'. {suggest(name, own)}")
    return names[name]
