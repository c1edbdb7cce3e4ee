"""Applies each change of a trial to all that must know: the record, its files and the watchers."""

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

from .._base.folders import unpack_folder
from .._search.axes import Point
from .._search.confirmation import MAX_FINALISTS
from .._space.settings import Settings
from .._study.folder import Manifest, StudyFolder
from .._study.storage import Record
from .._study.trial import TrialRecord, trial_name
from .._study.trial_files import Checkpoint
from .._study.view import Study, verdict_of
from .._worker.messages import Outcome


class TrialStore:
    def __init__(self, folder: StudyFolder, manifest: Manifest, settings: Settings) -> None:
        self.folder, self.manifest, self._kept = folder, manifest, settings.checkpoints
        self._finalists = MAX_FINALISTS + 1 if settings.search.confirm else 0
        self.record = Record(folder.record, manifest.objective, manifest.steps)
        self.trials = self.record.trials
        self._watchers: list[Callable[[TrialRecord], None]] = []
        self._ranking: list[tuple[Any, ...]] = []
        self._ranks: dict[int, tuple[Any, ...]] = {}
        self._baselines: set[int] = set()
        self._droppable: set[str] = set()
        self.watch(self._index)

    def watch(self, watcher: Callable[[TrialRecord], None]) -> None:
        """Call `watcher` with every trial now, and with each one when it changes."""
        self._watchers.append(watcher)
        for trial in self.trials.values():
            watcher(trial)

    def trial(self, number: int) -> TrialRecord:
        return self.trials[trial_name(number)]

    def view(self) -> Study:
        return Study(self.folder, self.manifest, self.trials.values(), self.record.notes)

    def top(self, count: int) -> Study:
        """A view of the best trials alone, whose cost does not grow with the study."""
        return Study(self.folder, self.manifest, map(self.trial, self._best(count)), {})

    def change_params(self, change: Callable[[Any], Any]) -> None:
        """For all trials or none."""
        with self.record.transaction():
            for trial in list(self.trials.values()):
                if (params := change(trial.params)) != trial.params:
                    self.save(replace(trial, params=params), tidy=False)

    def add(self, trial: TrialRecord, point: Point) -> None:
        self.record.add(trial, point)
        self._announce(trial)

    def save(self, trial: TrialRecord, tidy: bool = True) -> None:
        self.record.save(trial)
        if tidy:
            self._tidy(trial)
        self._announce(trial)

    def accept(self, outcome: Outcome) -> TrialRecord:
        """Files first and the record second, so the record never names a file that is not there."""
        trial = self.trials[outcome.trial]
        files = self.folder.files(trial)
        files.append_output(outcome.output)
        unpack_folder(outcome.files, files.saved)
        if outcome.saved and outcome.checkpoint:
            outcome.checkpoint.write(files.stop(outcome.saved))
            trial = replace(trial, state="paused", saved=outcome.saved)
        elif outcome.report:
            step = outcome.report.step
            if outcome.checkpoint:
                outcome.checkpoint.write(files.report(step))
            files.write_pictures(step, outcome.pictures)
            state = "running" if step < trial.target or outcome.held else "paused"
            state = "complete" if step == self.manifest.steps else state
            trial = replace(
                trial, state=state, saved=None, reports=(*trial.reports, outcome.report)
            )
        elif outcome.error is None:
            trial = replace(trial, state="complete" if outcome.ended else "pruned")
        else:
            state = "diverged" if outcome.diverged else "failed"
            trial = replace(trial, state=state, error=outcome.error, blameless=outcome.blameless)
        self.save(trial)
        if trial.state == "complete" or trial.broken:
            self.drop_surplus()
        return trial

    def rewind(self, trial: TrialRecord) -> tuple[TrialRecord, Checkpoint | None]:
        """The trial as of its latest checkpoint that is whole, or as new if there is none."""
        files = self.folder.files(trial)
        if trial.saved and (checkpoint := Checkpoint.read(files.stop(trial.saved))):
            return trial, checkpoint
        trial = replace(trial, saved=None)
        for count in range(len(trial.reports), 0, -1):
            report = trial.reports[count - 1]
            if report.resumable and (checkpoint := Checkpoint.read(files.report(report.step))):
                return replace(trial, reports=trial.reports[:count]), checkpoint
        return replace(trial, reports=()), None

    def drop_surplus(self, final: bool = False) -> None:
        """With `keep_trials`, delete the checkpoints of ended trials outside the best."""
        if self._kept.keep_trials is None:
            return
        count = self._kept.keep_trials
        if final:
            verdict = verdict_of(self.manifest, self.trials.values(), self.record.notes)
            winner = [verdict.winner] if verdict else []
            kept = set([*dict.fromkeys(winner + self._best(count))][:count])
        else:  # until confirmation is over, any finalist may win
            kept = set(self._best(max(count, self._finalists)))
            kept |= self._baselines if self._finalists else set()
            kept |= set(self.record.notes.get("confirmation", {}).get("trials", ()))
        for trial in [self.trials[name] for name in self._droppable]:
            if trial.confirms is not None or trial.number not in kept:
                self.folder.files(trial).keep(())
                self._droppable.remove(trial.name)

    def _best(self, count: int) -> list[int]:
        return [rank[-1] for rank in self._ranking[:count]]

    def _index(self, trial: TrialRecord) -> None:
        ended = trial.state not in ("running", "paused")
        (self._droppable.add if ended else self._droppable.discard)(trial.name)
        if trial.confirms is not None:
            return
        if trial.params == self.manifest.defaults:
            self._baselines.add(trial.number)
        if old := self._ranks.get(trial.number):
            del self._ranking[bisect_left(self._ranking, old)]
        self._ranks[trial.number] = self.manifest.objective.rank(trial)
        insort(self._ranking, self._ranks[trial.number])

    def _tidy(self, trial: TrialRecord) -> None:
        files, best = self.folder.files(trial), self.manifest.objective.report(trial)
        weights = [report.step for report in trial.reports]
        if self._kept.keep == "best" and best:  # a function may not have saved at its best report
            saved = (step for step in (best.step, *weights[::-1]) if files.weights(step).exists())
            weights = [next(saved, best.step)]
        steps = [report.step for report in trial.reports if report.resumable]
        resume = [files.report(step) for step in steps[-2:]]
        resume += [files.stop(trial.saved)] if trial.saved else []
        if trial.state in ("complete", "diverged"):
            resume = []
        elif trial.state == "running" or (trial.step < trial.target and not trial.broken):
            resume = resume[-2:]
        else:
            resume = resume[-1:]
        files.keep({*map(files.weights, weights), *chain(*resume)})

    def _announce(self, trial: TrialRecord) -> None:
        for watcher in self._watchers:
            watcher(trial)
