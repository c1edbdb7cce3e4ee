"""How one run of a program gets its parameters: its words, its files and its environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._base.errors import InputError
from ..._base.files import write_whole
from ..._space.program.command import PARAMS_FILE, command_line, config_values, passed_params
from ..._space.program.config_file import ConfigFile
from ..._space.program.flags import Unpassable, to_json
from ..._space.program.parsers import Parser
from ..._space.settings import Settings
from ..._space.yaml.macros import macros_in
from ..._trainable.schedule import Schedule
from ..reading import Failure
from .imposed import ImposedSchedule


@dataclass(frozen=True)
class Invocation:
    words: list[str]
    macros: dict[str, Any]
    """The values that the trial has for them."""
    schedule: ImposedSchedule | None = None


def invocation(
    settings: Settings,
    params: Mapping[str, Any],
    trial: Mapping[str, Any],
    parser: Parser,
    *,
    home: Path,
    cwd: Path,
    checkpoint: Path | None = None,
    step: int = 0,
    decided: Mapping[str, Any] | None = None,
    relocate: Callable[[str], str] = str,
) -> Invocation:
    """Writes the files that the command names, and gives the command. Raises `Failure`.

    `trial` holds the values of `${seed}`, `${steps}` and `${trial_dir}`. The project is read in
    `home`, and the program runs in `cwd`. With a `checkpoint`, it resumes from report `step`.
    `relocate` makes the absolute paths in the config's text lead to `cwd`.
    """
    known = {**trial, "step": step}
    if checkpoint is not None:
        known["checkpoint"] = str(checkpoint)
    try:
        if settings.config:
            text = ConfigFile(home / settings.config).with_values(config_values(settings, params))
            trial_dir = Path(trial["trial_dir"])
            known["config"] = _write_config(settings, relocate(text), home, cwd, trial_dir)
        words = command_line(settings, params, known, parser)
    except (InputError, Unpassable) as error:
        raise Failure(str(error)) from error
    if "args_json_file" in macros_in(settings.command):
        text = to_json(passed_params(settings, params), indent=2)
        write_whole(Path(trial["trial_dir"], PARAMS_FILE), text.encode())
    if settings.impose_schedule is None:
        return Invocation(words, known)
    given, start = settings.impose_schedule.updates, None if checkpoint is None else step
    schedule = Schedule.model_validate(params["schedule"])
    return Invocation(
        words, known, ImposedSchedule(schedule, given, decided or {}, trial["steps"], start)
    )


def _write_config(settings: Settings, text: str, home: Path, cwd: Path, trial_dir: Path) -> str:
    """Writes the trial's copy of the config, and gives its path.

    In a working folder of the trial's own, the copy takes the place of the base. So it is found by
    a program that knows where its config lies, and the relative paths in it still hold.
    """
    assert settings.config
    base, place, own = home / settings.config, cwd / settings.config, cwd.resolve()
    in_place = own != home.resolve() and place.parent.resolve().is_relative_to(own)
    target = place if in_place else trial_dir / place.name
    mode = base.stat().st_mode & 0o066 | 0o600  # a private config may hold keys
    write_whole(target, text.encode(), mode)
    return settings.config if in_place else str(target)
