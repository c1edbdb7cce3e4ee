"""Hands the driver the model files that belong to each report, as they stood then."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import PurePath

from ..._study.trial_files import Checkpoint
from ..clock import Moment
from ..job import LoopJob
from ..messages import ModelSaved, ModelsWithdrawn, Segment
from ..observation import Observation
from ..reading import Reading
from ..workdir.live_files import link_file
from .pairer import Pairer
from .pairing import Pairs, Scored
from .resume_point import ResumePoint
from .save import Model, Save


class HeldModels:
    """The pairs of reports and models that one run has made, and those that the driver has."""

    def __init__(
        self, job: LoopJob, segment: Segment, seen: Observation, before: ResumePoint | None
    ) -> None:
        self._job, self._settings, self._trial = job, job.settings, segment.files
        self._seen, self._files, self._before = seen, seen.saves, before
        self._pairer = Pairer(job, segment, seen.saves, seen.clock)
        self._reports: dict[int, tuple[float, Reading]] = {}
        """The loss and the reading of each step."""
        self._named: Pairs = {}
        self._pairs: Pairs = {}
        self._handed: Pairs = {}
        self._sent, self._has_changed = segment.start, False
        self.has_news = False
        """Whether the pairs may have changed since they were last handed over."""
        self.resumable_step = 0

    @property
    def steps(self) -> frozenset[int]:
        """The steps that have a model."""
        return frozenset(self._pairs)

    @property
    def names(self) -> set[PurePath]:
        """The files of the models that have a step."""
        return {save.name for model in self._pairs.values() for save in model.saves}

    @property
    def warnings(self) -> list[str]:
        return self._pairer.warnings

    def note_report(self, step: int, loss: float, reading: Reading) -> None:
        self._pairer.reports.append(Scored(step, loss, reading.at))
        self._reports[step], self._has_changed = (loss, reading), True
        if reading.model:
            self.name(step, reading.model)

    def name(self, step: int, saves: list[Save]) -> None:
        """Records the files that are known to be a step's model, so that nothing is inferred."""
        self._named[step], self._has_changed = Model(tuple(saves)), True

    def pair(self, held_back: Callable[[], Sequence[Moment]], ended: bool) -> None:
        """Pairs what is known by now. `held_back` gives the moments of reports that may come."""
        infers = self._files.is_wanted and not self._settings.evaluate
        if infers and (self._files.unfinished or ended):
            reports = self._pairer.reports
            moments = [*(report.at for report in reports), *held_back()]
            scored = self._seen.samples_at(moments)
            followed = reports[-1].at.order if reports else 0
            self._has_changed |= self._files.collect(followed, ended, scored)
        if not (self._has_changed or ended):
            return
        self._has_changed, self.has_news = False, True
        coming = held_back()
        if first := [report.at for report in self._pairer.reports[:1]] or coming:
            self._files.models.note_first_report(min(moment.order for moment in first))
        self._pairs = self._pairer.pairs(ended, coming) if infers else dict(self._named)
        if infers and self._files.whole:
            self._pairer.discard_surplus(self._pairs, self._sent, coming)

    def is_decided(self, step: int) -> bool:
        """Returns whether it is known by now if the step has a model, and which."""
        if step in self._named or step != max(self._reports, default=0):
            return True
        clock = self._seen.clock
        return clock.has_closed(self._reports[step][1].at) if clock.updates else step in self._pairs

    def hand_over(self, sent: Collection[int]) -> Iterator[ModelSaved | ModelsWithdrawn]:
        """Stages the models of the reports that have been `sent`, if the driver would keep them."""
        self.has_news, self._sent = False, max(sent, default=self._sent)
        if not all(self._still_holds(step, model) for step, model in self._handed.items()):
            yield ModelsWithdrawn(tuple(self._handed))
            self._handed, self.resumable_step = {}, 0
        best = min([self._pairer.best_before, *(self._reports[step][0] for step in self._handed)])
        ready = [step for step in sorted(self._pairs) if step in sent]
        for step in (step for step in ready if self._handed.get(step) != self._pairs[step]):
            loss, model = self._reports[step][0], self._pairs[step]
            is_wanted = self._job.retention.wants_model(
                is_best=loss <= best,
                is_latest=step == ready[-1],
                resumable=bool(self._settings.resume),
            )
            if (is_wanted or step in self._handed) and (saved := self._stage(step, model)):
                self._handed[step], best = model, min(best, loss)
                yield saved
            for save in model.saves if step in self._named else ():
                save.discard()

    def _still_holds(self, step: int, model: Model) -> bool:
        now = self._pairs.get(step, Model(()))
        return now == model or not set(now.saves).isdisjoint(self._files.models.among(model.saves))

    def _stage(self, step: int, model: Model) -> ModelSaved | None:
        """Returns None if a file of the model was overwritten before it could be copied."""
        models = self._files.models
        saves = [s for s in model.saves if (s.kind or s.copy) and self._files.hold(s)]
        if not models.among(saves) or models.among(saves) != models.among(model.saves):
            return None
        main, path = models.scored_file(saves), models.path_of(saves)
        resumes = bool(self._settings.resume) and (model.certain or bool(self._seen.clock.updates))
        checkpoint = Checkpoint(self._trial.stage(""), self._trial.stage("") if resumes else None)
        for save in saves:
            assert save.copy
            link_file(save.copy, checkpoint.weights / save.name)
        if checkpoint.resume:
            self._resume_point(step, path, saves).write(checkpoint.resume)
            self.resumable_step = max(self.resumable_step, step)
        return ModelSaved(step, checkpoint, str(main), model.certain, str(path))

    def _resume_point(self, step: int, path: PurePath, saves: Sequence[Save]) -> ResumePoint:
        reading, until = self._reports[step][1], max(save.at.order for save in saves)
        saved = {name for name, order in self._files.first_saved.items() if order <= until}
        saved.update(str(save.name) for save in saves)
        saved.update(self._before.saved or () if self._before else ())
        epochs = [each.epoch for _, each in self._reports.values()]
        return ResumePoint(
            path=path,
            saved=sorted(saved) if self._files.is_wanted else None,
            samples=reading.samples,
            value=reading.metrics[self._job.metric],
            epoch=reading.epoch.number if reading.epoch else None,
            is_end_of_epoch=len(set(epochs)) == len(epochs),
        )
