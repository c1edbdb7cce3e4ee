"""How a program takes its settings. `_asking` learns that from the running program."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Form = Literal["value", "switch", "count", "list", "repeated", "rest", "subcommand"]


@dataclass(frozen=True, kw_only=True)
class Flag:
    """One argument of a program's command line."""

    options: tuple[str, ...]
    """Its spellings, such as `-b` and `--batch-size`. A positional argument has none."""
    dest: str
    """The name under which the program reads it."""
    form: Form = "value"
    const: Any = None
    """What a switch sets."""
    default: Any = None
    type: str = ""
    choices: tuple[Any, ...] = ()
    required: bool = False
    """Whether the program needs it, and the command's own words do not give it."""
    level: int = 0
    """How many subcommands come before it."""

    @property
    def spelling(self) -> str:
        return max(self.options, key=len, default=self.dest)


@dataclass(frozen=True, kw_only=True)
class Parser:
    """What is known of how a program takes its settings. The default knows nothing."""

    flags: tuple[Flag, ...] = ()
    subcommands: tuple[str, ...] = ()
    """Those that the command chooses, the outermost first."""
    complete: bool = False
    """Whether the program is sure to have no other flag."""
    drops_others: bool = False
    """Whether it ignores a flag that it does not know, where most programs refuse it."""
    follows_values: bool = False
    """Whether other values might have given another answer, as `--model` may add flags."""
    hydra: bool = False
    """Whether it takes `name=value` words in place of flags."""
    joins_overrides: bool = False
    """Whether its `rest` argument takes `KEY=VALUE`, as opposed to `KEY VALUE`."""
    may_read_config: bool = False
    """Whether it may find the space's `config` by itself."""


@dataclass(frozen=True)
class Parsers:
    """The parser of a space's `command`, and that of each command in `evaluate`."""

    command: Parser = Parser()
    evaluate: tuple[Parser, ...] = ()


def script_of(command: Sequence[str], folder: Path) -> Path | None:
    """Finds the Python file that a command runs, also behind a launcher or `-m`."""
    for before, word in zip(["", *command], command, strict=False):
        module = word.replace(".", "/")
        names = [f"{module}.py", f"{module}/__main__.py"] if before == "-m" else [word]
        for name in names:
            if name.endswith(".py") and len(name) < 255 and (folder / name).is_file():
                return folder / name
    return None
