"""Hands the driver the model files that belong to each report, as they stood then."""

import math
import time
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePath

from ..._study.trial_files import RESUME_FROM, Checkpoint
from ..messages import Job, ModelSaved, Segment
from ..workdir.live_files import ABOVE, link_file
from .model_names import is_model, is_text, main_file
from .pairing import Match, Moment, Pairing
from .saves import Save, SaveWatcher, thinned

_FILE_TIME_S = 0.02
_SHORTEST_QUIET_S, _LONGEST_QUIET_S = 0.1, 5


class CheckpointGlob:
    """The `checkpoint:` of a search space. It may name files or folders."""

    def __init__(self, pattern: str) -> None:
        pattern = pattern.removeprefix("${trial_dir}/").replace("**/", "*")
        self._pattern = str(PurePath(pattern.replace("../", f"{ABOVE}/")))

    def find(self, name: PurePath) -> PurePath | None:
        """Returns the outermost folder of the file that matches, or the file if that does."""
        paths = [*reversed(name.parents[:-1]), name]
        return next((path for path in paths if fnmatchcase(str(path), self._pattern)), None)


@dataclass
class _Group:
    """The files that were saved with one report, from the oldest to the newest."""

    saves: dict[PurePath, Save] = field(default_factory=dict)
    certain: bool = True
    is_new: bool = True


