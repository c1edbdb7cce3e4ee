"""Finds where a script's settings lie: in its flags, a composed config, a file, or its code."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._base.errors import InputError
from ..._space.program.config_file import SUFFIXES, ConfigFile
from ..._space.program.parsers import Flag
from .names import EPOCHS, RATE, UPDATES, VALIDATION_INTERVAL, WEIGHT_DECAY, last_part
from .survey import Survey

_MISSING_IN_HYDRA = "???"


@dataclass(frozen=True, eq=False)
class Setting:
    """A value that the script ran with."""

    name: str
    value: Any
    flag: Flag | None = None
    """None for a key of a config."""
    is_fixed: bool = False
    """Whether it is only known, and cannot be passed."""

    @property
    def required(self) -> bool:
        return self.flag.required if self.flag else self.value == _MISSING_IN_HYDRA

    @property
    def is_number(self) -> bool:
        is_plain = not self.flag or (self.flag.form == "value" and not self.flag.choices)
        return is_plain and type(self.value) in (int, float)


@dataclass
class Found:
    """All of a script's settings, and the config file that holds those that are no flags."""

    settings: list[Setting] = field(default_factory=list)
    config: Path | None = None


def find_settings(survey: Survey, config: Path | None) -> Found:
    answer, parser = survey.answer, survey.parser
    if answer.composed is not None:
        return Found(_of_config(answer.composed))
    flags = {f.dest: f for f in reversed(parser.flags) if f.form not in ("rest", "subcommand")}
    given = [Setting(n, _value_of(f, answer.values), f) for n, f in reversed(flags.items())]
    if config:
        return Found(given + _of_config(dict(ConfigFile(config).leaves())), config)
    if any(is_rate(setting, survey) for setting in given):
        return Found(given)
    if found := _best_file(survey):
        return Found(given + found.settings, None if parser.hydra else found.config)
    if parser.hydra or any(flag.form == "rest" for flag in parser.flags):
        held = [_of_config(each) for each in answer.configs if not each.keys() <= flags.keys()]
        if held := [each for each in held if any(is_rate(s, survey) for s in each)]:
            return Found(given + max(held, key=len))
    return Found(given or _in_code(survey))


def is_rate(setting: Setting, survey: Survey) -> bool:
    """An optimiser may have been built with another rate, which the script derives from this."""
    if not (setting.is_number and setting.value > 0 and RATE.fullmatch(last_part(setting.name))):
        return False
    return setting.value <= 1 or is_applied(setting.value, "lr", survey)


def is_applied(value: Any, key: str, survey: Survey) -> bool:
    """Whether an optimiser was built with this value for one of its own settings."""
    used = (each.get(key) for each in survey.answer.optimizers)
    return any(isinstance(each, int | float) and math.isclose(each, value) for each in used)


def reaches_optimizer(settings: dict[str, Setting], survey: Survey) -> bool:
    """Runs the script with other values, and says whether its optimiser has each, by its key."""
    changed = {key: setting.value / 2 for key, setting in settings.items()}
    words = [f"{_spelling(setting, survey)}={changed[key]}" for key, setting in settings.items()]
    again = survey.with_more(*words)
    return all(is_applied(value, key, again) for key, value in changed.items())


def _spelling(setting: Setting, survey: Survey) -> str:
    if setting.flag:
        return setting.flag.spelling
    return setting.name if survey.parser.hydra else f"--{setting.name}"


def _value_of(flag: Flag, parsed: dict[str, Any]) -> Any:
    value = parsed.get(flag.dest, flag.default)
    if isinstance(value, str) and flag.type in (
        "int",
        "float",
    ):  # a default that is yet to be parsed
        with suppress(ValueError):
            return int(value) if flag.type == "int" else float(value)
    return value


def _of_config(leaves: dict[str, Any]) -> list[Setting]:
    return [Setting(name, value) for name, value in leaves.items()]


def _best_file(survey: Survey) -> Found | None:
    """Of the files that the script opened, choose the one whose rate its optimiser got."""
    files = []
    for path in (Path(name) for name in survey.answer.read if name.endswith(SUFFIXES)):
        with suppress(InputError):  # the script wrote it, or it is a list of labels
            settings = _of_config(dict(ConfigFile(path).leaves()))
            if rates := [setting for setting in settings if is_rate(setting, survey)]:
                is_used = any(is_applied(rate.value, "lr", survey) for rate in rates)
                files.append((is_used, Found(settings, Path(os.path.relpath(path)))))
    return max(files, key=lambda each: each[0])[1] if files else None


def _in_code(survey: Survey) -> list[Setting]:
    """With no parser that we know, a variable may still follow `--name=value`. That is tried."""
    numbers = _of_config(survey.answer.numbers)
    # The first to be defined is taken. A later one, such as a scheduled rate, derives from it.
    tried = {
        key: setting
        for key, names in (("weight_decay", WEIGHT_DECAY), ("lr", RATE))
        for setting in reversed(numbers)
        if names.fullmatch(last_part(setting.name)) and setting.value
        if is_applied(setting.value, key, survey)
    }
    if "lr" not in tried or not reaches_optimizer(tried, survey):
        return []
    lengths = (EPOCHS, UPDATES, VALIDATION_INTERVAL)
    known = [s for s in numbers if any(names.fullmatch(last_part(s.name)) for names in lengths)]
    return [*reversed(tried.values()), *(Setting(s.name, s.value, is_fixed=True) for s in known)]
