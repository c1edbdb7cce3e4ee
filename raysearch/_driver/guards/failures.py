"""Decides what broken trials and lost workers mean for the study: retry, continue or stop."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from ..._base.errors import StudyError
from ..._search.state import TrialState
from ..._space.space import Space
from ..._study.disk import DISK_FULL, has_little_room
from ..._study.folder import StudyFolder
from ..._study.problem.moves import missing_paths
from ..._study.trial import TrialRecord
from ..._worker.messages import UNLOADABLE, Cause, Failed

_MOST_LOSSES = {"worker": 2, "node": 4}
"""The losses that a trial survives without getting further. A node's is seldom its own fault."""
_MOST_FAILURES = 5
"""So many failed trials, with no success between them, stop the study."""
# By the words of an error, since those are all that a program leaves.
_INFRASTRUCTURE_ERROR = re.compile(
    f"{UNLOADABLE}|{DISK_FULL.pattern}|FileNotFoundError|No such file or directory"
    "|Stale file handle|Input/output error"
)


class Failures:
    """The failures of this run, and the rules for when a trial or the study gives up.

    `trials` is a live view of the record.
    """

    def __init__(self, space: Space, folder: StudyFolder, trials: Iterable[TrialRecord]) -> None:
        self._folder, self._trials = folder, trials
        self._missing_at_start = missing_paths(space.tree)
        self._broken: list[TrialRecord] = []
        self._in_a_row: list[TrialRecord] = []
        """The infrastructure failures since the last report."""
        self._furthest: Counter[str] = Counter()
        self._losses: Counter[tuple[str, int, str]] = Counter()

    def diagnose(self, trial: TrialRecord, failure: Failed) -> Failed:
        """Find out whether the trial's surroundings failed. Raise if the study's disk is full."""
        if failure.cause == Cause.DIVERGED:
            return failure
        error = failure.error
        if DISK_FULL.search(error) and has_little_room(self._folder.path):
            raise OSError(error)
        for path in (
            missing_paths(trial.params) - self._missing_at_start
        ):  # its words may not say so
            error += f" (No such file or directory: {path})"
        if failure.cause == Cause.CODE and _INFRASTRUCTURE_ERROR.search(error):
            return replace(failure, error=error, cause=Cause.INFRASTRUCTURE)
        return replace(failure, error=error)

    def note_report(self, trial: TrialRecord) -> None:
        self._furthest[trial.name] = max(self._furthest[trial.name], trial.step)
        self._in_a_row.clear()

    def note_failure(self, trial: TrialRecord, cause: Cause) -> None:
        """Count a broken trial. Raise if more trials would only waste the budget."""
        self._broken.append(trial)
        if cause == Cause.FATAL:
            raise StudyError(self.describe(trial))
        if trial.infrastructure_failure:
            self._in_a_row.append(trial)
        if len(self._in_a_row) >= _MOST_FAILURES:
            count = len(self._in_a_row)
            raise StudyError(f"{count} trials in a row failed. {self.describe(trial)}")
        if any(other.reports and not other.broken for other in self._competing()):
            return
        if cause == Cause.SETUP:
            raise StudyError(self.describe(trial))
        # Failures come quickly, while sound trials may be far from their first reports.
        first = islice(self._competing(), _MOST_FAILURES)
        if len(self._broken) >= _MOST_FAILURES and not any(
            t.state == TrialState.RUNNING for t in first
        ):
            raise StudyError(f"The first {len(self._broken)} trials all failed. {self.first()}")

    def lose(self, trial: TrialRecord, with_node: bool) -> str | None:
        """Return the trial's error, if it has lost too many workers without getting any further."""
        what = "node" if with_node else "worker"
        self._losses[key := (trial.name, max(self._furthest[trial.name], trial.step), what)] += 1
        if (count := self._losses[key]) <= _MOST_LOSSES[what]:
            return None
        if with_node:
            return f"its node was lost {count} times"
        return f"its worker died {count} times, by a crash, an exit or a lack of memory"

    def first(self, among: Iterable[TrialRecord] | None = None) -> str:
        """Describe the first failure of this run, or else the first that is recorded."""
        broken = self._broken or [trial for trial in among or self._competing() if trial.error]
        return self.describe(broken[0]) if broken else "Raise the budget."

    def _competing(self) -> Iterator[TrialRecord]:
        return (trial for trial in self._trials if trial.competes)

    def describe(self, trial: TrialRecord) -> str:
        lines = [f"{trial.name} {trial.state}: {trial.error}"]
        lines += [f"  {line}" for line in self._folder.files(trial).last_lines()]
        if trial.state == TrialState.FAILED:
            lines.append("After a fix, add --retry-failed to run failed trials again.")
        return "\n".join(lines)
