"""Writes the shell command that runs a program's trial again, without raysearch."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from .._base.passwords import hide_password
from .._space.command import PARAMS_FILE, command_line
from .._space.macros import expand, macros_in
from .._space.parsers import read_parser
from .._space.settings import Settings
from .._study.trial import TrialRecord
from .data import ReportData

_OUTPUT = "output"
_KEYS = ("command", "wandb", "config", "impose_schedule")


@dataclass(frozen=True)
class ShellCommand:
    text: str
    lacks_schedule: bool
    """The trial ran under an imposed schedule, which the program alone does not apply."""


def shell_command(data: ReportData, trial: TrialRecord) -> ShellCommand | None:
    """Return None for a class or a function. The trial's own folder is only read from."""
    if not data.document or not (command := data.document.data.get("command")):
        return None
    stored, files = data.document.data, data.folder.files(trial).saved
    home = Path(stored.get("folder") or data.study._manifest.folder)
    settings = Settings.model_validate({key: stored[key] for key in _KEYS if key in stored})
    parser = read_parser(command, home)
    # A variable may hold a key, so the command names it for the shell in place of its value.
    kept = {name: f"\0{name[7:]}\0" for name in macros_in(command) if name.startswith("envvar:")}
    kept["args_json_file"] = str(files / PARAMS_FILE)
    settings = settings.model_copy(update={"command": _with_values(command, kept)})
    known = {"seed": trial.seed, "steps": data.study._manifest.steps, "trial_dir": _OUTPUT}
    params = expand(trial.params, known)
    if settings.config:
        in_place = files / settings.config
        is_in_place = in_place.is_file() and in_place.resolve().is_relative_to(files)
        known["config"] = in_place if is_in_place else files / in_place.name
    lines = [f"cd {shlex.quote(str(home))}"]
    if "trial_dir" in macros_in([command, trial.params]):
        lines.append(f"mkdir -p {_OUTPUT}")
    lines.append(" ".join(map(_quoted, command_line(settings, params, known, parser))))
    return ShellCommand(hide_password("\n".join(lines)), settings.impose_schedule is not None)


def _with_values(command: list[str], values: dict[str, str]) -> list[str]:
    """Fill in macros. `${no_args}` keeps a command that took a file of parameters free of flags."""
    words = [str(word) for word in expand(command, values)]
    return [*words, "${no_args}"] if "args_json_file" in macros_in(command) else words


def _quoted(word: str) -> str:
    """Quote a word for a shell. A name between two null characters becomes a variable."""
    parts = word.split("\0")
    pieces = [
        f'"${{{part}}}"' if index % 2 else shlex.quote(part)
        for index, part in enumerate(parts)
        if part
    ]
    return "".join(pieces) or "''"
