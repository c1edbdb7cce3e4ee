"""Sees that an imposed schedule's updates are counted once, and that all trials use one count."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._search.state import TrialState
from .._space.space import Space
from .._study.notes import Notes
from .._worker.program.imposed import COUNTED_STEPS, ESTIMATE, UPDATES, updates_in
from .trial_store import TrialStore

log = logging.getLogger("raysearch")


def steps_spent_counting(notes: Notes) -> int:
    """Return the steps that a study has run only to learn the count. The budget leaves them out."""
    return notes.get("decided", {}).get(COUNTED_STEPS, 0) + notes.get("recounted_steps", 0)


class Counting:
    """The driver's side of `impose_schedule: true`. For any other space it does nothing."""

    def __init__(self, space: Space, store: TrialStore) -> None:
        imposed = space.settings.impose_schedule
        self._counts, self._store = imposed is not None and not imposed.updates, store
        self._outdated: set[str] = set()

    @property
    def is_under_way(self) -> bool:
        """Whether a trial is counting. Any other that started now would count too."""
        if not self._counts or updates_in(self._decided):
            return False
        return any(trial.state == TrialState.RUNNING for trial in self._store.trials.values())

    def must_start_over(self, name: str) -> bool:
        """Say whether a running trial was sent with a count that has since proved wrong."""
        return name in self._outdated

    def note_start(self, name: str) -> None:
        self._outdated.discard(name)

    def note_decision(self, key: str, value: Any) -> None:
        """Call it before a decision is stored. Trials that had a wrong estimate start over."""
        if key != UPDATES or UPDATES in self._decided:
            return
        if (estimate := self._decided.get(ESTIMATE, value)) == value:
            return
        log.warning(
            "The program makes %s updates, and its first steps had promised %s. The trials so far "
            "start over. `impose_schedule: {updates: %d}` would have saved that.",
            *(f"{value:,}", f"{estimate:,}", value),
        )
        trials = [t for t in self._store.trials.values() if t.competes and not t.broken]
        self._store.storage.note(recounted_steps=sum(max(0, t.step - t.inherited) for t in trials))
        for trial in trials:
            if trial.state == TrialState.RUNNING:
                self._outdated.add(trial.name)
            elif not trial.stopped:
                trial = replace(trial, state=TrialState.PAUSED)
            self._store.save(replace(trial, reports=(), saved=None))

    @property
    def _decided(self) -> Mapping[str, Any]:
        return self._store.storage.notes.get("decided", {})
