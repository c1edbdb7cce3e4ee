"""The time that a study has taken, and the time for which it has held devices."""

import time

from .trial_store import TrialStore


class Clock:
    """A study's clock, which goes on from where its last run left it.

    `began` is the monotonic time at which this run began. A run that only confirms is outside the
    budget: it counts from zero, and stores only the time of its devices.
    """

    def __init__(self, store: TrialStore, began: float, spends_budget: bool) -> None:
        self._storage, self._spends_budget = store.storage, spends_budget
        notes = store.storage.notes
        self._zero = began - (notes.get("seconds", 0.0) if spends_budget else 0.0)
        self._saved_at = self.seconds
        # A study that an earlier release began has spent time that nobody counted.
        is_new = not any(trial.reports for trial in store.trials.values())
        counted = notes.get("device_seconds", {} if is_new else None)
        self._device_seconds: dict[str, float] | None = None if counted is None else dict(counted)
        self.save()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._zero

    def add_device_time(self, device: str, seconds: float) -> None:
        """Add to the time for which devices of a kind were held."""
        if self._device_seconds is not None and seconds:
            self._device_seconds[device] = self._device_seconds.get(device, 0.0) + seconds

    def save(self, every_s: float = 0) -> None:
        """Store the times, unless they were stored less than `every_s` ago."""
        if (seconds := self.seconds) - self._saved_at < every_s:
            return
        self._saved_at = seconds
        if self._spends_budget:
            self._storage.note(seconds=seconds)
        if self._device_seconds is not None:
            self._storage.note(device_seconds=dict(self._device_seconds))
