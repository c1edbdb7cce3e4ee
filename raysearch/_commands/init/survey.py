"""Runs a script up to its first update, with the words that it needs to get there."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..._asking.answer import Answer
from ..._asking.run import Question, ask, working_folder
from ..._base.errors import InputError
from ..._hook.asking.question import TRAINING
from ..._space.program.config_file import SUFFIXES
from ..._space.program.parsers import Flag, Parser
from ..._space.settings import Settings
from ..._worker.metrics.words import role_of
from .names import kind_of_metric

_REPORTS = 3
"""A number that has had so many values is a report, and no setting that the script echoes."""


@dataclass(frozen=True)
class Survey:
    """A script's answer to one command."""

    script: Path
    arguments: tuple[str, ...]
    answer: Answer

    @property
    def command(self) -> list[str]:
        return ["python", self.script.as_posix(), *self.arguments]

    @cached_property
    def parser(self) -> Parser:
        return self.answer.parser()

    def with_more(self, *words: str) -> "Survey":
        return run_script(self.script, [*self.arguments, *words])

    def has_read(self, file: Path) -> bool:
        return file.resolve() in (Path(name).resolve() for name in self.answer.read)


def survey(script: Path, arguments: Sequence[str], config: Path | None) -> Survey:
    """Adds the subcommand that trains, and the words that pass `config`, where they are lacking."""
    found = run_script(script, arguments)
    while word := _subcommand_to_add(found.parser):
        before, found = found, found.with_more(word)
        if found.parser.subcommands == before.parser.subcommands:
            break
    if not config or found.has_read(config) or not (found.answer.stages or _has_begun(found)):
        return found
    if any(word.endswith(config.name) for word in arguments):
        return found
    for words in _ways_to_pass(config, found):
        if (told := found.with_more(*words)).has_read(config) or _lacks_others(told):
            return told
    raise InputError(
        f"{script} never opened {config}. Show how it is passed, as in: raysearch init {script} "
        f"-- --config {config}"
    )


def run_script(script: Path, arguments: Sequence[str]) -> Survey:
    words = ["python", script.as_posix(), *arguments]
    settings = Settings(command=words)
    question = Question(words=words, script=script, is_enough=_reports_already, until=TRAINING)
    with working_folder(settings, Path.cwd()) as folder:
        return Survey(script, tuple(arguments), ask(question, settings, folder))


def _reports_already(answer: Answer) -> bool:
    """A script with no torch optimiser makes no update that we see, so its reports end the run."""
    values = defaultdict(set)
    for field in (field for record in answer.records for field in record.fields):
        if kind_of_metric(field.name) and not answer.has_optimizer:
            values[field.name, field.tags].add(field.value)
    answer.has_trained |= any(len(each) >= _REPORTS for each in values.values())
    return answer.has_trained


def _has_begun(found: Survey) -> bool:
    """Whether the script got past its imports. One that lacks `sys.argv[1]` fails just after."""
    return not re.search("ModuleNotFoundError|ImportError", found.answer.failure)


def _lacks_others(found: Survey) -> bool:
    return any(flag.required for flag in found.parser.flags) and not found.answer.values


def _subcommand_to_add(parser: Parser) -> str | None:
    for flag in parser.flags:
        if flag.form == "subcommand" and flag.level == len(parser.subcommands):
            names = [str(choice) for choice in flag.choices]
            training = [name for name in names if role_of([name]) == "train" or name == "fit"]
            if training or len(names) == 1:
                return min(training or names, key=len)
            if flag.required:
                raise InputError(
                    f"Say which subcommand trains, after two hyphens: {', '.join(names)}. For "
                    f"example: raysearch init train.py -- {names[0]}"
                )
    return None


def _ways_to_pass(config: Path, found: Survey) -> Iterator[list[str]]:
    """Yields words that may tell the script of the file, the likeliest first."""
    if found.answer.takes_overrides:
        yield ["--config-dir", config.parent.as_posix(), "--config-name", config.stem]
        return

    def likelihood(flag: Flag) -> tuple[bool, ...]:
        usual = Path(str(flag.default))
        is_beside = usual.suffix in SUFFIXES and usual.parent.resolve() == config.parent.resolve()
        is_named = bool(re.search(r"conf|cfg|\bopt", " ".join([flag.dest, *flag.options])))
        return is_beside, is_named, flag.required, usual.suffix in SUFFIXES

    texts = [f for f in found.parser.flags if f.form == "value" and f.type not in ("int", "float")]
    for flag in sorted(texts, key=likelihood, reverse=True):
        if any(likelihood(flag)):
            yield [flag.spelling, config.as_posix()] if flag.options else [config.as_posix()]
    if not found.answer.stages:
        yield [config.as_posix()]
