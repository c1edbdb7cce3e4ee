"""Reads what a script says of its own Optuna study, without running any of it.

Such a script may delete its storage or start a long search as soon as it runs.
"""

import ast
import symtable
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from ..._base.nested import MISSING

SUGGESTIONS = frozenset(
    f"suggest_{kind}"
    for kind in ("float", "int", "categorical", "uniform", "loguniform", "discrete_uniform")
)
"""The methods of Optuna's `Trial` that give a parameter its value."""

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class OptunaScript:
    """The syntax tree of a file that runs an Optuna study."""

    def __init__(self, file: Path, tree: ast.Module) -> None:
        self.file, self._tree = file, tree
        self._nodes = sorted(ast.walk(tree), key=lambda node: getattr(node, "lineno", 0))

    @classmethod
    def read(cls, file: Path) -> Self | None:
        """Return None for any other file, such as one that only reads a finished study."""
        try:
            source = file.read_bytes()
            suggests = any(name.encode() in source for name in SUGGESTIONS)
            script = cls(file, ast.parse(source)) if suggests or b"optuna" in source else None
        except (OSError, SyntaxError, ValueError):  # importing it gives the message
            return None
        if script is None or script.calls("optimize") or script.calls("ask"):
            return script
        return script if suggests and script.calls("create_study") else None

    def calls(self, function: str) -> list[ast.Call]:
        """List the calls of a function or a method of this name, from the top of the file."""
        return [n for n in self._nodes if isinstance(n, ast.Call) and _name_of(n.func) == function]

    def keyword(self, name: str) -> ast.expr | None:
        """Return what the first call with this keyword gives for it."""
        keywords = (node for node in self._nodes if isinstance(node, ast.keyword))
        return next((each.value for each in keywords if each.arg == name), None)

    def optimizing(self, name: str) -> ast.Call | None:
        """Return the call of `study.optimize` that is given `name`, as it is or wrapped."""
        calls = self.calls("optimize")
        return next((c for c in calls if self._leads_to(argument(c, "func", 0), name)), None)

    def value_of(self, node: ast.AST | None, depth: int = 10) -> Any:
        """Return what an expression stands for, or MISSING if only running the file would tell."""
        match node:
            case ast.Name(name) if depth:
                assigned = self._assigned_to(name)
                return self.value_of(assigned[0], depth - 1) if len(assigned) == 1 else MISSING
            case ast.Attribute(owner, member) if _name_of(owner) == "StudyDirection":
                return member.lower()
            case ast.List(items) | ast.Tuple(items):
                values = [self.value_of(item, depth) for item in items]
                return MISSING if any(value is MISSING for value in values) else values
            case ast.expr():
                try:
                    return ast.literal_eval(node)
                except (ValueError, TypeError):
                    return MISSING
        return MISSING

    def needs_main_block(self, name: str) -> bool:
        """Whether `name` is incomplete unless the block under `if __name__ == "__main__"` runs."""
        blocks = [node for node in self._tree.body if _is_main_block(node)]
        inside = _bound_by(blocks)
        if name in inside or name not in _bound_by([n for n in self._tree.body if n not in blocks]):
            return True
        call = self.optimizing(name)
        if call is None or _name_of(argument(call, "func", 0)) != name:
            return call is not None
        table = symtable.symtable(ast.unparse(self._tree), str(self.file), "exec")
        used = [symbol for symbol in _symbols_below(table) if symbol.is_global()]
        inside |= {s.get_name() for s in used if s.is_declared_global() and s.is_assigned()}
        return any(symbol.is_referenced() and symbol.get_name() in inside for symbol in used)

    def compiled(self, with_main_block: bool) -> Any:
        """Return the file's code. The module keeps its name, so that its classes can be pickled."""
        body: list[ast.stmt] = []
        for node in self._tree.body:
            is_opened = with_main_block and isinstance(node, ast.If) and _is_main_block(node)
            body += getattr(node, "body", []) if is_opened else [node]
        return compile(ast.Module(body, []), str(self.file), "exec", dont_inherit=True)

    def _assigned_to(self, name: str) -> list[ast.AST]:
        """List each expression that `name` is set to. Any other binding stands for itself."""
        values = {
            target: node.value
            for node in self._nodes
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        }
        return [values.get(n, ast.AST()) for n in self._nodes if _binds(n) == name]  # type: ignore[call-overload]

    def _leads_to(self, node: ast.AST | None, name: str, depth: int = 10) -> bool:
        """Whether an expression is the objective `name`, or hands its trial on to it."""
        match node:
            case ast.Name(other):
                assigned = self._assigned_to(other) if depth else []
                return other == name or any(self._leads_to(n, name, depth - 1) for n in assigned)
            case ast.Call(function, arguments):  # a class, a factory, `partial` or a decorator
                return any(self._leads_to(n, name, depth) for n in (function, *arguments[:1]))
            case ast.Lambda(ast.arguments(args=[trial, *_]), ast.Call() as call):
                passed = [*call.args, *(keyword.value for keyword in call.keywords)]
                return _name_of(call.func) == name and trial.arg in map(_name_of, passed)
        return False


def argument(call: ast.Call, keyword: str, position: int | None = None) -> ast.expr | None:
    """Return what a call gives for one parameter, or else its `**options`, which may hold it."""
    if position is not None and position < len(call.args):
        return call.args[position]
    given = {each.arg: each.value for each in call.keywords}
    return given.get(keyword) or given.get(None)


def _name_of(node: ast.AST | None) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _is_main_block(node: ast.AST) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.If) and ast.unparse(node.test) in tests


def _binds(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name):
            return name
        case ast.alias(name, alias):
            return alias or name.partition(".")[0]
    return node.name if isinstance(node, _DEFINITIONS) else None


def _bound_by(statements: list[Any]) -> set[str]:
    """Return the global names that these statements of a module set."""
    table = symtable.symtable(ast.unparse(ast.Module(statements, [])), "script", "exec")
    return {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}


def _symbols_below(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    for child in table.get_children():
        yield from child.get_symbols()
        yield from _symbols_below(child)
