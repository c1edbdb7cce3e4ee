"""Fingerprints a function or a class that was given from Python, with the globals that it uses.

A pickle will not do for that: it holds line numbers, a notebook's file names and memory addresses.
"""

import copyreg
import dis
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from .hashes import digest

SECRET = re.compile(r"(^|_)(key|apikey|token|secret|password)$", re.IGNORECASE)
_NOT_BEHAVIOUR = ("__doc__", "__module__", "__firstlineno__", "__dict__", "__weakref__")
_KEPT_DUNDERS = ("__annotations__", "__pydantic_fields__")
_LAYOUT = ("NOP", "EXTENDED_ARG")


class ObjectFingerprints:
    """The fingerprints of one function or class that was given from Python."""

    fingerprints: dict[str, str]
    """One for the object, and one for each global that it uses."""
    modules: set[str]
    """The names of the modules that those refer to or import."""

    def __init__(self, name: str, code: Any) -> None:
        self.fingerprints, self.modules = {}, set()
        self._seen: dict[int, tuple[Any, str]] = {}
        self._globals: dict[str, Any] = {}
        self.fingerprints[f"the code of {name}"] = self._of(code)
        while waiting := sorted(self._globals.keys() - self.fingerprints.keys()):
            for label in waiting:
                self.fingerprints[label] = self._of(self._globals[label])

    def _of(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"  # it is held, so that its id is not reused
            try:
                found = digest(self._parts(value))
            except Exception:  # the object is another library's, and may raise anything
                found = type(value).__name__
            self._seen[id(value)] = value, found
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        torch = sys.modules.get("torch")
        if isinstance(value, bytes | bytearray):
            yield hashlib.sha256(value).hexdigest()
        elif type(value) in (list, tuple):
            yield from map(self._of, value)
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self._of, value))
        elif type(value) in (dict, MappingProxyType):
            yield from sorted((self._of(key), self._of(item)) for key, item in value.items())
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            yield value.__name__
        elif isinstance(value, CodeType):
            yield from self._code(value, {})
        elif isinstance(value, FunctionType | type) and _is_importable(value):
            self.modules.add(value.__module__)
            yield value.__qualname__
        elif isinstance(value, FunctionType):
            yield from self._code(value.__code__, value.__globals__)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            yield self._of([value.__defaults__, value.__kwdefaults__, cells])
        elif isinstance(value, type):
            yield self._of([value.__bases__, _attributes(value)])
        elif isinstance(value, staticmethod | classmethod):
            yield self._of(value.__func__)
        elif isinstance(value, property):
            yield self._of([value.fget, value.fset])
        elif torch and isinstance(value, torch.Tensor):
            flat = value.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
            yield str(value.dtype), tuple(value.shape), hashlib.sha256(flat.numpy()).hexdigest()
        else:
            reducer = copyreg.dispatch_table.get(type(value))
            state = reducer(value) if reducer else value.__reduce_ex__(4)
            for part in [state] if isinstance(state, str) else state:
                yield self._of(list(part) if isinstance(part, Iterator) else part)

    def _code(self, code: CodeType, scope: Mapping[str, Any]) -> Iterator[Any]:
        instructions = list(dis.get_instructions(code))
        kept = [each for each in instructions if each.opname not in _LAYOUT]
        yield code.co_argcount, code.co_kwonlyargcount, code.co_varnames
        for each in kept:
            argument = each.argval
            if isinstance(argument, CodeType):
                yield from self._code(argument, scope)
                continue
            if each.opcode in dis.hasjrel:
                argument = sum(other.offset < argument for other in kept)
            elif each.opname == "KW_NAMES":  # Python 3.11 leaves this one unresolved
                argument = code.co_consts[each.arg or 0]
            elif each.opname == "IMPORT_NAME":
                self.modules.add(argument)
            elif each.opname in ("LOAD_GLOBAL", "LOAD_NAME") and argument in scope:
                self._note_global(argument, scope[argument])
            yield each.opname, self._of(argument)

    def _note_global(self, name: str, value: Any) -> None:
        """A key is left out: a new one changes no score, and its hash should not be stored."""
        # A shorter text, such as the name of a column, is no key.
        is_secret = isinstance(value, str) and SECRET.search(name) and len(value) >= 16
        if not is_secret:
            self._globals[f"the global `{name}`"] = value


def _is_importable(value: FunctionType | type) -> bool:
    found: Any = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _attributes(kind: type) -> dict[str, Any]:
    """Return what the class's body defines, without what Python and pydantic derive from it."""
    return {
        name: value
        for name, value in vars(kind).items()
        if name not in _NOT_BEHAVIOUR
        and (
            not name.startswith(("__", "_abc_"))
            or name in _KEPT_DUNDERS
            or isinstance(value, FunctionType)
        )
    }
