"""Syncs a study's views, MLflow and `optuna.db`, from threads of their own.

So a view that is slow, absent or broken never holds up or ends a trial. The libraries behind the
views take seconds to import, and only those threads import them.
"""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

from ..._base.errors import brief
from ..._base.passwords import hide_password
from ..folder import Manifest, StudyFolder
from ..storage import must_be_migrated
from ..trial import TrialRecord
from .sqlite import file_state

log = logging.getLogger("raysearch")

_PERIOD_S, _RETRY_S, _HURRY_S = 1.0, 10.0, 3.0
# Two threads that import the same packages in another order can deadlock.
_importing = threading.Lock()


class View(Protocol):
    """A database that shows the record in another tool, and can be rebuilt from it."""

    def sync(self, trials: Iterable[TrialRecord]) -> None:
        """Write the trials that have changed. The first call is given all that are known."""

    def end(self, best: TrialRecord | None, status: str) -> None:
        """Write how this run of the study ended."""

    def close(self) -> None: ...


class Tracker:
    """Keeps a study's views in sync. Call `update` when a trial changes, and `close` at the end.

    `run_ids` receives each trial's MLflow run id, by the trial's name, for the caller to store.
    """

    def __init__(
        self, folder: StudyFolder, manifest: Manifest, trials: Iterable[TrialRecord] = ()
    ) -> None:
        self.run_ids: dict[str, str] = {}
        trials = list(trials)

        def open_optuna() -> View:
            with _importing:
                from .optuna_view import OptunaView
            return OptunaView(folder, manifest)

        def open_mlflow() -> View:
            with _importing:
                from .mlflow_view import MlflowView
            return MlflowView(folder, manifest, self.run_ids)

        local = None if manifest.tracking_server else folder.mlflow
        self._followers = [_Follower("MLflow", open_mlflow, local, trials)]
        if not must_be_migrated(folder.manifest()):
            self._followers.append(_Follower("Optuna", open_optuna, folder.optuna, trials))

    def update(self, trial: TrialRecord) -> None:
        for follower in self._followers:
            follower.update(trial)

    def close(
        self,
        trials: Iterable[TrialRecord],
        best: TrialRecord | None,
        status: str,
        wait: bool = False,
    ) -> None:
        """Sync all that is left. After Ctrl-C (KILLED), only `wait` waits for a slow view."""
        trials, deadline = list(trials), time.monotonic() + _HURRY_S
        for follower in self._followers:
            follower.finish(trials, best, status)
        for follower in self._followers:
            in_a_hurry = status == "KILLED" and not wait
            follower.join(max(0, deadline - time.monotonic()) if in_a_hurry else None)
            if not follower.in_sync:
                log.warning(
                    "%s is behind the study. Run the same command again to sync it.", follower.name
                )


class _Follower(threading.Thread):
    """Feeds one view. Only a trial's newest state waits, so quick reports share one write."""

    def __init__(
        self, name: str, open_view: Callable[[], View], file: Path | None, trials: list[TrialRecord]
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.in_sync = False
        self._open_view, self._file = open_view, file
        self._view: View | None = None
        self._file_state: object = None
        self._trials = {trial.name: trial for trial in trials}
        self._changed: set[str] = set()
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._ending: tuple[TrialRecord | None, str]
        self.start()

    def update(self, trial: TrialRecord) -> None:
        with self._lock:
            if self._trials.get(trial.name) is not trial:
                self._trials[trial.name] = trial
                self._changed.add(trial.name)

    def finish(self, trials: list[TrialRecord], best: TrialRecord | None, status: str) -> None:
        for trial in trials:
            self.update(trial)
        self._ending = best, status
        self._closing.set()

    def run(self) -> None:
        pause, warned = 0.0, False
        while not self._closing.wait(pause):
            began = time.thread_time()
            try:
                self._sync()
                # A view that is costly to write, as in a rebuild, gets at most half of the time.
                pause = max(_PERIOD_S, time.thread_time() - began)
            except Exception as error:
                self._failed(error, warn=not warned)
                pause, warned = _RETRY_S, True
        try:
            self._sync().end(*self._ending)
            self.in_sync = True
        except Exception as error:
            self._failed(error, warn=not warned)
        self._drop_view()

    def _sync(self) -> View:
        if self._file and file_state(self._file) != self._file_state:
            self._drop_view()  # somebody else has changed the file, so all of it is checked again
        names: Iterable[str] = self._changed
        if self._view is None:
            self._view, names = self._open_view(), self._trials
        with self._lock:
            trials = [self._trials[name] for name in sorted(names)]
            self._changed.clear()
        self._view.sync(trials)
        self._file_state = self._file and file_state(self._file)
        return self._view

    def _failed(self, error: Exception, warn: bool) -> None:
        details = "".join(traceback.format_exception(error))
        log.debug("%s failed\n%s", self.name, hide_password(details))
        if warn:
            reason = brief(hide_password(str(error)))
            log.warning("The study is safe, but %s could not be written: %s", self.name, reason)
        self._drop_view()

    def _drop_view(self) -> None:
        if self._view:
            self._view.close()
            self._view = None
