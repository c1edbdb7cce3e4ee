"""The console, and values as people read them."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console, RenderableType
from rich.text import Text

_consoles: list[Console] = []


def console() -> Console:
    """Return the standard output's console, even while a study has redirected that stream."""
    return _consoles[-1] if _consoles else new_console()


@contextmanager
def fixed_console() -> Iterator[None]:
    _consoles.append(console())
    try:
        yield
    finally:
        _consoles.pop()


class _Console(Console):
    """A Rich console that outlives a closed pipe."""

    def on_broken_pipe(self) -> None:
        """Drop further output. Rich would exit, so `raysearch tune | head` would stop a study."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        self.quiet = True


def new_console(stderr: bool = False) -> Console:
    file = sys.stderr if stderr else sys.stdout
    return _Console(
        file=file,
        markup=False,
        highlight=False,
        emoji=False,
        force_jupyter=False,
        width=None if file.isatty() else 200,  # wide enough that a pipe gets whole rows
    )


def say(content: RenderableType = "", style: str = "") -> None:
    if isinstance(content, str):
        console().print(plain(content, style), soft_wrap=True)
    else:
        console().print(content)


def plain(text: object, style: str = "") -> Text:
    """Return text with no markup, and no control characters for the terminal to act on."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(text)), style)


def number(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(number, value))}]"
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def counted(count: float, noun: str) -> str:
    amount = f"{count:.12g}"
    return f"{amount} {noun}" if 0 < count <= 1 else f"{amount} {noun}s"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02d}m"
    return f"{minutes}m{seconds:02d}s" if minutes else f"{seconds}s"


def shown(path: Path) -> str:
    """Return a path relative to this folder if it lies in it, unless a command would misread it."""
    short = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return str(path.absolute()) if short.startswith(("-", "~")) else short


def command(*words: object) -> str:
    """Return a command that can be pasted into a shell whose PATH may not have raysearch."""
    own = Path(sys.executable).with_name("raysearch")
    on_path = shutil.which("raysearch")
    same = on_path and own.exists() and os.path.samefile(on_path, own)  # noqa: PTH121
    program = shown(own) if own.exists() and not same else "raysearch"
    return shlex.join([program, *(shown(w) if isinstance(w, Path) else str(w) for w in words)])
