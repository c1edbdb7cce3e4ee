"""Patches a library when the code imports it, so that code which does not starts as fast."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Python 3.8 cannot evaluate it
    Action = Callable[[ModuleType], None]


class _Finder:
    """An import finder that leaves the finding to the others, and adds to what they found."""

    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = {}
        self.stand_ins: dict[str, Callable[[bool], ModuleSpec | None]] = {}
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (self.actions.get(name) or name in self.stand_ins) or name in self._finding:
            return None
        self._finding.add(name)  # another library's finder may ask all finders in its turn
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        finally:
            self._finding.discard(name)
        is_installed = bool(spec and spec.origin)
        stand_in = self.stand_ins[name](is_installed) if name in self.stand_ins else None
        if stand_in:
            return stand_in
        if spec and is_installed and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # one loader serves all the modules of an archive
                    for action in list(self.actions.get(name, ())):
                        action(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


_finder: Any = _Finder()


def after_import(name: str, action: Action) -> Callable[[], None]:
    """Call `action` with the module now, or else when it is loaded. Return how to cancel that."""
    if name in sys.modules:
        action(sys.modules[name])
        return lambda: None
    _install()
    actions = _finder.actions.setdefault(name, [])
    actions.append(action)
    return lambda: actions.remove(action)


def offer_stand_in(name: str, choose: Callable[[bool], ModuleSpec | None]) -> None:
    """Let `choose`, which is told whether the module is installed, give another in its place."""
    _install()
    _finder.stand_ins[name] = choose


def import_editables_from(tree: str, home: str) -> Callable[[], None]:
    """Have the project's editable packages come from its copy under `tree`. Return how to undo it.

    Setuptools finds a package that is not under `src/` by a table, and not through `sys.path`.
    """
    finders = (module for name, module in list(sys.modules.items()) if "__editable__" in name)
    tables = [(f.MAPPING, dict(f.MAPPING)) for f in finders if hasattr(f, "MAPPING")]
    for table, before in tables:
        table.update(
            {name: tree + at for name, at in before.items() if f"{at}/".startswith(f"{home}/")}
        )

    def undo() -> None:
        for table, before in tables:
            table.update(before)

    return undo


def _install() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
