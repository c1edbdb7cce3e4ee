"""Keeps how a study's program takes its parameters, so that its command can be shown later."""

import shlex
from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter

from .._base.files import write_whole
from .._base.nested import flatten
from .._space.program.parsers import Flag, Parser
from .._space.space import Space
from .folder import StudyFolder
from .trial import TrialRecord

_PARSER = TypeAdapter(Parser)


def keep_parser(folder: StudyFolder, space: Space) -> None:
    """Only a switch needs its default. That of another flag may be a key from the environment."""
    if space.parsers:
        parser = space.parsers.command
        flags = [f if f.form == "switch" else replace(f, default=None) for f in parser.flags]
        write_whole(folder.parser, _PARSER.dump_json(replace(parser, flags=tuple(flags))))


def stored_parser(folder: StudyFolder, trial: TrialRecord) -> Parser:
    """An older study has none, but a trial's output begins with the command that it was given."""
    with suppress(OSError, ValueError):
        return _PARSER.validate_json(folder.parser.read_bytes())
    with suppress(OSError, ValueError), folder.files(trial).output.open(errors="replace") as file:
        return _as_shown_by(shlex.split(file.readline()), flatten(trial.params))
    return Parser()


def _as_shown_by(words: list[str], values: dict[str, object]) -> Parser:
    flags = []
    for name, value in values.items():
        if any(word.startswith(f"{name}=") for word in words):
            return Parser(hydra=True)
        spellings = (f"--{name}", f"--{name.replace('_', '-')}")
        if joined := [s for s in spellings if any(word.startswith(f"{s}=") for word in words)]:
            flags.append(Flag(options=(joined[0],), dest=name))
        elif isinstance(value, bool):
            shown = [s for s in (*spellings, f"--no-{spellings[1][2:]}") if s in words]
            const = value if shown else not value
            options = (*shown, *spellings)[:1]
            flags.append(
                Flag(options=options, dest=name, form="switch", const=const, default=not const)
            )
        elif alone := [spelling for spelling in spellings if spelling in words]:
            flags.append(Flag(options=(alone[0],), dest=name, form="list"))
    return Parser(flags=tuple(flags))
