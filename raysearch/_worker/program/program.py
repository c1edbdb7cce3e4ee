"""A trial of a `command`: an unchanged program, whose metrics are read as it runs."""

import os
import re
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._base.environment import search_path
from ..._base.passwords import hide_password
from ..._space.macros import expand, macros_in
from ..messages import Device, Job, Segment
from ..metrics import MetricReader
from ..output import OutputFile
from ..reading import Failure, Reading
from ..workdir.working_folder import WorkingFolder
from .invocation import UPDATES, invocation
from .process import ProcessGroup

_SOURCE = "metric_from"
_SECRET = re.compile(r"envvar:(.*(?:key|token|secret|password).*)", re.IGNORECASE)


class Program:
    """Starts the program. With a `checkpoint`, it is given the words of `resume`."""

    def __init__(
        self,
        job: Job,
        device: Device,
        segment: Segment,
        folder: WorkingFolder,
        checkpoint: Path | None,
    ) -> None:
        assert job.own
        settings, self._steps, self._step = job.own.settings, job.steps, segment.start
        trial = {"seed": segment.seed, "steps": job.steps, "trial_dir": str(folder.files)}
        params = expand(folder.relocate(segment.params), trial)
        self._call = invocation(
            settings,
            params,
            trial,
            home=folder.project.frozen_home,
            cwd=folder.path,
            checkpoint=checkpoint,
            step=segment.start,
            decided=segment.decided,
        )
        self.counts_updates = self._call.counts_updates
        self.decided: dict[str, Any] = {}
        self.warnings: list[str] = []
        self._finished = False

        words = folder.relocate(self._call.words)
        source = segment.decided.get(_SOURCE)
        self._metrics = MetricReader(
            settings, job.metric, job.steps, params, [folder.path], folder.files, source
        )
        self._output = OutputFile(segment.files.output)
        self._output.write(f"$ {_shown(words, settings.command)}\n")
        self._output.last_line = ""
        environment = self._call.environment(_environment(folder, device))
        try:
            environment = self._metrics.environment(environment)
            self._group = folder.start(
                lambda: ProcessGroup(words, folder.path, environment, self._output)
            )
        except OSError as error:
            self._metrics.close()
            self._output.close()
            raise Failure(f"cannot run {words[0]}: {error.strerror}") from error

    def advance(self) -> list[Reading] | None:
        if self._finished:
            self._check_the_end()
            return None
        printed = self._group.printed()
        self._output.flush()
        self._finished = printed is None
        if self.counts_updates:
            return []
        if printed is None:
            readings = self._last_readings()
        else:
            readings = [reading for at, text in printed for reading in self._metrics.feed(text, at)]
            readings += self._metrics.poll()
        for reading in readings:
            reading.rates |= self._call.rates(reading.at)
        if readings and self._metrics.source:
            self.decided[_SOURCE] = self._metrics.source
        self._step += len(readings)
        return readings

    def is_sound(self) -> bool:
        return not self._group.status

    def how_to_report(self) -> str:
        return self._metrics.advice()

    def close(self) -> None:
        self._group.close()
        self._metrics.close()
        self._output.close()

    def _last_readings(self) -> list[Reading]:
        """What a crash left half printed says nothing of where the metric is to be found."""
        try:
            return self._metrics.finish(self.is_sound())
        except Failure:
            if self.is_sound():
                raise
            return []

    def _check_the_end(self) -> None:
        if status := self._group.status:
            how = f"exited with status {status}"
            if status < 0:
                how = f"was ended by a signal ({signal.strsignal(-status)})"
            last_words = f": {self._output.last_line[:300]}" if self._output.last_line else ""
            raise Failure(f"the program {how}{last_words}")
        if self.counts_updates:
            self.decided[UPDATES] = self._call.counted()
        else:
            self.warnings = self._call.finish(ran_all_steps=self._step >= self._steps)


def _environment(folder: WorkingFolder, device: Device) -> Mapping[str, str]:
    """A project that is on Python's path, or installed as editable, is imported from the copy."""
    environment = {
        **os.environ,
        "PATH": search_path(),
        "PWD": str(folder.path),
        "PYTHONUNBUFFERED": "1",
    }
    given = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    after_libraries = max((i for i, e in enumerate(sys.path) if "site-packages" in e), default=0)
    editable = [entry for entry in sys.path[after_libraries:] if folder.covers(Path(entry))]
    if given or editable:
        environment["PYTHONPATH"] = os.pathsep.join(folder.relocate(given + editable))
    if device.threads:
        environment["OMP_NUM_THREADS"] = str(device.threads)
    return environment


def _shown(words: Sequence[str], command: Sequence[str] | None) -> str:
    """Returns the command as a shell would take it. output.txt may go to a tracking server."""
    line = shlex.join(words)
    for secret in filter(None, map(_SECRET.fullmatch, macros_in(command))):
        if value := os.environ.get(secret[1]):
            line = line.replace(value, f"${secret[1]}")
    return hide_password(line)
