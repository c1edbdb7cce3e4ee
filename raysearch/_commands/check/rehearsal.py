"""Runs one trial in the foreground, as a study would, for as long as there is more to learn."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from ..._base import gpus
from ..._base.console import counted, number
from ..._base.errors import InputError, StudyError
from ..._driver.jobs import job_for
from ..._space.code_kind import CodeKind
from ..._space.params.points import complete_point
from ..._space.params.suggested import leaf_of
from ..._space.space import Space
from ..._space.yaml.macros import expand_params
from ..._study.problem.reads import FilesRead
from ..._study.trial import NO_MODEL
from ..._study.trial_files import Checkpoint
from ..._worker.job import ClassJob, Job
from ..._worker.messages import (
    Cause,
    Completed,
    Decided,
    Device,
    End,
    Failed,
    ModelSaved,
    ModelsWithdrawn,
    Notice,
    Paused,
    Reported,
    Result,
    Resumed,
    Runner,
    Segment,
    StartOver,
    Stopped,
    Suggestion,
    Waiting,
)
from ..._worker.program.imposed import UPDATES
from ..._worker.program.program import REPORTS_ITSELF, SOURCE
from ..._worker.runners import make_runner
from ..._worker.workdir.live_files import files_under
from .findings import Findings
from .foreground import showing_output
from .length import Epoch, judge_length, reports_an_epoch
from .log import read_log

_REPORTS = 2
_ASSUMED_UPDATES = 1000
_CHEAP_S = 10
"""A trial that has shown no model yet runs on to its end, if that takes no longer than this."""
_TRACEBACK_BYTES = 2**16
_FAILED_TO_RESUME = (
    "It failed when it was resumed. Mend that in the code, or remove `resume` and "
    "`search.forkable`: weak trials are then still stopped early."
)


class Rehearsal:
    """The first trial of a space, in a scratch folder."""

    def __init__(self, space: Space, scratch: Path) -> None:
        self._space, self._scratch, self.found = space, scratch, Findings()
        self._every = 1 if space.kind.has_own_loop else space.report_every
        self._segment = Segment(
            trial="trial-0000",
            params=space.first[0] if space.first else complete_point(space.tree, None, {}),
            seed=space.settings.search.seed,
            stop=min(space.steps, _REPORTS * self._every),
            folder=scratch / "trials" / "trial-0000",
        ).following(space.recipe)
        self._step, self._step_s = 0, 0.0
        self._epochs: list[Epoch] = []
        self._checkpoint: Checkpoint | None = None

    def run(self, as_json: bool) -> Findings:
        space, segment, found = self._space, self._segment, self.found
        segment.folder.mkdir(parents=True)
        trial = {"seed": segment.seed, "steps": space.steps, "trial_dir": str(segment.files.saved)}
        found.params = (
            expand_params(segment.params, trial) if space.kind.has_own_loop else segment.params
        )
        imposed = space.settings.impose_schedule
        if imposed and not imposed.updates and space.steps > _REPORTS:
            segment.decided[UPDATES] = _ASSUMED_UPDATES
            found.notes.append(
                f"The schedule was laid over {_ASSUMED_UPDATES} updates. A study counts them first."
            )
        with (
            _device_for(space) as device,
            job_for(space, True, self._scratch) as job,
            showing_output(segment.files.output, space.kind is CodeKind.PROGRAM, to_stderr=as_json),
            closing(
                make_runner(replace(_uncompiled(job), report_every=self._every), device)
            ) as runner,
        ):
            end = self._rehearse(runner)
        self._conclude(end)
        return found

    def _rehearse(self, runner: Runner) -> End:
        while isinstance(end := self._run(runner, self._segment), StartOver | Failed):
            if isinstance(end, Failed):
                if not end.was_tuned:
                    return end
                self.found.notes.append("It failed with a tuned step, so it gets plain ones.")
                self._segment = replace(self._segment, plain=True)
            self.found.reports, self._epochs, self._step = [], [], 0
        if self._space.settings.resume and isinstance(end, Waiting):
            self.found.resume = (
                f"It saved no model with report {self._step}, so it could not be paused there."
            )
        if self._space.settings.resume and isinstance(end, Paused):
            self.found.resume = f"It was paused at report {self._step}, and made no further one."
            end = self._run_on(runner, patience_s=float("inf"))
            if isinstance(end, Failed):
                self.found.resume = _FAILED_TO_RESUME
        shown = len(self.found.reports)
        while (
            self._space.kind.has_own_loop
            and isinstance(end, Waiting)
            and (wait_s := self._worth_waiting)
        ):
            step, end = self._step, self._run_on(runner, wait_s)
            if self._step == step:
                break
        del self.found.reports[shown:]
        return end

    @property
    def _worth_waiting(self) -> float | None:
        """How long to wait for one more report, or None if it would show nothing new."""
        if self._epochs and reports_an_epoch(self._epochs) is None:
            is_in_first_epochs = len({number for number, _ in self._epochs}) < 3
            if is_in_first_epochs and not self._space.endless:
                return 3 * self._step_s + 2
        left = 1 if self._space.endless else self._space.steps - self._step
        is_cheap = max(left, self._step) * self._step_s < _CHEAP_S
        return 3 * self._step_s + 2 if is_cheap and not self.found.model else None

    def _run_on(self, runner: Runner, patience_s: float) -> End:
        start, checkpoint = self._step, self._checkpoint
        further = replace(self._segment, start=start, stop=start + 1, checkpoint=checkpoint)
        return self._run(runner, replace(further, patience_s=patience_s))

    def _run(self, runner: Runner, segment: Segment) -> End:
        """Notes what a segment gives, and returns how it ended."""
        found = self.found
        for result in self._answering(runner, segment):
            match result:
                case Reported(report, checkpoint):
                    found.reports.append(report.metrics)
                    self._step, self._step_s = report.step, max(report.seconds, 0.001)
                    self._epochs += [result.epoch] if result.epoch else []
                    if checkpoint and self._space.kind.has_own_loop:
                        found.model = "what it passes to raysearch.report"
                case ModelSaved():
                    self._checkpoint = result.checkpoint
                    found.model = result.path or "what it passes to raysearch.report"
                    found.model_files = sorted(
                        str(n) for n, _ in files_under(result.checkpoint.weights)
                    )
                case ModelsWithdrawn():
                    found.model, found.model_files = None, []
                case Resumed():
                    found.resume = _describe(result, segment.start)
                case Decided(key, value):
                    segment.decided[key] = value
                case FilesRead():
                    found.read = result
                case Notice(text):
                    found.notes.append(text)
        assert isinstance(result, End)
        return result

    def _answering(self, runner: Runner, segment: Segment) -> Iterator[Result]:
        """Runs a segment, and gives an Optuna objective the middle of each range that it names."""
        while True:
            for result in runner.run(segment):
                if not (isinstance(result, Waiting) and result.question):
                    yield result
            if not (isinstance(result, Waiting) and result.question):
                return
            answer: Any = []
            if isinstance(result.question, Suggestion):
                name, given = result.question.name, self._space.first[:1] or [{}]
                leaf = self._space.tree.get(name, leaf_of(name, result.question.distribution))
                answer = complete_point({name: leaf}, None, given[0])[name]
                self.found.params = {**(self.found.params or {}), name: answer}
            segment = replace(segment, start=self._step, answer=answer)

    def _conclude(self, end: End) -> None:
        space, found, decided = self._space, self.found, self._segment.decided
        found.source = "report" if decided.get(REPORTS_ITSELF) else decided.get(SOURCE)
        if space.settings.evaluate:
            found.source = "evaluate"
        if space.kind is CodeKind.PROGRAM:
            self._add_from_output()
        if isinstance(end, Failed):
            found.error = self._error_of(end)
            return
        if isinstance(end, Stopped) and end.own_reason:
            found.notes.append(end.own_reason)
            return
        if has_ended := isinstance(end, Completed):
            assert isinstance(end, Completed)
            found.notes += end.warnings
            found.late = end.metrics | end.returned
            if end.returned:
                values = (f"{name}={number(value)}" for name, value in end.returned.items())
                found.notes.append(f"The objective returned, or set: {'  '.join(values)}.")
        if space.kind is CodeKind.CLASS:
            return
        if not found.model:
            found.notes.append(NO_MODEL if has_ended else _no_model_yet(self._step))
        is_cut_short = isinstance(end, Completed) and end.cut_short
        length = judge_length(space, self._epochs, self._step, has_ended and not is_cut_short)
        found.length = length.text
        if length.is_too_short:
            found.error = InputError(f"Every trial would be cut short. {length.text}")

    def _add_from_output(self) -> None:
        """Adds the command, with which a program's output begins, and a line with the metric."""
        found, output = self.found, self._segment.files.output
        if not output.exists():
            return
        with output.open(encoding="utf-8", errors="replace") as file:
            found.command = file.readline().removeprefix("$ ").strip()
        if found.source and found.source.startswith("stdout"):
            (self._scratch / "again").mkdir()
            found.sample = read_log(self._space, output, self._scratch / "again").sample

    def _error_of(self, end: Failed) -> InputError | StudyError:
        if end.cause in (Cause.SETUP, Cause.FATAL):
            return InputError(end.error)
        lines = []
        if self._space.kind is not CodeKind.PROGRAM:
            lines = self._segment.files.last_lines(count=500, most_bytes=_TRACEBACK_BYTES)
        start = next(
            (i for i, line in enumerate(lines) if line.startswith("Traceback")), len(lines)
        )
        return StudyError("\n".join([f"the trial failed: {end.error}", *lines[start:]]))


