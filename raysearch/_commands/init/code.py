"""Finds the labels in the code that a script has loaded, and where they lie in its training loop.

The run ends at the first update, before any validation, so no metric has been printed by then.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..._worker.metrics.words import role_of
from .survey import Survey

NUMBER = "0.5"
"""What stands in a label for each value that the code fills in."""

_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%(\(\w+\))?[-+ #\d.]*[sdfgeir]")
_LOOPS = (ast.For, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
_NEVER_SHOWN = (ast.Compare, ast.Raise, ast.Assert)
_SHOWING = re.compile(r"print|log|info|add_scalar|write|report|postfix|description|Meter")


@dataclass(frozen=True, kw_only=True)
class Text:
    """A string in the code, and its surroundings."""

    text: str
    function: ast.AST
    is_shown: bool = False
    """Whether it is an argument of a call that prints or logs."""
    loops: tuple[ast.AST, ...] = ()


class Code:
    """The script and those of the user's modules that it had imported."""

    def __init__(self, survey: Survey) -> None:
        self._modules: dict[str, ast.Module] = {}
        for name in (str(survey.script.resolve()), *survey.answer.modules):
            with suppress(OSError, SyntaxError, ValueError, RecursionError):
                self._modules[name] = ast.parse(Path(name).read_bytes())
        self.loops = [
            node
            for file, line in survey.answer.calls
            for node in ast.walk(self._modules.get(file) or ast.Pass())
            if isinstance(node, _LOOPS) and node.lineno < line <= (node.end_lineno or 0)
        ]
        """The loops around the first update, the outermost first."""
        self.texts = [
            text
            for module in self._modules.values()
            for text in _texts(module, Text(text="", function=module))
        ]

    def has_keyword(self, *names: str) -> bool:
        nodes = (node for module in self._modules.values() for node in ast.walk(module))
        return any(isinstance(node, ast.keyword) and node.arg in names for node in nodes)

    def imports(self, name: str) -> bool:
        """Whether a module has imported the name. A function may never do so."""
        nodes = (node for module in self._modules.values() for node in _own_nodes(module))
        return any(isinstance(node, ast.alias) and node.name == name for node in nodes)

    def names_in_outer_loop(self) -> set[str]:
        """Returns the names that say how often the outermost loop runs."""
        loop = self.loops[0] if len(self.loops) > 1 else None
        return _names_in(loop.iter) if isinstance(loop, ast.For) else set()

    def is_among_batches(self, text: Text) -> bool:
        """Whether it is given inside an epoch, or by a function that is called there."""
        return len(self.loops) > 1 and self._is_inside(text, self.loops[1])

    def is_after_training(self, text: Text) -> bool:
        """Whether it lies in the function of the outermost loop, but not in that loop."""
        is_beside = self.loops and self.loops[0] in _own_nodes(text.function)
        return bool(is_beside) and not self._is_inside(text, self.loops[0])

    def _is_inside(self, text: Text, loop: ast.AST) -> bool:
        calls = (node.func for node in ast.walk(loop) if isinstance(node, ast.Call))
        called = {name for call in calls for name in _names_in(call)}
        return loop in text.loops or getattr(text.function, "name", None) in called


def role_of_function(function: ast.AST) -> str | None:
    """Says `train` or `val`, by what it calls or else by its name. Doing both gives no role."""
    names = {getattr(node, "attr", "") for node in _own_nodes(function)}
    trains, evaluates = "backward" in names, bool(names & {"eval", "no_grad", "inference_mode"})
    if trains != evaluates and not isinstance(function, ast.Module):
        return "train" if trains else "val"
    return None if trains else role_of([getattr(function, "name", "").lower()])


def _own_nodes(function: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(function):
        if not isinstance(node, _FUNCTIONS):
            yield node
            yield from _own_nodes(node)


def _names_in(node: ast.AST) -> set[str]:
    return {getattr(each, "attr", None) or getattr(each, "id", "") for each in ast.walk(node)}


def _texts(node: ast.AST, around: Text) -> Iterator[Text]:
    if isinstance(node, ast.JoinedStr):
        parts = (p.value if isinstance(p, ast.Constant) else NUMBER for p in node.values)
        yield replace(around, text="".join(map(str, parts)))
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield replace(around, text=_PLACEHOLDER.sub(NUMBER, node.value).replace("%%", "%"))
    elif not _is_never_shown(node):
        if isinstance(node, _FUNCTIONS):
            around = Text(text="", function=node)
        elif isinstance(node, _LOOPS):
            around = replace(around, loops=(*around.loops, node))
        elif isinstance(node, ast.Call) and _SHOWING.search(" ".join(_names_in(node.func))):
            around = replace(around, is_shown=True)
        for child in ast.iter_child_nodes(node):
            yield from _texts(child, around)


def _is_never_shown(node: ast.AST) -> bool:
    """That holds for a docstring, a key that is looked up, and all that declares a flag."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Load)
    if isinstance(node, ast.Call):
        first = getattr(node.args[0], "value", None) if node.args else None
        return any(k.arg == "help" for k in node.keywords) or bool(re.match(r"--\w", str(first)))
    return isinstance(node, _NEVER_SHOWN)
