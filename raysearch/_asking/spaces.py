"""Gives a search space the parser of its program, and checks the one against the other."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any

from .._hook.asking.question import OVERRIDES, PARSER, TRAINING
from .._space.checks import probe_params
from .._space.program.command import (
    bare_settings,
    evaluate_settings,
    first_params,
    named_values,
    names_config,
    passes_flags,
)
from .._space.program.flags import find_flags
from .._space.program.parser_checks import check_against
from .._space.program.parsers import Parser, Parsers, script_of
from .._space.settings import Settings
from .._space.space import Space
from .._space.yaml.macros import expand_params
from .._worker.metrics.query import Query
from .._worker.program.invocation import invocation
from .._worker.reading import Failure
from .answer import Answer
from .kept import KeptParser
from .run import Question, ask, working_folder

_MOST_RUNS = 3
"""A parser in several stages may need the right words for one stage before it shows the next."""


def with_parsers(space: Space) -> Space:
    """Ask the space's program, unless it has been asked. Raises `InputError` if they do not fit."""
    settings = space.settings
    if space.parsers or not settings.command:
        return space
    asking = _Asking(space, settings)
    parser = asking.parser()
    check_against(parser, space)
    parsers = Parsers(parser, scoring_parsers(space))
    return replace(space, parsers=parsers, notices=(*space.notices, *asking.notices))


def scoring_parsers(space: Space) -> tuple[Parser, ...]:
    """Ask those commands of `evaluate` that are given the parameters as flags."""
    commands = (evaluate_settings(space.settings, w) for w in space.settings.evaluate or ())
    return tuple(
        _Asking(space, each).parser() if passes_flags(each, Parser()) else Parser()
        for each in commands
    )


class _Asking:
    """The runs that find the parser of one command."""

    def __init__(self, space: Space, settings: Settings) -> None:
        self._space, self._params = space, first_params(space)
        self._settings = settings = settings.model_copy(update={"resume": None})
        self._script = script_of(settings.command or (), space.folder)
        self.passes_flags = passes_flags(settings, Parser())
        points = (named_values(settings, params) for params in probe_params(space.tree))
        self._names = [*{name: None for each in points for name in each if self.passes_flags}]
        self._home = space.folder.resolve()
        self._config = settings.config and os.path.normpath(self._home / settings.config)
        self._seeks_config = bool(self._config) and not names_config(settings)
        self._metric = Query.of(space.scored_by[0])
        self.notices: list[str] = []

    def parser(self) -> Parser:
        if not self._script:
            return Parser()
        command, params = self._settings.command or [], [self._params, self._names]
        kept = KeptParser(command, self._home, self._config, params)
        if parser := kept.read():
            return parser
        parser, answer = self._ask()
        if answer.refusal:
            raise self._space.document.error(("params",), f"Hydra refuses them: {answer.refusal}")
        if answer.is_conclusive:
            kept.write(parser, [str(self._script.resolve()), *answer.modules, *answer.read])
        elif not answer.stages:
            unknown = " Its flags are not known, so each parameter is passed as --name=value."
            self.notices.append(
                f"{self._script.name} was run to learn its settings, and {answer.failure}"
                f"{'.' * (not answer.failure.endswith('.'))}{unknown * self.passes_flags}"
            )
        return parser

    def _ask(self) -> tuple[Parser, Answer]:
        parser, runs = Parser(), 0
        while True:
            before, runs = parser, runs + 1
            answer = self._run(parser, TRAINING if self._seeks_config else PARSER)
            parser = answer.parser()
            if answer.is_conclusive and not self._names_subcommand(parser):
                break
            if parser.flags == before.flags or not self.passes_flags or runs == _MOST_RUNS:
                break
        has_rest = any(flag.form == "rest" for flag in parser.flags)
        if has_rest and not all(find_flags(parser, name) for name in self._names):
            probe = self._run(replace(parser, joins_overrides=True), OVERRIDES)
            parser = replace(parser, joins_overrides=probe.splits_overrides)
        is_over = answer.has_trained or answer.has_ended
        return replace(
            parser,
            follows_values=parser.follows_values or parser.hydra or has_rest or runs > 1,
            may_read_config=self._config in answer.read or not is_over,
        ), answer

    def _names_subcommand(self, parser: Parser) -> bool:
        """Whether a parameter chooses a subcommand, whose flags the run has not shown."""
        flags = [flag for name in self._names for flag in find_flags(parser, name)]
        return any(f.form == "subcommand" and f.level == len(parser.subcommands) for f in flags)

    def _run(self, parser: Parser, until: str) -> Answer:
        assert self._script
        settings = self._settings
        with working_folder(settings, self._space.folder) as folder:
            trial = {"seed": settings.search.seed, "steps": self._space.steps}
            known: dict[str, Any] = {**trial, "trial_dir": str(folder.files)}
            params = expand_params(folder.relocate(self._params), known)

            def words(settings: Settings, parser: Parser) -> list[str]:
                return invocation(
                    settings,
                    params,
                    known | {"checkpoint": "CHECKPOINT"},  # for a command of `evaluate`
                    parser,
                    home=folder.project.frozen_home,
                    cwd=folder.path,
                    relocate=folder.relocate_text,
                ).words

            try:
                bare, whole = (
                    Counter(words(bare_settings(settings), parser)),
                    words(settings, parser),
                )
                as_overrides = words(settings, Parser(hydra=True))
            except Failure as error:
                return Answer(failure=f"cannot be given its parameters: {error}")
            question = Question(
                words=whole,
                script=self._script,
                is_enough=self._is_enough,
                until=until,
                added=[*(Counter(whole) - bare)],
                for_hydra=[*(Counter(as_overrides) - bare)],
                names=self._names,
                params=params,
            )
            return ask(question, settings, folder)

    def _is_enough(self, answer: Answer) -> bool:
        """A program with no torch optimiser shows by its first report that it trains."""
        if self._config in answer.read and not self.passes_flags:
            return True
        names = (field.name for record in answer.records for field in record.fields)
        answer.has_trained |= any(self._metric.words_for(name) is not None for name in names)
        return answer.has_trained
