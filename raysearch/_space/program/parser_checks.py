"""Checks a search space against the parser that its program was found to have."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._base.errors import InputError, suggest
from ..._base.links import link
from ..checks import at_parameter, probe_params
from ..space import Space
from ..yaml.document import Document
from ..yaml.macros import macros_in
from .command import first_params, named_values, names_config, passes_flags
from .flags import Unpassable, find_flags, flag_words
from .parsers import Flag, Parser


def check_against(parser: Parser, space: Space) -> None:
    """Raises `InputError` if a parameter cannot reach the program, or a required one is missing."""
    document, settings = space.document, space.settings
    takes_flags = passes_flags(settings, parser)
    points = [first_params(space), *probe_params(space.tree)]
    for params in points:
        values = named_values(settings, link(params)) if takes_flags else {}
        is_asked_with = params is points[0] or not parser.follows_values
        _check_values(space, parser, values, refuses_unknown=is_asked_with)
        for flag in _lacking(parser, values) if is_asked_with else ():
            raise _lacks(document, parser, flag, values, takes_flags)
    if settings.config and not (names_config(settings) or parser.may_read_config):
        name = Path(settings.config).name
        raise document.error(
            ("config",), f"the program is never told of {name}. Add ${{config}} to the command."
        )


def _check_values(
    space: Space, parser: Parser, values: dict[str, Any], refuses_unknown: bool
) -> None:
    is_sweep = space.settings.wandb  # the program may read what it drops from `wandb.config`
    takes_others = any(flag.form == "rest" for flag in parser.flags) or not parser.complete
    takes_others = takes_others or bool(is_sweep and parser.drops_others) or not refuses_unknown
    options = [option for flag in parser.flags for option in flag.options]
    for name, value in values.items():
        # argparse also takes the start of a flag's name.
        known = find_flags(parser, name) or any(o.startswith(f"--{name}") for o in options)
        if not (takes_others or known or value is None):
            names = [flag.dest for flag in parser.flags]
            message = f"the program has no flag --{name}. {suggest(name, names)}"
            if is_sweep:
                message += " If it reads only wandb.config, pass none: write ${no_args}."
            raise at_parameter(space.document, name, message)
        try:
            if not any(macros_in(value)):
                flag_words(parser, name, value)
        except Unpassable as error:
            raise at_parameter(space.document, name, f"{error}.") from None


def _lacking(parser: Parser, values: dict[str, Any]) -> Iterator[Flag]:
    given = [name for name, value in values.items() if value is not None]
    options = {option for name in given for f in find_flags(parser, name) for option in f.options}
    dests = {flag.dest for name in given for flag in find_flags(parser, name)}
    for flag in parser.flags:
        is_abbreviated = any(o.startswith(f"--{name}") for o in flag.options for name in given)
        if flag.required and not (
            flag.dest in dests or options & {*flag.options} or is_abbreviated
        ):
            yield flag


def _lacks(
    document: Document, parser: Parser, flag: Flag, values: dict[str, Any], takes_flags: bool
) -> InputError:
    if flag.form == "subcommand":
        choices = ", ".join(map(str, flag.choices))
        return document.error(("command",), f"the program needs a subcommand. Add one: {choices}.")
    needs = f"the program requires {flag.spelling}"
    for name in (name for name in values if flag in find_flags(parser, name)):
        return at_parameter(document, name, f"{needs}, and this has no value. Fill it in.")
    where = f"`{flag.dest}` under params, or add it to" if takes_flags else "it in"
    return document.error(("command",), f"{needs}. Give {where} the command.")
