"""What shows a study as it runs: the terminal's progress, the HTML report, MLflow and Optuna."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property

from .._driver.driver import Driver
from .._driver.loop import OnTick
from .._report.live import LiveReport
from .._study.trial import TrialRecord
from .._study.views.tracker import Tracker
from .._terminal.progress import Progress


class Displays:
    """The displays of a session. This base class shows nothing, and the study is whole without."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._store = driver, driver.store

    @contextmanager
    def while_training(self) -> Iterator[OnTick]:
        """Yield what the main loop is to call from time to time."""
        yield lambda steps, has_workers, queue: None

    def backend_started(self) -> None:
        """Hear that the workers are starting, which leaves this process time to spare."""

    def close(self, winner: TrialRecord | None, status: str) -> None:
        """Show how the run ended. `status` is one of MLflow's."""


class AllDisplays(Displays):
    """The displays of the commands and of the Python calls."""

    @contextmanager
    def while_training(self) -> Iterator[OnTick]:
        with Progress(self._driver) as progress, closing(LiveReport(self._store.folder)) as report:

            def tick(steps: Mapping[str, int], has_workers: bool, queue: str) -> None:
                self._save_run_ids()
                progress.update(steps, has_workers, queue)
                if has_workers:
                    report.tick()

            yield tick

    def backend_started(self) -> None:
        self._save_run_ids()

    def close(self, winner: TrialRecord | None, status: str) -> None:
        self._tracker.close(self._store.trials.values(), winner, status)
        self._save_run_ids()

    @cached_property
    def _tracker(self) -> Tracker:
        """It starts at its first use, after Ray, so that MLflow loads while the workers start."""
        store = self._store
        tracker = Tracker(store.folder, store.manifest, store.trials.values())
        store.watch(tracker.update)
        return tracker

    def _save_run_ids(self) -> None:
        while self._tracker.run_ids:
            name, run_id = self._tracker.run_ids.popitem()
            if (trial := self._store.trials[name]).run_id != run_id:
                self._store.storage.save(replace(trial, run_id=run_id))