def _describe(resumed: Resumed, step: int) -> str:
    paused = f"It was paused at report {step}, and resumed."
    if resumed.faults:
        return " ".join([paused, *resumed.faults])
    if resumed.has_same_weights:
        return f"{paused} Training went on from the same update."
    epoch = "" if resumed.repeats_epoch is None else " It went on with the next epoch."
    return f"{paused}{epoch} Its weights cannot be seen, so it is not known that it loaded them."


def _no_model_yet(step: int) -> str:
    return (
        f"No model was saved together with its first {counted(step, 'report')}. If none ever is, "
        "a trial's score is its last report, and its model is its files as they end."
    )


@contextmanager
def _device_for(space: Space) -> Iterator[Device]:
    """With `gpus: 0` the code sees no GPU, as in a study."""
    if space.settings.resources.gpus == 0:
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES=""):
            yield Device()
    elif space.kind is CodeKind.PROGRAM:
        yield Device("cuda:0") if gpus.visible_count() else Device()
    elif usable := gpus.usable()[0]:
        yield Device(f"cuda:{gpus.seen_by_torch().index(usable[0])}")
    else:
        yield Device()


def _uncompiled(job: Job) -> Job:
    """Compiling takes minutes, which a rehearsal would never win back."""
    return replace(job, compile=False) if isinstance(job, ClassJob) else job
