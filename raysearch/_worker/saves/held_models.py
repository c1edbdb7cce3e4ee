"""Hands the driver the model files that belong to each report, as they stood then."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath

from ..._study.trial_files import Checkpoint
from ..clock import Clock, Moment
from ..messages import Job, ModelSaved, ModelsWithdrawn, Segment
from ..reading import Reading
from ..workdir.live_files import ABOVE, link_file
from . import pairing
from .kinds import Kind
from .pairing import Model, ModelFiles, Pairs, Scored
from .resume_point import ResumePoint
from .saved_files import Save, SavedFiles

NOT_TOGETHER = (
    "It was not seen to save a model together with a report. So its score is its last report, and "
    "its model is its files as they ended. To score its best report, have it save whenever it "
    "reports, or call raysearch.report(metrics, checkpoint=PATH)."
)


class CheckpointGlob:
    """The `checkpoint:` of a search space. It may name files or folders."""

    def __init__(self, pattern: str) -> None:
        pattern = pattern.removeprefix("${trial_dir}/").replace("**/", "*")
        self._pattern = str(PurePath(pattern.replace("../", f"{ABOVE}/")))

    def find(self, name: PurePath) -> PurePath | None:
        """Returns the outermost folder of the file that matches, or the file if that does."""
        paths = [*reversed(name.parents[:-1]), name]
        return next((path for path in paths if fnmatchcase(str(path), self._pattern)), None)


class HeldModels:
    """The reports and the saves of one run, and the pairs that they make so far."""

    def __init__(
        self,
        job: Job,
        segment: Segment,
        files: SavedFiles,
        clock: Clock,
        before: ResumePoint | None,
    ) -> None:
        assert job.own
        self._job, self._settings, self._trial = job, job.own.settings, segment.files
        self._files, self._clock = files, clock
        self._glob = (
            CheckpointGlob(self._settings.checkpoint) if self._settings.checkpoint else None
        )
        if glob := self._glob:
            files.is_named = lambda name: bool(glob.find(name))
        self._best_before = segment.best_loss if segment.start else math.inf
        self._was_resumed = segment.checkpoint is not None
        self._saved_before = before.saved or [] if before else []
        self.model_files = ModelFiles(Kind.NAMED if self._glob else Kind.TEXT)
        self._reports: list[Scored] = []
        self._readings: dict[int, tuple[Scored, Reading]] = {}
        self._unfinished: list[Save] = []
        self.saves: list[Save] = []
        """The whole files that may still be, or have been, part of a report's model."""
        self._first_saved: dict[str, int] = {}
        self._named: Pairs = {}
        self._pairs: Pairs = {}
        self._handed: Pairs = {}
        self._has_changed = False
        self.has_news = False
        """Whether the pairs may have changed since they were last handed over."""
        self.resumable_step = 0
        self.warnings: list[str] = []

    @property
    def steps(self) -> frozenset[int]:
        """The steps that have a model."""
        return frozenset(self._pairs)

    @property
    def names(self) -> set[PurePath]:
        """The files of the models that have a step."""
        return {save.name for model in self._pairs.values() for save in model.saves}

    @property
    def is_found_by_looking(self) -> bool:
        """Whether the hook has not told of the model's saves, so that their order is unknown."""
        if self._clock.updates:
            return False
        untold = (save in self.model_files and not save.is_told for save in self.saves)
        return not self._clock.is_observed or any(untold)

    def note_report(self, step: int, loss: float, reading: Reading) -> None:
        self._reports.append(report := Scored(step, loss, reading.at))
        self._readings[step], self._has_changed = (report, reading), True
        if reading.at.update and reading.samples:
            self._files.scored[reading.at.update] = reading.samples
        if reading.model:
            self.name(step, reading.model)

    def name(self, step: int, saves: list[Save]) -> None:
        """Records the files that the program itself has said are a step's model."""
        self._named[step], self._has_changed = Model(tuple(saves)), True

    def stop_inferring(self) -> None:
        """Records that the code says itself which model is which."""
        self._files.is_wanted, self._has_changed = False, True

    def pair(self, held_back: Callable[[], Sequence[Moment]], ended: bool) -> None:
        """Pairs what is known by now. `held_back` gives the moments of reports to come."""
        self._collect(ended)
        if not (self._has_changed or ended):
            return
        self._has_changed, self.has_news = False, True
        if not self._files.is_wanted:
            self._pairs = dict(self._named)
        elif self.saves:
            self._pairs = self._infer_at_end() if ended and self._reports else self._infer()
            self._discard_surplus(held_back())

    def is_decided(self, step: int) -> bool:
        """Returns whether it is known by now if the step has a model, and which."""
        if step not in self._readings:
            return True
        at = self._readings[step][0].at
        if step in self._named or self._reports[-1].step > step:
            return True
        return self._clock.has_closed(at) if self._clock.updates else step in self._pairs

    def hand_over(self, sent: Sequence[int] | set[int]) -> Iterator[ModelSaved | ModelsWithdrawn]:
        """Stages the models of the reports that have been `sent`, if the driver would keep them."""
        self.has_news = False
        if not all(self._still_holds(step, model) for step, model in self._handed.items()):
            yield ModelsWithdrawn(tuple(self._handed))
            self._handed, self.resumable_step = {}, 0
        best = min([self._best_before, *(self._readings[step][0].loss for step in self._handed)])
        newest = max((step for step in self._pairs if step in sent), default=0)
        for step, model in sorted(self._pairs.items()):
            if step not in sent or self._handed.get(step) == model:
                continue
            loss = self._readings[step][0].loss
            is_needed = step == newest and (self._settings.resume or self._job.score == "last")
            is_kept = is_needed or loss <= best or self._job.keeps_all or step in self._handed
            if is_kept and (saved := self._stage(step, model)):
                self._handed[step], best = model, min(best, loss)
                yield saved
            for save in model.saves if step in self._named else ():
                save.discard()

    def path_of(self, saves: Sequence[Save]) -> PurePath:
        """Returns what `${checkpoint}` is for these files."""
        main = self._main_file(saves)
        return (self._glob and self._glob.find(main)) or main

    def _collect(self, ended: bool) -> None:
        """Takes in the saves that are whole. With no updates, one is when anything follows it."""
        self._unfinished += self._files.take_new()
        if not self._clock.has_optimizer or ended:
            followed = self._reports[-1].at.order if self._reports else 0
            for save in self._unfinished:
                if ended or save.at.order < followed or self._files.is_whole(save):
                    self._files.examine(save)
        whole = [save for save in self._unfinished if save.kind is not None and not save.is_gone]
        self._unfinished = [s for s in self._unfinished if s.kind is None and not s.is_gone]
        if self._clock.updates and self._files.samples and not self._settings.resume:
            # The weights are known, and so a text that lacks them is no model.
            self.model_files.least = max(self.model_files.least, Kind.BINARY)
        if whole:
            self.saves = sorted([*self.saves, *whole], key=lambda save: save.at.order)
            self.model_files.add(whole)
            self._has_changed = True
            for save in whole:
                self._first_saved.setdefault(str(save.name), save.at.order)

    def _infer(self) -> Pairs:
        reports, saves, models = self._reports, self.saves, self.model_files
        if self._clock.updates:
            return pairing.by_update(reports, saves, models)
        if not reports:
            return {}
        if self.is_found_by_looking:
            pairs = pairing.by_number(reports, saves, models)
        else:
            pairs = pairing.by_order(reports, saves, models, self._best_before, ended=False) or {}
        # The newest saving may lack files that are still to come.
        turns = pairing.in_turns(saves, models)
        if pairs and set(pairs[newest := max(pairs)].saves) <= set(turns[-1]):
            is_followed = (
                turns[-1][-1].at.order < reports[-1].at.order and newest < reports[-1].step
            )
            is_before = (
                not self.is_found_by_looking and turns[-1][-1].at.order < reports[-1].at.order
            )
            families = [{save.family for save in turn if save.kind} for turn in turns[-2:]]
            if not (is_followed or is_before or (len(turns) > 1 and families[1] >= families[0])):
                del pairs[newest]
        return pairs

    def _infer_at_end(self) -> Pairs:
        reports, saves, models = self._reports, self.saves, self.model_files
        last, pairs = reports[-1], None
        if self._clock.updates:
            pairs = pairing.by_update(reports, saves, models) or None
        elif not self.is_found_by_looking:
            saves = self._without_restored(saves)
            pairs = pairing.by_order(reports, saves, models, self._best_before, ended=True)
        elif self._settings.resume and len(pairing.in_turns(saves, models)) == len(reports):
            pairs = pairing.by_number(reports, saves, models)
        if pairs is None:
            final = [save for save in saves if not save.is_gone]
            follows = any(s in models and s.is_told and s.at.order > last.at.order for s in final)
            model = pairing.as_they_ended(final, models, follows and not self._clock.updates)
            pairs = {last.step: model} if model else {}
            if model and not model.certain:
                self.warnings = [NOT_TOGETHER]
        return self._with_best_restored(pairs) if self._settings.search.restores_best else pairs

    def _without_restored(self, saves: list[Save]) -> list[Save]:
        """What is saved after an earlier model was loaded back, at the end, is that model again."""
        last = self._reports[-1].at.order
        before_last = self._reports[-2].at.order if len(self._reports) > 1 else 0
        loads = [
            at.order
            for at, save in self._files.read_back
            if at.order > last and save.at.order < before_last and save in self.model_files
        ]
        return [save for save in saves if not loads or save.at.order < loads[0]]

    def _with_best_restored(self, pairs: Pairs) -> Pairs:
        """The user has said that the model which is saved at the end is that of the best report."""
        best, last = min(reversed(self._reports), key=lambda r: r.loss), self._reports[-1].step
        if best.step in pairs or last not in pairs or best.loss >= self._best_before:
            return pairs
        if any(save.samples for save in pairs[last].saves):  # it was seen to be otherwise
            return pairs
        self.warnings = []
        return {step: m for step, m in pairs.items() if step != last} | {
            best.step: Model(pairs[last].saves)
        }

    def _discard_surplus(self, held_back: Sequence[Moment]) -> None:
        """Deletes the copies that can no longer be handed over."""
        models, turns = self.model_files, pairing.in_turns(self.saves, self.model_files)
        kept = {save for turn in turns[-2:] for save in turn}
        best = min([self._best_before, *(self._readings[step][0].loss for step in self._handed)])
        for step, model in self._pairs.items():
            is_waiting = step not in self._handed and step > max(self._handed, default=0)
            if is_waiting and (self._job.keeps_all or self._readings[step][0].loss <= best):
                kept.update(model.saves)
        if self._clock.updates:
            counts = {self._clock.updates, *(moment.update for moment in held_back)}
            kept.update(save for save in self.saves if save.at.update in counts)
            handed = {save for model in self._handed.values() for save in model.saves}
            surplus = [save for save in self.saves if save not in kept]
            self.saves = [save for save in self.saves if save in kept or save in handed]
        else:
            # The run's end may yet show that it saves on the other side of its reports.
            moments = [*(report.at for report in self._reports), *sorted(held_back)]
            gaps = [pairing.in_turns(gap, models) for gap in pairing.between(moments, self.saves)]
            open_gaps = gaps[len(self._reports) :]
            for sides in (gaps, gaps[1:]):
                losses = [(r.loss, i) for i, r in enumerate(self._reports) if sides[i]]
                open_gaps += (
                    [sides[min(reversed(losses), key=lambda pair: pair[0])[1]]] if losses else []
                )
            kept.update(save for gap in open_gaps for turn in gap[:1] + gap[-1:] for save in turn)
            kept.update(
                save for save in self.saves if save.at.order > moments[-1].order if not save.copy
            ) if moments else None
            surplus = [save for save in self.saves if save not in kept and save.copy]
        for save in surplus:
            save.discard()

    def _still_holds(self, step: int, model: Model) -> bool:
        now = self._pairs.get(step)
        return now is not None and not set(now.saves).isdisjoint(self._models_among(model.saves))

    def _models_among(self, saves: Sequence[Save]) -> list[Save]:
        return [save for save in saves if save.kind == Kind.NAMED or save in self.model_files]

    def _stage(self, step: int, model: Model) -> ModelSaved | None:
        saves = [
            save for save in model.saves if (save.kind or save.copy) and self._files.hold(save)
        ]
        if not self._models_among(saves) or len(self._models_among(saves)) < len(
            self._models_among(model.saves)
        ):
            return None
        resumes = bool(self._settings.resume) and model.certain
        checkpoint = Checkpoint(self._trial.stage(""), self._trial.stage("") if resumes else None)
        for save in saves:
            link_file(save.content, checkpoint.weights / save.name)
        if checkpoint.resume:
            reading, until = self._readings[step][1], max(save.at.order for save in saves)
            earlier = [name for name, order in self._first_saved.items() if order <= until]
            ResumePoint(
                path=self.path_of(saves),
                saved=sorted({*self._saved_before, *earlier, *(str(save.name) for save in saves)}),
                samples=reading.samples,
                value=reading.metrics[self._job.metric],
                epoch=reading.epoch.number if reading.epoch else None,
                is_end_of_epoch=self._has_one_report_an_epoch(),
            ).write(checkpoint.resume)
            self.resumable_step = max(self.resumable_step, step)
        return ModelSaved(step, checkpoint, str(self._main_file(saves)), model.certain)

    def _has_one_report_an_epoch(self) -> bool:
        epochs = [reading.epoch for _, reading in self._readings.values()]
        return len(set(epochs)) == len(epochs)

    def _main_file(self, saves: Sequence[Save]) -> PurePath:
        """Returns the fullest file, or the folder of several that each hold a part of the model."""
        models = self._models_among(saves)
        main = max(
            models, key=lambda save: (bool(save.samples), not save.path.is_symlink(), save.size)
        )
        parts = [main, *(save for save in models if not save.samples <= main.samples)]
        if not self._files.is_wanted:  # a folder that the code has named is taken whole
            parts = models
        folder = PurePath(os.path.commonpath([save.name for save in parts]))
        return folder if folder.parts else main.name
