"""Decides which of a trial's checkpoints are kept."""

from dataclasses import dataclass, replace
from pathlib import Path

from .._search.state import TrialState
from .folder import Manifest
from .trial import TrialRecord
from .trial_files import Checkpoint, TrialFiles

_NEVER_RESUMED = (TrialState.COMPLETE, TrialState.DIVERGED)


@dataclass(frozen=True)
class Retention:
    """The rule for keeping a report's files: those that give the score, and those to resume from.

    The driver deletes the rest. A worker asks first, so as not to write what would only be deleted.
    There, `is_best` and `is_latest` compare the report with the trial's others so far.
    """

    score: str = "best"
    """Which report is a trial's score: its best or its last."""
    keeps_all: bool = False

    def wants_model(self, *, is_best: bool, is_latest: bool, resumable: bool) -> bool:
        return self.keeps_all or is_best or (is_latest and (resumable or self.score == "last"))

    def wants_pictures(self, *, is_best: bool, is_latest: bool) -> bool:
        return self.keeps_all or (is_best if self.score == "best" else is_latest)

    def surplus(self, trial: TrialRecord, files: TrialFiles, manifest: Manifest) -> list[Path]:
        """List the stored checkpoints that a trial no longer needs."""
        # Code that has made its last report may yet fail to end well, and then makes it again.
        may_redo_last = trial.step >= manifest.steps and trial.state not in _NEVER_RESUMED
        kept = {part for each in _to_resume(trial, files, may_redo_last) for part in each.parts}
        models = [] if self.keeps_all and trial.reports else files.models()
        scored = manifest.objective.report(trial)
        if scored and scored.model:
            kept.add(files.weights(scored.step))
        elif scored:  # with `score: last`, an earlier report may have the only model
            kept.update(sorted(path for path in models if path <= files.weights(trial.step))[-1:])
        if may_redo_last:
            earlier = tuple(report for report in trial.reports if report.step < manifest.steps)
            if runner_up := manifest.objective.report(replace(trial, reports=earlier)):
                kept.add(files.weights(runner_up.step))
        return [path for path in (*files.resume_files(), *models) if path not in kept]


def _to_resume(trial: TrialRecord, files: TrialFiles, may_redo_last: bool) -> list[Checkpoint]:
    """List the checkpoints to keep for resuming. A trial under way keeps one in reserve."""
    if trial.state in _NEVER_RESUMED:
        return []
    found = [files.report(step) for step in files.resume_steps() if step <= trial.step]
    if trial.saved:
        found.append(files.stop(trial.saved))
    is_running = trial.state == TrialState.RUNNING
    under_way = is_running or (trial.step < trial.target and not trial.broken)
    return found[-2:] if under_way or may_redo_last else found[-1:]
