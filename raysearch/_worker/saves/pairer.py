"""Applies the rules of `pairing.py` to a run as it goes, and drops the copies that lose."""

import math
from collections.abc import Sequence

from ..clock import Clock, Moment
from ..job import LoopJob
from ..messages import Segment
from . import pairing
from .pairing import Pairs, Scored
from .save import Model, Save
from .saved_files import SavedFiles

NOT_TOGETHER = (
    "It was not seen to save a model together with a report. So its score is its last report, and "
    "its model is its files as they ended. To score its best report, have it save whenever it "
    "reports, or call raysearch.report(metrics, checkpoint=PATH)."
)


class Pairer:
    """Works out which model belongs to which report of one run."""

    def __init__(self, job: LoopJob, segment: Segment, files: SavedFiles, clock: Clock) -> None:
        self._job, self._settings, self._files, self._clock = job, job.settings, files, clock
        self._models = files.models
        self.best_before = segment.best_loss if segment.start else math.inf
        self.reports: list[Scored] = []
        self.warnings: list[str] = []

    def pairs(self, ended: bool, held_back: Sequence[Moment]) -> Pairs:
        if not (self.reports and self._files.whole):
            return {}
        return self._at_the_end() if ended else self._so_far(held_back)

    def discard_surplus(self, pairs: Pairs, sent: int, held_back: Sequence[Moment]) -> None:
        """Delete the copies that can no longer be handed over. `sent` is the last step sent."""
        saves = self._files.whole
        kept = {save for saving in self._models.savings(saves)[-2:] for save in saving}
        best = self._best([report for report in self.reports if report.step in pairs])
        for step, model in pairs.items():
            if step >= sent or (best and step == best.step):
                kept.update(model.saves)
        if self._clock.updates:
            counts = {self._clock.updates, *(moment.update for moment in held_back)}
            kept.update(save for save in saves if save.at.update in counts)
            paired = {save for model in pairs.values() for save in model.saves}
            self._files.whole = [save for save in saves if save in kept or save in paired]
        else:
            kept |= self._on_either_side(held_back)
        for save in saves:
            if save not in kept and (save.copy or self._clock.updates):
                save.discard()

    @property
    def _is_found_by_looking(self) -> bool:
        """Whether the hook has not told of the model's saves, so that their order is unknown."""
        models = self._models.among(self._files.whole)
        return not self._clock.is_observed or not all(save.is_told for save in models)

    def _so_far(self, held_back: Sequence[Moment]) -> Pairs:
        reports, saves, models = self.reports, self._files.whole, self._models
        if self._clock.updates:
            return pairing.by_update(reports, saves, models)
        if by_looking := self._is_found_by_looking:
            pairs = pairing.by_number(reports, saves, models, held_back)
        else:
            pairs = pairing.by_order(reports, saves, models, self.best_before, ended=False) or {}
        # The newest saving may lack files that are still to come, until a report has followed it.
        savings, newest = models.savings(saves), max(pairs, default=0)
        if pairs and pairs[newest].saves[-1] in savings[-1] and not pairing.has_all_files(savings):
            is_followed = savings[-1][-1].at.order < reports[-1].at.order
            if not is_followed or (by_looking and newest == reports[-1].step):
                del pairs[newest]
        return pairs

    def _at_the_end(self) -> Pairs:
        reports, saves, models = self.reports, self._files.whole, self._models
        pairs = None
        if self._clock.updates:
            pairs = pairing.by_update(reports, saves, models) or None
            if pairs and self._ends_with_unknown_weights(pairs):
                pairs = None
        elif not self._is_found_by_looking:
            saves = self._without_restored(saves)
            pairs = pairing.by_order(reports, saves, models, self.best_before, ended=True)
        elif self._settings.resume and len(models.savings(saves)) == len(reports):
            pairs = pairing.by_number(reports, saves, models)
        if pairs is None:
            pairs = self._as_they_ended([save for save in saves if not save.is_gone])
        return self._with_best_restored(pairs) if self._settings.search.restores_best else pairs

    def _ends_with_unknown_weights(self, pairs: Pairs) -> bool:
        """Whether its one model has weights that were neither trained nor seen to be validated."""
        last = self.reports[-1]
        if [*pairs] != [last.step] or len(self.reports) == 1 or not self._files.samples:
            return False
        return all(
            save.holds and not save.samples and last.at.order not in save.validated_for
            for save in self._models.among(pairs[last.step].saves)
        )

    def _as_they_ended(self, saves: list[Save]) -> Pairs:
        if not (savings := self._models.savings(saves)):
            return {}
        last, models = self.reports[-1], self._models.among(savings[-1])
        follows = any(save.is_told and save.at.order > last.at.order for save in models)
        certain = follows and not self._clock.updates
        self.warnings = [] if certain else [NOT_TOGETHER]
        return {last.step: Model.of(savings[-1], certain)}

    def _without_restored(self, saves: list[Save]) -> list[Save]:
        """What is saved after an earlier model was loaded back, at the end, is that model again."""
        *_, before_last, last = [0, *(report.at.order for report in self.reports)]
        loads = [
            at.order
            for at, save in self._files.read_back
            if at.order > last and save.at.order < before_last and save in self._models
        ]
        return [save for save in saves if not loads or save.at.order < loads[0]]

    def _with_best_restored(self, pairs: Pairs) -> Pairs:
        """The user has said that the model which is saved at the end is that of the best report."""
        best, last = self._best(self.reports), self.reports[-1].step
        if not best or best.step in pairs or last not in pairs or best.loss >= self.best_before:
            return pairs
        if any(save.samples for save in pairs[last].saves):  # it was seen to be otherwise
            return pairs
        self.warnings, restored = [], Model(pairs.pop(last).saves)
        return pairs | {best.step: restored}

    def _on_either_side(self, held_back: Sequence[Moment]) -> set[Save]:
        """With no updates, the run's end may yet show on which side of a report it saves."""
        moments = [*(report.at for report in self.reports), *sorted(held_back)]
        gaps = pairing.gaps_between(moments, self._files.whole, self._models)
        open_gaps = gaps[len(self.reports) :]
        for sides in (gaps, gaps[1:]):
            beside = {r: gap for r, gap in zip(self.reports, sides, strict=False) if gap}
            open_gaps += [beside[best]] if (best := self._best([*beside])) else []
        return {save for gap in open_gaps for saving in gap[:1] + gap[-1:] for save in saving}

    def _best(self, reports: Sequence[Scored]) -> Scored | None:
        """Of equals it is the latest, as on the leaderboard."""
        return min(reversed(reports), key=lambda report: report.loss, default=None)
