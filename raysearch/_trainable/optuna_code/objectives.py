"""Tells an Optuna objective, which takes a trial, from a training function, which takes a dict."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ..._hook.libraries import is_library
from .script import SUGGESTIONS

_MAKE_TRIALS = {"create_study", "load_study", "FixedTrial"}


def is_objective(function: Callable[..., Any]) -> bool:
    """Whether it declares a trial, or asks for suggestions from a trial that it did not make."""
    with suppress(TypeError, ValueError, StopIteration):
        first = next(iter(inspect.signature(function).parameters.values()))
        if re.search(r"Trial\b", str(first.annotation)):
            return True
        if first.name == "trial" and not re.search(r"\btrial(\[|\.get\()", _source(function)):
            return True
    names = set(_names_used(function, set()))
    return bool(names & SUGGESTIONS) and not names & _MAKE_TRIALS


def defining_file(function: Any) -> str | None:
    """Return the file in which a function, the function of a partial, or a class was written."""
    while isinstance(function, partial):
        function = function.func
    with suppress(TypeError, OSError):
        is_plain = inspect.isroutine(function)
        return inspect.getsourcefile(inspect.unwrap(function) if is_plain else type(function))
    return None


def _source(function: Any) -> str:
    with suppress(TypeError, OSError):
        return inspect.getsource(function)
    return ""


def _names_used(thing: Any, seen: set[int]) -> Iterator[str]:
    """Yield the globals and attributes named by the user's code that a call of `thing` can run."""
    if id(thing) in seen or not callable(thing):
        return
    seen.add(id(thing))
    parts: list[Any] = [type(thing)]
    if isinstance(thing, partial):
        parts = [thing.func, *thing.args, *thing.keywords.values()]
    elif isinstance(thing, MethodType):
        parts = [thing.__func__, type(thing.__self__)]
    elif isinstance(thing, type):
        parts = [member for kind in thing.__mro__[:-1] for member in vars(kind).values()]
    elif isinstance(thing, FunctionType):
        parts = []
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                parts.append(cell.cell_contents)
        if not is_library(thing.__code__.co_filename):
            yield from (names := set(_names_in(thing.__code__)))
            parts += [thing.__globals__.get(name) for name in names]
            modules = [part for part in parts if isinstance(part, ModuleType)]
            parts += [vars(module).get(name) for module in modules for name in names]
    for part in parts:
        yield from _names_used(part, seen)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
