"""Applies each change of a trial to its record and its files, and tells those who watch."""

from bisect import bisect_left, insort
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from .._base.files import remove
from .._search.baseline import find_baseline
from .._search.confirmation import MAX_FINALISTS
from .._search.state import TrialState
from .._space.settings import Checkpoints
from .._study.folder import Manifest, StudyFolder
from .._study.origin import origin_of
from .._study.results.study import StudyResults
from .._study.results.verdict import read_confirmed
from .._study.retention import Retention
from .._study.storage import Storage
from .._study.trial import Model, Report, TrialRecord, trial_name
from .._study.trial_files import Checkpoint, TrialFiles
from .._worker.messages import ModelSaved, Reported


class TrialStore:
    """The trials of a study, with their checkpoints.

    Files are stored first and recorded second, so the record never names a missing file.
    """

    def __init__(
        self,
        folder: StudyFolder,
        manifest: Manifest,
        storage: Storage,
        kept: Checkpoints,
        confirms: bool,
    ) -> None:
        self.folder, self.manifest, self.storage, self._kept = folder, manifest, storage, kept
        self.trials, self._objective = storage.trials, manifest.objective
        self._finalists = MAX_FINALISTS + 1 if confirms else 0
        self._retention = Retention(self._objective.use, keeps_all=kept.keep == "all")
        self._watchers: list[Callable[[TrialRecord], None]] = []
        self._ranking: list[tuple[Any, ...]] = []
        self._ranks: dict[int, tuple[Any, ...]] = {}
        self._droppable: set[str] = set()
        self.watch(self._index)

    def watch(self, watcher: Callable[[TrialRecord], None]) -> None:
        """Call `watcher` with every trial now, and with each one when it changes."""
        self._watchers.append(watcher)
        for trial in self.trials.values():
            watcher(trial)

    def trial(self, number: int) -> TrialRecord:
        return self.trials[trial_name(number)]

    def view(self) -> StudyResults:
        return StudyResults(self.folder, self.manifest, self.trials.values(), self.storage.notes)

    def top(self, count: int) -> StudyResults:
        """Return a view of the best trials alone, whose cost does not grow with the study."""
        return StudyResults(self.folder, self.manifest, map(self.trial, self._best(count)), {})

    def save(self, trial: TrialRecord, changed: Report | None = None, tidy: bool = True) -> None:
        """Record a trial and, with `tidy`, delete the checkpoints that it no longer needs."""
        self.storage.save(trial, changed)
        if tidy:
            for path in self._retention.surplus(trial, self.folder.files(trial), self.manifest):
                remove(path)
        for watcher in self._watchers:
            watcher(trial)

    def add_report(self, trial: TrialRecord, result: Reported) -> None:
        files, report = self.folder.files(trial), result.report
        if result.checkpoint:
            report = replace(report, model=_store(files, report.step, result.checkpoint))
        files.write_pictures(report.step, result.pictures)
        self.save(self._objective.with_report(trial, report))

    def add_model(self, trial: TrialRecord, result: ModelSaved) -> None:
        files = self.folder.files(trial)
        report = next(report for report in reversed(trial.reports) if report.step == result.step)
        model = _store(files, report.step, result.checkpoint, result.file, result.certain)
        report = replace(report, model=model, resumable=result.checkpoint.resume is not None)
        self.save(self._objective.with_report(trial, report), report)

    def withdraw_models(self, trial: TrialRecord, steps: Collection[int]) -> None:
        files = self.folder.files(trial)
        for report in [report for report in trial.reports if report.step in steps]:
            report = replace(report, model=None, resumable=False)
            self.save(trial := self._objective.with_report(trial, report), report, tidy=False)
            for part in files.report(report.step).parts:
                remove(part)

    def add_stop(self, trial: TrialRecord, step: int, checkpoint: Checkpoint) -> None:
        """Store the checkpoint that a trial made at Ctrl-C."""
        files = self.folder.files(trial)
        files.store(checkpoint, files.stop(step))
        self.save(replace(trial, state=TrialState.PAUSED, saved=step))

    def rewind(self, trial: TrialRecord) -> tuple[TrialRecord, Checkpoint | None]:
        """Return the trial as of its latest whole checkpoint, or as new if there is none."""
        files = self.folder.files(trial)
        if trial.saved and files.is_whole(checkpoint := files.stop(trial.saved), {}):
            return trial, checkpoint
        stored = set(files.resume_steps())
        for count in range(len(trial.reports), 0, -1):
            report = trial.reports[count - 1]
            usable = report.resumable and report.step in stored
            checksums = report.model.checksums if report.model else {}
            if usable and files.is_whole(checkpoint := files.report(report.step), checksums):
                return replace(trial, reports=trial.reports[:count], saved=None), checkpoint
        return replace(trial, reports=(), saved=None), origin_of(trial, files)

    def drop_surplus(self, final: bool = False) -> None:
        """With `keep_trials`, delete the checkpoints of ended trials outside the best.

        Those of another problem stay: they may compete again, or be its winner.
        """
        if (count := self._kept.keep_trials) is None:
            return
        front = [trial.number for trial in self._objective.front(self.trials.values())]
        if final:
            confirmed = read_confirmed(self._objective, self.trials.values(), self.storage.notes)
            winner = [confirmed.verdict.winner] if confirmed else front[:1]
            kept = set([*dict.fromkeys(winner + self._best(count))][:count])
        else:  # until confirmation is over, any finalist may win
            kept = {*front, *self._best(max(count, self._finalists))}
            baseline = find_baseline(self.trials.values(), self.manifest.defaults)
            kept |= {baseline} if self._finalists and baseline is not None else set()
            kept |= set(self.storage.notes.get("confirmation", {}).get("trials", ()))
        if self._objective.others:  # any trial on the front may be exported
            kept |= set(front)
        for trial in [self.trials[name] for name in self._droppable]:
            if trial.confirms is not None or trial.number not in kept:
                self.folder.files(trial).delete_checkpoints()
                self._droppable.remove(trial.name)

    def _best(self, count: int) -> list[int]:
        return [rank[-1] for rank in self._ranking[:count]]

    def _index(self, trial: TrialRecord) -> None:
        """Keep the ranking, and the set of trials whose checkpoints may go, up to date."""
        self._droppable.discard(trial.name)
        if trial.ended and trial.competes:
            self._droppable.add(trial.name)
        if trial.confirms is not None:
            return
        if old := self._ranks.get(trial.number):
            del self._ranking[bisect_left(self._ranking, old)]
        self._ranks[trial.number] = self._objective.rank(trial)
        insort(self._ranking, self._ranks[trial.number])


def _store(
    files: TrialFiles, step: int, staged: Checkpoint, main_file: str = "", certain: bool = True
) -> Model:
    """Move a report's checkpoint to its place, and describe it for the record."""
    stored = files.store(staged, files.report(step))
    file = (stored.weights / main_file).relative_to(files.path)
    return Model(file.as_posix(), certain, files.checksums(stored.parts))