class HeldModels:
    def __init__(
        self, job: Job, segment: Segment, watcher: SaveWatcher, glob: CheckpointGlob | None
    ) -> None:
        assert job.own
        self._job, self._settings, self._files = job, job.own.settings, segment.files
        self._watcher, self._glob = watcher, glob
        self._ordered = not self._settings.command
        self._pairing = Pairing(time.time(), self._ordered)
        self._waiting: list[Save] = []
        self._groups: dict[int, _Group] = {}
        self._sent: list[Moment] = []
        self._held: dict[int, float] = {}
        """The loss of each step whose model the driver has been given."""
        self._best_held = segment.best_loss if segment.start else math.inf
        self._saves_weights, self._last_save = False, 0.0
        self.resumable_step = 0

    @property
    def steps(self) -> frozenset[int]:
        """The steps that have a model which has not been handed over."""
        if not self._watcher.holds_models:
            return frozenset()
        return frozenset(s for s, g in self._groups.items() if g.is_new and self._models(g))

    def has_unpaired_saves(self) -> bool:
        self._watcher.look()
        self._collect()
        return bool(self._waiting)

    def note_report(self, step: int, loss: float, at: float) -> None:
        moments = self._pairing.moments
        if self._ordered:
            self._watcher.look_at_report()
            self._collect()
        at = max(at, moments[-1].at) if moments else at
        moments.append(Moment(step, loss, at, until=at))

    def note_running(self) -> None:
        """Records that a function now returns from its last report."""
        if self._ordered and self._pairing.moments:
            self._pairing.moments[-1].until = time.time()

    def note_sent(self, step: int) -> None:
        """Records that the driver has this report on its own, so that it can be given a model."""
        moments = self._pairing.moments
        index = bisect_left(moments, step, key=lambda moment: moment.step)
        if index < len(moments) and moments[index].step == step:
            self._sent.append(moments[index])

    def pair(self) -> None:
        """Pairs the saves whose report is known by now."""
        self._collect()
        self._settle([self._pairing.match(save, ended=False) for save in self._waiting])

    def pair_early(self) -> None:
        """Pairs the saves that came soon after the last report too, for a trial that stops here."""
        self.pair()
        self._settle([self._pairing.match_early(save) for save in self._waiting])

    def pair_at_end(self) -> None:
        """Pairs all that is left, once the code has ended well."""
        self._watcher.look(ended=True)
        self._collect()
        self._settle([self._pairing.match(save, ended=True) for save in self._waiting])
        if self._settings.search.restores_best and (best := self._best_without_model()):
            final = self._groups.pop(self._pairing.moments[-1].step, None)
            if final and self._models(final):
                self._groups[best.step] = _Group(final.saves)

    def has_come_to_rest(self) -> bool:
        """Returns whether a program has had the time to finish saving for its last report."""
        self._collect()
        quiet_s = min(max(self._pairing.epoch_s / 3, _SHORTEST_QUIET_S), _LONGEST_QUIET_S)
        since = max(self._pairing.moments[-1].at, self._last_save)
        return not self._watcher.writing and time.time() - since > quiet_s

    def hand_over(self, up_to: int) -> Iterator[ModelSaved]:
        """Stages the models of the reports that have been sent, if the driver would keep them."""
        for step, group in sorted(self._groups.items()):
            if step <= up_to and self._sent and step in self.steps:
                group.is_new = False
                index = bisect_left(self._sent, step, key=lambda moment: moment.step)
                moment = self._sent[min(index, len(self._sent) - 1)]
                certain = group.certain and moment.step == step
                if saved := self._stage(moment, group, certain):
                    yield saved
        for step in [step for step in self._groups if step < up_to - 2]:
            for save in self._groups.pop(step).saves.values():
                save.discard()

    def _collect(self) -> None:
        """A file's time is coarse, but a function's saves were seen in order with its reports."""
        moments, saves = self._pairing.moments, self._watcher.take()
        for save in saves:
            if self._ordered and moments and save.ended > moments[-1].until - _FILE_TIME_S:
                save.ended = max(save.ended, moments[-1].until)
            self._saves_weights |= save.is_model and not is_text(save.name)
            self._last_save = max(self._last_save, save.ended)
        if saves:
            self._waiting = thinned(self._waiting + saves)

    def _settle(self, matches: list[Match | None]) -> None:
        saves, self._waiting = self._waiting, []
        for save, match in zip(saves, matches, strict=True):
            if match is None:
                self._waiting.append(save)
            elif match.step is None:
                save.discard()
            else:
                group = self._groups.setdefault(match.step, _Group())
                if older := group.saves.pop(save.name, None):
                    older.discard()
                group.saves[save.name], group.is_new = save, True
                if save.is_model:
                    group.certain = match.certain

    def _best_without_model(self) -> Moment | None:
        """Returns the best report, if the code has saved no model of it until its end."""
        moments, sent = self._pairing.moments, self._sent[-1].step if self._sent else 0
        unsent = moments[bisect_left(moments, sent, key=lambda moment: moment.step) :]
        if not unsent:
            return None
        best = min([*self._sent, *unsent], key=lambda moment: (moment.loss, -moment.step))
        paired = {*self._held, *self.steps}
        return None if best.step in paired or best.loss >= self._best_held else best

    def _models(self, group: _Group) -> list[PurePath]:
        """Beside real weights, a `best.json` is a note."""
        names = [name for name, save in group.saves.items() if save.is_model]
        if self._saves_weights:
            names = [name for name in names if not is_text(name) or self._is_checkpoint(name)]
        return [name for name in names if is_model(name)] or names

    def _is_checkpoint(self, name: PurePath) -> bool:
        return bool(self._glob and self._glob.find(name))

    def _stage(self, moment: Moment, group: _Group, certain: bool) -> ModelSaved | None:
        resume_from = self._resume_from(group) if certain and self._settings.resume else None
        is_kept = self._job.keeps_all or self._job.score == "last" or moment.step in self._held
        if not (is_kept or resume_from or moment.loss <= self._best_held):
            return None
        self._held[moment.step], self._best_held = moment.loss, min(self._best_held, moment.loss)
        checkpoint = Checkpoint(
            self._files.stage(""), self._files.stage("") if resume_from else None
        )
        for name, save in group.saves.items():
            link_file(save.copy, checkpoint.weights / name)
        if checkpoint.resume:
            checkpoint.resume.mkdir()
            (checkpoint.resume / RESUME_FROM).write_bytes(bytes(resume_from or PurePath()))
            self.resumable_step = max(self.resumable_step, moment.step)
        is_last = moment.step >= self._pairing.moments[-1].step
        file = main_file(self._models(group), prefer_best=not is_last)
        return ModelSaved(moment.step, checkpoint, str(file), certain)

    def _resume_from(self, group: _Group) -> PurePath | None:
        if not self._glob:
            return main_file(self._models(group), prefer_best=False)
        return next(filter(None, map(self._glob.find, reversed(group.saves))), None)
