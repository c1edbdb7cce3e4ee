"""What broken trials and lost workers mean for the study: try again, go on, or give up."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from .._base.errors import StudyError
from .._space.space import Space
from .._study.disk import DISK_FULL, has_little_room
from .._study.folder import StudyFolder
from .._study.moves import missing_paths
from .._study.trial import TrialRecord
from .._worker.messages import UNLOADABLE, Outcome

_MOST_LOSSES = {"worker": 2, "node": 4}
_TO_GIVE_UP = 5
# By the words of an error, since those are all that a program leaves.
_SURROUNDINGS = re.compile(
    f"{UNLOADABLE}|{DISK_FULL.pattern}|FileNotFoundError|No such file or directory"
    "|Stale file handle|Input/output error"
)


class Failures:
    def __init__(self, space: Space, folder: StudyFolder, trials: Iterable[TrialRecord]) -> None:
        """`trials` is a live view of the record."""
        self._folder, self._trials = folder, trials
        self._never_there = missing_paths(space.tree)
        self._broken: list[TrialRecord] = []
        self._blameless_in_a_row: list[TrialRecord] = []
        self._furthest: Counter[str] = Counter()
        self._losses: Counter[tuple[str, int, str]] = Counter()

    def judged(self, trial: TrialRecord, outcome: Outcome) -> Outcome:
        """With the blame for its error settled. It raises if the study's own disk is full."""
        if not (error := outcome.error) or outcome.diverged:
            return outcome
        if DISK_FULL.search(error) and has_little_room(self._folder.path):
            raise OSError(error)
        for path in missing_paths(trial.params) - self._never_there:  # its words may not say so
            error += f" (No such file or directory: {path})"
        blameless = outcome.blameless or bool(_SURROUNDINGS.search(error))
        return replace(outcome, error=error, blameless=blameless)

    def note(self, trial: TrialRecord, fatal: bool) -> None:
        """Call it after each outcome. It raises if more trials would only waste the budget."""
        self._furthest[trial.name] = max(self._furthest[trial.name], trial.step)
        if not trial.broken:
            self._blameless_in_a_row.clear()
            return
        self._broken.append(trial)
        self._blameless_in_a_row += [trial] * trial.blameless
        if len(self._blameless_in_a_row) >= _TO_GIVE_UP:
            count = len(self._blameless_in_a_row)
            raise StudyError(f"{count} trials in a row failed. {self._describe(trial)}")
        if any(other.reports and not other.broken for other in self._trials):
            return
        if fatal:
            raise StudyError(self._describe(trial))
        # Failures come quickly, while sound trials may be far from their first reports.
        hope = any(other.state == "running" for other in islice(self._trials, _TO_GIVE_UP))
        if len(self._broken) >= _TO_GIVE_UP and not hope:
            raise StudyError(f"The first {len(self._broken)} trials all failed. {self.first()}")

    def lose(self, trial: TrialRecord, with_node: bool) -> str | None:
        """The trial's error, if it has lost too many workers without getting any further."""
        what = "node" if with_node else "worker"
        self._losses[key := (trial.name, max(self._furthest[trial.name], trial.step), what)] += 1
        if (count := self._losses[key]) <= _MOST_LOSSES[what]:
            return None
        if with_node:
            return f"its node was lost {count} times"
        return f"its worker died {count} times, by a crash, an exit or a lack of memory"

    def first(self) -> str:
        broken = self._broken or [trial for trial in self._trials if trial.error]
        return self._describe(broken[0]) if broken else "Raise the budget."

    def _describe(self, trial: TrialRecord) -> str:
        output = self._folder.files(trial).output
        lines = output.read_text("utf-8", "replace").splitlines()[-12:] if output.exists() else []
        return "\n".join(
            [f"{trial.name} {trial.state}: {trial.error}", *(f"  {line}" for line in lines)]
            + ["After a fix, add --retry-failed to run failed trials again."]
            * (trial.state == "failed")
        )
