"""Stops a run when an input that trials read in place is edited, so that no scores are mixed."""

import logging
import time
from dataclasses import replace

from ..._base.console import counted
from ..._base.errors import StudyError
from ..._search.state import TrialState
from ..._study.problem.description import describe_edits
from ..._study.problem.leaderboard import Leaderboard
from ..._study.problem.reads import FilesRead
from ..._study.trial import TrialRecord
from ..trial_store import TrialStore

log = logging.getLogger("raysearch")

_PAUSE_TIMES = 30
"""The pause after a check is this many times its length, so checking takes 3% of the time."""


class Edits:
    """The guard that records what trials read, and checks those files when a segment ends."""

    def __init__(self, store: TrialStore, leaderboard: Leaderboard) -> None:
        self._store, self._leaderboard, self._inputs = store, leaderboard, leaderboard.inputs
        self._stable: set[str] = set()
        """The inputs that have outlasted a whole trial unchanged."""
        self._mark_stable(list(store.trials.values()))
        self._unchecked: set[str] = set()
        """The trials that have run since the inputs were last found unchanged."""
        self._awaited: set[str] | None = None
        """The trials that ran when a change was seen. One may yet say that it wrote the file."""
        self._next_check_at = 0.0

    def note_read(self, trial: TrialRecord, read: FilesRead) -> None:
        key = self._leaderboard.note_read(trial.inputs, read, self._stable)
        if key != trial.inputs:
            self._store.storage.save(replace(trial, inputs=key))

    def note_end(self, name: str) -> None:
        """Note the end of a segment. Raise `StudyError` if the problem has changed."""
        if not self._inputs.originals:
            return
        trial = self._store.trials[name]
        self._unchecked.add(name)
        if self._awaited:
            self._awaited.discard(name)
        is_first = trial.state == TrialState.COMPLETE and not self._stable.issuperset(
            self._inputs.of(trial.inputs)
        )
        is_due = is_first or self._awaited is not None or time.monotonic() >= self._next_check_at
        if self._awaited or not is_due:
            return
        edited = self._find_edits()
        if not edited:
            self._mark_stable([self._store.trials[each] for each in self._unchecked])
            self._unchecked, self._awaited = set(), None
        elif self._awaited is None and (others := self._now_running() - {name}):
            self._awaited = others
        else:
            raise StudyError(f"{self._disqualify(edited)} {_WAYS_OUT}")

    def close(self) -> None:
        """Check once more, and name what the next run will count as a change."""
        if (self._unchecked or self._now_running()) and (edited := self._find_edits()):
            log.warning("%s", self._disqualify(edited))
        copied = self._inputs.in_use - self._inputs.originals
        if edited := self._inputs.edited(copied, self._stable):
            log.warning(
                "%s during this run. Its trials read the files as they were at its start, so the "
                "next run will have another problem.",
                "; ".join(describe_edits(edited)),
            )

    def _find_edits(self) -> dict[str, str]:
        began = time.monotonic()
        edited = self._inputs.edited(self._inputs.originals, self._stable)
        self._leaderboard.save()
        self._next_check_at = time.monotonic() + _PAUSE_TIMES * (time.monotonic() - began)
        return edited

    def _now_running(self) -> set[str]:
        return {t.name for t in self._store.trials.values() if t.state == TrialState.RUNNING}

    def _mark_stable(self, trials: list[TrialRecord]) -> None:
        keys = {trial.inputs for trial in trials if trial.state == TrialState.COMPLETE}
        self._stable.update(*map(self._inputs.of, keys))

    def _disqualify(self, edited: dict[str, str]) -> str:
        """Take the trials that may have read the edited files off the leaderboard."""
        trials = [
            self._store.trials[name] for name in sorted(self._unchecked | self._now_running())
        ]
        displaced = self._leaderboard.displace(trials, edited)
        for trial in displaced:
            self._store.save(trial, tidy=False)
        self._inputs.in_use -= edited.keys()
        self._inputs.originals -= edited.keys()
        changes, count = "; ".join(describe_edits(edited)), counted(len(displaced), "trial")
        return (
            f"{changes} during the run, so later scores would not compare with earlier ones. "
            f"{count} may have read the edit, and can no longer win."
        )


_WAYS_OUT = (
    "To continue, undo the edit and run the same command, or add --keep-scores if the edit changes "
    "no score. For a fresh start, give --out a new folder."
)
