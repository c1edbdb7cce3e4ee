"""Builds a trial's command line. No value is ever read for macros, or by a shell."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._base.nested import flatten, within
from ..._trainable.spec import has_schedule
from ..checks import point_params
from ..settings import Settings
from ..space import Space
from ..yaml.macros import MACRO, WORD_LISTS, expand, expand_params, macros_in
from .flags import find_flags, flag_words, for_hydra, override_words, to_json
from .parsers import Flag, Parser

PARAMS_FILE = "params.json"

_AS_FLAGS = {"args", "args_no_equals", "args_no_boolean_flags", "args_nargs"}
_HYDRA_PREFIXES = {"args_hydra": "", "args_append_hydra": "+", "args_override_hydra": "++"}


def passed_params(settings: Settings, params: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out a schedule that is imposed, which the program never sees."""
    imposed = settings.impose_schedule is not None
    return {name: value for name, value in params.items() if not (imposed and name == "schedule")}


def named_values(settings: Settings, params: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the name and the value of each flag."""
    params = passed_params(settings, params)
    if settings.wandb:  # W&B's agent passes a nested block as one value
        return {str(name): value for name, value in params.items()}
    if has_schedule(params):  # one flag, which `Schedule.model_validate_json` reads
        return flatten(params | {"schedule": to_json(params["schedule"])})
    return flatten(params)


def config_values(settings: Settings, params: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the dotted keys to set in the config: all that the command does not place itself."""
    placed = placed_names(settings)
    values = flatten(passed_params(settings, params))
    return {name: value for name, value in values.items() if not within(name, placed)}


def placed_names(settings: Settings) -> list[str]:
    """Lists the parameters that the command names as `${params.NAME}`."""
    used = macros_in(settings.command)
    return [name.removeprefix("params.") for name in used if name.startswith("params.")]


def adds_flags(settings: Settings) -> bool:
    """Whether all parameters follow the command, as they do if nothing else places them."""
    placing = ("args", "params.", "no_args")
    used = macros_in(settings.command)
    return not settings.config and not any(name.startswith(placing) for name in used)


def passes_flags(settings: Settings, parser: Parser) -> bool:
    """Whether the parameters reach the program as flags, whose form depends on its parser."""
    is_asked_for = not _AS_FLAGS.isdisjoint(macros_in(settings.command))
    return is_asked_for or (adds_flags(settings) and not parser.hydra)


def names_config(settings: Settings) -> bool:
    """Whether the command tells the program of the space's `config`."""
    path, words = Path(settings.config or ""), settings.command or ()
    return "config" in macros_in(words) or any(w.endswith((path.name, path.stem)) for w in words)


def first_params(space: Space) -> dict[str, Any]:
    """Gives the first trial's parameters, with typical values if there are no defaults."""
    return space.first[0] if space.first else point_params(space.tree, {})


def bare_settings(settings: Settings) -> Settings:
    """Gives the settings of the same command, without the flags that stand for parameters."""
    words = [word for word in settings.command or () if _AS_FLAGS.isdisjoint(macros_in(word))]
    return settings.model_copy(update={"command": [*words, "${no_args}"]})


def evaluate_settings(settings: Settings, words: Sequence[str]) -> Settings:
    """Gives the settings of one command of `evaluate`. It gets only the values that it names."""
    return settings.model_copy(update={"command": [*words, "${no_args}"], "resume": None})


def command_line(
    settings: Settings,
    params: Mapping[str, Any],
    known: Mapping[str, Any],
    parser: Parser,
) -> list[str]:
    """Gives the words to run. `known` has the trial's macros, and `checkpoint` if it resumes."""
    command = list(settings.command or ())
    resume = (settings.resume or []) if "checkpoint" in known else []
    passed, values = passed_params(settings, params), named_values(settings, params)
    used = set(macros_in(command + resume))
    macros = {
        **known,
        **{f"params.{name}": value for name, value in (flatten(params) | values).items()},
        **{name: os.environ.get(name[7:], "") for name in used if name.startswith("envvar:")},
        "args_json": to_json(passed),
        "args_json_file": Path(known["trial_dir"], PARAMS_FILE),
        "interpreter": sys.executable,
    }

    def expanded(words: Sequence[str]) -> list[str]:
        result = []
        for word in words:
            whole = MACRO.fullmatch(word)
            if whole and whole[1] in WORD_LISTS:
                result += _word_list(whole[1], flatten(passed), values, parser, command)
            else:
                result.append(_with_config(str(expand(word, macros)), settings, known))
        return result

    if not adds_flags(settings):
        is_placed = not _AS_FLAGS.isdisjoint(used) and parser.subcommands
        outer = _outer_flags(values, parser, command) if is_placed else {}
        return _before_subcommands(expanded(command + resume), outer)
    if parser.hydra:
        return expanded([*command, "${args_hydra}", *resume])
    flags, overrides = _flags(values, parser, command, joined=True)
    words = _before_subcommands(expanded(command), _outer_flags(values, parser, command))
    return [*words, *flags, *expanded(resume), *overrides]


def example_command(space: Space) -> str | None:
    """Gives the first trial's command for a shell, with typical values if there are no defaults."""
    settings = space.settings
    if not settings.command:
        return None
    known = {"seed": settings.search.seed, "steps": space.steps, "trial_dir": "TRIAL_DIR"}
    params = expand_params(first_params(space), known)
    parser = space.parsers.command if space.parsers else Parser()
    config = Path(settings.config or "")
    if config.is_absolute() or ".." in config.parts:
        config = Path("TRIAL_DIR", config.name)
    return shlex.join(command_line(settings, params, known | {"config": config}, parser))


def _word_list(
    macro: str, flat: dict[str, Any], values: dict[str, Any], parser: Parser, command: list[str]
) -> list[str]:
    if macro in _HYDRA_PREFIXES:
        return [f"{_HYDRA_PREFIXES[macro]}{name}={for_hydra(v)}" for name, v in flat.items()]
    if macro == "args_no_hyphens":
        return [f"{name}={value}" for name, value in values.items()]
    if macro == "args_key_value":
        return override_words(Parser(), flat)
    if macro in ("env", "no_args"):
        return []
    if macro in ("args_no_boolean_flags", "args_nargs"):
        parser = _assuming(parser, values, lists=macro == "args_nargs")
    flags, overrides = _flags(values, parser, command, joined=macro != "args_no_equals")
    return [*flags, *overrides]


def _assuming(parser: Parser, values: dict[str, Any], lists: bool) -> Parser:
    """Adds a switch for each boolean that the parser lacks and, if `lists`, `nargs` for a list."""
    assumed = [
        Flag(options=(f"--{name}",), dest=name, form="switch", const=True, default=False)
        if isinstance(value, bool)
        else Flag(options=(f"--{name}",), dest=name, form="list")
        for name, value in values.items()
        if isinstance(value, bool | list if lists else bool) and not find_flags(parser, name)
    ]
    return replace(parser, flags=(*parser.flags, *assumed))


def _flags(
    values: dict[str, Any], parser: Parser, command: list[str], joined: bool
) -> tuple[list[str], list[str]]:
    """Gives the flags, and the words for an argument that takes the rest as config overrides."""
    values = {n: v for n, v in values.items() if not _next_subcommand(parser, n, command)}
    rest = next((flag for flag in parser.flags if flag.form == "rest"), None)
    found = {name: find_flags(parser, name) for name in values}
    left = {name: value for name, value in values.items() if rest and not found[name]}

    def place(name: str) -> tuple[int, int]:
        """Positional arguments come first, in their order. A list would swallow those after it."""
        if not found[name]:
            return len(parser.subcommands), 1
        flag = found[name][0]
        if flag.form in ("rest", "subcommand"):
            return flag.level, 2
        if not flag.options:
            return flag.level, parser.flags.index(flag) - len(parser.flags)
        return flag.level, 0 if flag.form == "list" and left else 1

    names = sorted((name for name in values if name not in left), key=place)
    flags = [word for name in names for word in flag_words(parser, name, values[name], joined)]
    if not rest or not left:
        return flags, []
    # Given twice, an option such as --opts would lose the overrides that the command has.
    opening = rest.options[-1:] if set(rest.options).isdisjoint(command + flags) else ()
    return flags, [*opening, *override_words(parser, left)]


def _next_subcommand(parser: Parser, name: str, command: list[str]) -> str | None:
    """Gives the word of the command before which a parameter's flag must stand, if there is one."""
    levels = [flag.level for flag in find_flags(parser, name)]
    later = parser.subcommands[levels[0] :] if levels else ()
    return next((word for word in later if word in command), None)


def _outer_flags(
    values: dict[str, Any], parser: Parser, command: list[str]
) -> dict[str, list[str]]:
    """Gives the flags that belong before each subcommand, since only its parent parser has them."""
    outer = {}
    for word in parser.subcommands:
        own = {n: v for n, v in values.items() if _next_subcommand(parser, n, command) == word}
        outer[word] = _flags(own, parser, [], joined=True)[0]
    return outer


def _before_subcommands(words: list[str], outer: dict[str, list[str]]) -> list[str]:
    """A word of the same spelling after an option may be its value, as in `--mode train`."""
    for subcommand in (word for word in outer if word in words):
        values = [i for i, word in enumerate(words) if word == subcommand]
        at = next((i for i in values if not words[i - 1].startswith("-")), values[-1])
        words = [*words[:at], *outer[subcommand], *words[at:]]
    return words


def _with_config(word: str, settings: Settings, known: Mapping[str, Any]) -> str:
    """Makes a word that names the base config name the trial's copy."""
    option, equals, path = word.rpartition("=")
    if settings.config and os.path.normpath(path) == os.path.normpath(settings.config):
        return f"{option}{equals}{known['config']}"
    return word
