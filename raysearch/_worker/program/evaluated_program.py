"""A trial of a program that is scored by `evaluate`. A step is one saving of its model."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ..._base.files import remove
from ..clock import Moment
from ..job import LoopJob
from ..messages import Device, Segment
from ..metrics.losses import Losses
from ..observation import Observation
from ..reading import Reading
from ..saves.pairing import has_all_files
from ..saves.save import Model, Save
from ..workdir.live_files import link_file
from ..workdir.working_folder import WorkingFolder
from .evaluation import Evaluation
from .program import Program


class EvaluatedProgram:
    """Runs the program, and scores the models that it saves while it stands still."""

    def __init__(
        self,
        job: LoopJob,
        device: Device,
        segment: Segment,
        folder: WorkingFolder,
        seen: Observation,
        checkpoint: Path | None,
    ) -> None:
        self._job, self._rungs, self._folder, self._seen = job, job.rungs, folder, seen
        self._losses = Losses(seen.clock)
        self._program = Program(job, device, segment, folder, seen, checkpoint, self._losses)
        self._evaluation = Evaluation(
            settings=job.settings,
            parsers=job.parsers.evaluate,
            metric=job.metric,
            params=self._program.params,
            known=self._program.call.macros,
            folder=folder,
            device=device,
            output=self._program.output,
            inputs=seen.inputs,
        )
        self._step = self._scored = segment.start
        self._counted: set[Save] = set()
        self._savings: deque[list[Save]] = deque()
        self._unscored: list[Save] = []
        """The latest saving, if it was passed over."""
        self._has_ended = False

    @property
    def decided(self) -> dict[str, Any]:
        return self._program.decided

    @property
    def is_void(self) -> bool:
        return self._program.is_void

    @property
    def warnings(self) -> list[str]:
        return self._program.warnings

    def advance(self) -> list[Reading] | None:
        """Scores one model at most, since the next scoring may overwrite this one's pictures."""
        if not (self._savings or self._has_ended):
            self._has_ended = self._program.advance() is None
            self._savings.extend(self._new_savings())
        while self._savings:
            self._pass_over(self._savings.popleft())
            self._program.count_steps(1)
            if self.is_void:
                self._program.count_updates(self._seen.scheduled_updates)
                continue
            self._step += 1
            is_due = self._step % self._job.report_every == 0 or self._step in self._rungs
            if is_due or self._step >= self._job.steps:
                return [self._score()]
        if self._has_ended:
            return [self._score()] if self._unscored and not self.is_void else None
        return []

    def held_back(self) -> list[Moment]:
        return []

    def how_to_report(self) -> str:
        return (
            "It saved no model for `evaluate` to score. If it does save one, name that file in "
            "`checkpoint:`."
        )

    def close(self) -> None:
        self._program.close()

    def _new_savings(self) -> list[list[Save]]:
        """Returns the savings that have got all their files since the last call."""
        files, clock = self._seen.saves, self._seen.clock
        files.collect(files.unfinished[-1].at.order if files.unfinished else 0, self._has_ended, {})
        new = [save for save in files.whole if save not in self._counted]
        if clock.updates:
            is_whole = self._has_ended or clock.is_closed
            savings = [new] if is_whole and files.models.among(new) else []
            savings = self._unless_scored_at_this_count(savings)
            self._counted.update(new if is_whole else ())
        else:
            savings = files.models.savings(new)
            is_whole = has_all_files(files.models.savings(files.whole))
            if not (self._has_ended or files.is_saving_again() or is_whole):
                savings = savings[:-1]
            self._counted.update(save for saving in savings for save in saving)
        return savings

    def _unless_scored_at_this_count(self, savings: list[list[Save]]) -> list[list[Save]]:
        """A last copy of a model that has been counted is no further step."""
        counts = {save.at.update for save in self._counted if save in self._seen.saves.models}
        return [] if self._seen.clock.updates in counts else savings

    def _pass_over(self, saving: list[Save]) -> None:
        for save in self._unscored:
            save.discard()
        self._unscored = [*Model.of(saving).saves]
        for save in (save for save in self._unscored if save.kind):
            self._seen.saves.hold(save)

    def _score(self) -> Reading:
        model, self._unscored = self._unscored, []
        span, self._scored = self._step - self._scored, self._step
        at = self._seen.clock.now
        with self._standing_still(), self._seen.saves.of_another_command():
            metrics = self._evaluation.score(self._place_of(model), self._step)
        remove(self._folder.scratch / "evaluated")
        losses = self._losses.take_means(max(save.at.order for save in model))
        return Reading(metrics, at=at, model=model, span=span, losses=losses)

    @contextmanager
    def _standing_still(self) -> Iterator[None]:
        """The hook has a program wait before its next save. One without the hook is stopped."""
        group = self._program.command.group
        is_running = not (self._has_ended or self._seen.clock.is_observed)
        with group.stopped() if is_running else nullcontext():
            yield

    def _place_of(self, model: list[Save]) -> Path:
        """Returns `${checkpoint}`: the program's own file, or our copy if that is gone."""
        models = self._seen.saves.models
        path = models.path_of(model)
        main = next(save for save in models.among(model) if save.name.is_relative_to(path))
        if all(map(self._seen.saves.is_in_place, models.among(model))):
            return [main.path, *main.path.parents][len(main.name.parts) - len(path.parts)]
        for save in (save for save in model if save.copy and not save.is_gone):
            link_file(save.copy, self._folder.scratch / "evaluated" / save.name)  # type: ignore[arg-type]
        return self._folder.scratch / "evaluated" / path
