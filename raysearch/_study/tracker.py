"""Feeds MLflow from a thread, so that a slow or absent server never holds up or ends a trial."""

import logging
import threading
from collections.abc import Iterable

from .folder import Manifest, StudyFolder
from .mlflow_runs import MlflowRuns
from .trial import TrialRecord

log = logging.getLogger("raysearch")

_PERIOD_S, _RETRY_S, _HURRY_S = 1.0, 10.0, 3.0


class Tracker:
    """Only a trial's newest state waits to be logged, so quick reports share one write."""

    def __init__(self, folder: StudyFolder, manifest: Manifest) -> None:
        self.run_ids: dict[str, str] = {}
        self._folder, self._manifest = folder, manifest
        self._runs: MlflowRuns | None = None
        self._waiting: dict[str, TrialRecord] = {}
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._warned = self._level = False
        self._ending: tuple[list[TrialRecord], TrialRecord | None, str]
        self._thread = threading.Thread(target=self._work, name="mlflow", daemon=True)
        self._thread.start()

    def update(self, trial: TrialRecord) -> None:
        with self._lock:
            self._waiting[trial.name] = trial

    def close(self, trials: Iterable[TrialRecord], best: TrialRecord | None, status: str) -> None:
        """Bring MLflow level. After Ctrl-C, a slow server is not waited for."""
        self._ending = list(trials), best, status
        self._closing.set()
        self._thread.join(_HURRY_S if status == "KILLED" else None)
        if not self._level:
            log.warning("MLflow is behind the study. The same command again brings it level.")

    def _work(self) -> None:
        self._follow()
        trials, best, status = self._ending
        self._waiting = {trial.name: trial for trial in trials}
        try:
            self._flush(live=False).end(best, status)
            self._level = True
        except Exception:
            log.debug("MLflow failed", exc_info=True)

    def _follow(self) -> None:
        pause = 0.0
        while not self._closing.wait(pause):
            try:
                self._flush(live=True)
                pause = _PERIOD_S
            except FileNotFoundError:  # a checkpoint was replaced as it was being sent
                pause = _PERIOD_S
            except Exception as error:
                log.debug("MLflow failed", exc_info=True)
                if not self._warned:
                    log.warning("Training goes on, but MLflow failed: %s", str(error)[:200])
                self._warned, pause = True, _RETRY_S

    def _flush(self, live: bool) -> MlflowRuns:
        runs = self._runs = self._runs or MlflowRuns(self._folder, self._manifest)
        with self._lock:
            trials = list(self._waiting.values())
        failure = None
        for trial in trials:
            self.run_ids[trial.name] = runs.run_id(trial)
            try:
                runs.log_trial(trial, live)
            except Exception as error:
                # One refused trial must not hold back the others; a second failure is an outage.
                if failure:
                    raise
                failure = error
                continue
            with self._lock:
                if self._waiting.get(trial.name) is trial:
                    del self._waiting[trial.name]
        if failure:
            raise failure
        return runs
