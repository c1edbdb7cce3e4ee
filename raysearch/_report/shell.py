"""Writes the shell command that runs a program's trial again, without raysearch."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._base.passwords import hide_password
from .._space.program.command import PARAMS_FILE, command_line, passed_params
from .._space.program.flags import to_json
from .._space.settings import Settings
from .._space.yaml.macros import expand, expand_params, macros_in
from .._study.program_parser import stored_parser
from .._study.trial import TrialRecord
from .data import ReportData
from .shell_recipe import recipe_commands, trial_with

_KEYS = ("command", "wandb", "config", "resume", "checkpoint", "impose_schedule")


@dataclass(frozen=True)
class ShellCommand:
    """The shell command that runs a program's trial again."""

    text: str
    lacks_schedule: bool
    """The trial ran under an imposed schedule, which the program alone does not apply."""


def shell_command(data: ReportData, trial: TrialRecord) -> ShellCommand | None:
    """Return None for a class or a function. The command writes nothing into the study."""
    if not data.document or not (command := data.document.data.get("command")):
        return None
    stored, output = data.document.data, f"rerun-{trial.name}"
    home = Path(stored.get("folder") or data.study.manifest.folder)
    settings = Settings.model_validate({key: stored[key] for key in _KEYS if key in stored})
    known = {"seed": trial.seed, "steps": data.study.manifest.steps, "trial_dir": output}
    macros = set(macros_in([command, settings.resume, trial.params]))
    # A variable may hold a key, so the command names it for the shell in place of its value.
    variables = {
        name: f"\0{name.partition(':')[2]}\0" for name in macros if name.startswith("envvar:")
    }
    hidden = {key: expand(getattr(settings, key), variables) for key in ("command", "resume")}
    settings, records = settings.model_copy(update=hidden), data.study.records
    if settings.config and not all(trial_with(s.params, trial, records) for s in trial.recipe):
        return None  # a replay keeps only the config of its last stage
    parser = stored_parser(data.folder, trial)

    def lines(values: dict[str, Any], more: Mapping[str, Any]) -> list[str]:
        params, given = expand_params(values, known), {**known, **more}
        found = [f"cd {shlex.quote(str(home))}"]
        if "trial_dir" in macros or "args_json_file" in macros:
            found.append(f"mkdir -p {output}")
        if "args_json_file" in macros:
            text = shlex.quote(to_json(passed_params(settings, params)))
            found.append(f"printf %s {text} > {output}/{PARAMS_FILE}")
        if settings.config:
            # Beside the base, the relative paths in the copy still hold.
            base = Path(settings.config)
            given["config"] = copy = str(base.with_name(f"{output}.{base.name}"))
            reader = _config_reader(data, trial_with(values, trial, records) or trial, base, output)
            found.append(f"{reader} > {shlex.quote(copy)}")
        words = command_line(settings, params, given, parser)
        return [*found, " ".join(map(_quoted, words))]

    if trial.recipe:
        text = recipe_commands(trial, data.folder.files(trial), output, settings.checkpoint, lines)
    else:
        text = " &&\n".join(lines(trial.params, {}))
    return ShellCommand(hide_password(text), settings.impose_schedule is not None)


def _config_reader(data: ReportData, trial: TrialRecord, base: Path, output: str) -> str:
    """Return a command that prints the trial's config, with `output` in place of its folder."""
    files = data.folder.files(trial).saved
    stored = files / base
    if not (stored.is_file() and stored.resolve().is_relative_to(files)):
        stored = files / base.name
    if "trial_dir" not in macros_in(trial.params):
        return shlex.join(["cat", str(stored)])
    pattern = re.sub(r"[\[.*^$\\]", r"\\\g<0>", str(files))
    return shlex.join(["sed", f"s|{pattern}|{output}|g", str(stored)])


def _quoted(word: str) -> str:
    """Quote a word for a shell. A name between two null characters becomes a variable."""
    parts = word.split("\0")
    pieces = [
        f'"${{{part}}}"' if index % 2 else shlex.quote(part)
        for index, part in enumerate(parts)
        if part
    ]
    return "".join(pieces) or "''"
