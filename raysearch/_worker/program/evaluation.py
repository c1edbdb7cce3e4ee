"""Runs the commands of `evaluate` on one saved model, and reads their numbers."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from ..._base.errors import InputError
from ..._space.program.command import command_line, evaluate_settings
from ..._space.program.flags import Unpassable
from ..._space.program.parsers import Parser
from ..._space.settings import Settings
from ..inputs import Inputs
from ..messages import Device
from ..metrics import MetricReader
from ..observation import Observation
from ..output import OutputFile
from ..reading import Failure, Reading, Unreadable
from ..workdir.working_folder import WorkingFolder
from .command import Command


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The commands that score a trial's models, in its working folder."""

    settings: Settings
    parsers: Sequence[Parser]
    """One for each command."""
    metric: str
    params: Mapping[str, Any]
    known: Mapping[str, Any]
    """The values of the trial's macros."""
    folder: WorkingFolder
    device: Device
    output: OutputFile
    inputs: Inputs
    """Is told of the files that the commands read, which belong to the problem too."""

    def score(self, checkpoint: Path, step: int) -> dict[str, float]:
        """Runs each command in turn. Raises `Failure` if one fails, or none gives the metric."""
        known = {**self.known, "checkpoint": str(checkpoint), "step": step}
        seen = Observation(self.folder, self.settings, self.inputs)
        seen.saves.is_wanted = False
        folders = [self.folder.path, self.folder.files]
        reader = MetricReader(self.settings, self.metric, 1, folders, seen.clock)
        parsers = chain(self.parsers, repeat(Parser()))
        readings = []
        for words, parser in zip(self.settings.evaluate or [], parsers, strict=False):
            readings += self._run(words, parser, known, seen, _Unfinished(reader))
        if not any(self.metric in reading.metrics for reading in readings):
            readings += reader.finish()
        return self._one_score(readings, reader)

    def _run(
        self,
        words: Sequence[str],
        parser: Parser,
        known: Mapping[str, Any],
        seen: Observation,
        reader: "_Unfinished",
    ) -> list[Reading]:
        try:
            line = command_line(evaluate_settings(self.settings, words), self.params, known, parser)
        except (InputError, Unpassable) as error:
            raise Failure(str(error)) from error
        command = Command(
            line,
            words,
            metric=self.metric,
            reader=reader,
            seen=seen,
            folder=self.folder,
            device=self.device,
            output=self.output,
            for_hook={"config": self.params, "replace_wandb": reader.is_sweep},
        )
        with closing(command):
            readings = []
            while not command.has_ended:
                readings += command.advance()
            command.check_status("`evaluate`")
        return readings

    def _one_score(self, readings: list[Reading], reader: MetricReader) -> dict[str, float]:
        values = {
            repr(each.metrics[self.metric]) for each in readings if self.metric in each.metrics
        }
        if not values:
            raise Unreadable(f"`evaluate` ended without giving '{self.metric}'. {reader.advice()}")
        if len(values) > 1:
            raise Unreadable(
                f"`evaluate` gave {len(values)} values of '{self.metric}' for one model. Name the "
                f"one number that is its score. {reader.advice()}"
            )
        return {name: value for reading in readings for name, value in reading.metrics.items()}


class _Unfinished:
    """Lets one reader follow several commands, and choose only when all have ended."""

    def __init__(self, reader: MetricReader) -> None:
        self.take, self.feed, self.is_sweep = reader.take, reader.feed, reader.is_sweep

    def poll(self) -> list[Reading]:
        return []

    def finish(self, succeeded: bool = True) -> list[Reading]:
        return []
