"""One run of a study, from its locked folder to its last trial."""

import logging
import time
from collections.abc import Callable
from contextlib import closing

from .._base.console import counted, duration
from .._base.errors import StudyError
from .._base.logs import study_log
from .._base.signals import STOPPED, deferred
from .._driver.counting import steps_spent_counting
from .._driver.driver import Driver, MakeScheduler
from .._driver.guards.last_checks import refuse_empty_search
from .._driver.jobs import job_for
from .._driver.loop import MainLoop
from .._driver.steering import Steering, with_steered_budget
from .._driver.trial_store import TrialStore
from .._space.space import Space
from .._study.disk import stopping_if_full
from .._study.folder import Manifest, StudyFolder
from .._study.origin import Origin, first_trial
from .._study.problem.leaderboard import Leaderboard
from .._study.results.study import StudyResults
from .._study.views.sqlite import has_enqueued_trials
from .._worker.messages import Segment
from .displays import AllDisplays, Displays
from .opening import open_study
from .schedulers import make_scheduler
from .workers import Workers

log = logging.getLogger("raysearch")


class Session:
    """One run of a study, on the workers and with the displays that it is given.

    `began` is the monotonic time at which the command started.
    """

    _make_scheduler: MakeScheduler = staticmethod(make_scheduler)

    def __init__(
        self,
        space: Space,
        folder: StudyFolder,
        manifest: Manifest,
        began: float,
        workers: Workers,
        displays: Callable[[Driver], Displays] = AllDisplays,
    ) -> None:
        self._space, self._folder, self._manifest, self._began = space, folder, manifest, began
        self._workers, self._make_displays = workers, displays

    def run(
        self, retry_failed: bool, keep_scores: bool, origin: Origin | None = None
    ) -> StudyResults:
        """Open the study and train. Raise `StudyError` if it finishes without a result."""
        with stopping_if_full(self._folder.path), study_log(self._folder.log):
            self.open(retry_failed, keep_scores, origin)
            study = self.train(retry_failed)
            if not self._steering.study_stopped:
                self._refuse_empty_result(study)
        return study

    def open(self, retry_failed: bool, keep_scores: bool, origin: Origin | None = None) -> Driver:
        """Open the record, and return the driver that will run it."""
        space = self._space
        store, leaderboard = self._open(retry_failed, keep_scores)
        if origin and not any(trial.competes for trial in store.trials.values()):
            number = len(store.trials)
            store.save(first_trial(origin, number, space, self._folder, leaderboard.problem))
        steered, slots = with_steered_budget(space, store), self._workers.slots
        self._store = store
        self._driver = Driver(steered, store, self._make_scheduler, slots, self._began, leaderboard)
        since = time.time() - (time.monotonic() - self._began)
        self._steering = Steering(self._driver, space.settings.budget, since)
        return self._driver

    def train(self, retry_failed: bool = False) -> StudyResults:
        """Run the open study until its scheduler has no more work, or until it is stopped."""
        displays, status = self._make_displays(self._driver), "FAILED"
        try:
            if retry_failed:
                self._driver.retry_failed()
            self._take_up_requests()
            if first := self._driver.next_segment():
                self._run_main_loop(first, displays)
            status = "KILLED" if self._steering.study_stopped else "FINISHED"
            self._say_how_it_ended()
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            self._close(status, displays)
        return self._store.view()

    def _open(self, retry_failed: bool, keep_scores: bool) -> tuple[TrialStore, Leaderboard]:
        return open_study(self._space, self._folder, self._manifest, retry_failed, keep_scores)

    def _take_up_requests(self) -> None:
        """Take up what was asked between runs. Enqueued trials become requests in the view."""
        if has_enqueued_trials(self._folder.optuna):
            from .._study.views.optuna_view import OptunaView

            with closing(OptunaView(self._folder, self._manifest)) as view:
                view.sync(self._store.trials.values())
        self._steering.apply_requests()

    def _run_main_loop(self, first: Segment, displays: Displays) -> None:
        needs_metric = self._manifest.command == "tune"
        with (
            displays.while_training() as tick,
            job_for(self._space, needs_metric, self._folder.path) as job,
            self._workers.start(job) as backend,
            deferred() as interrupted,
        ):
            displays.backend_started()
            MainLoop(self._driver, backend, tick, interrupted, self._steering).run(first)

    def _refuse_empty_result(self, study: StudyResults) -> None:
        self._manifest.objective.refuse_unreported(self._store.trials.values())
        if study.best is None:
            unfinished = f"No trial reached full length. {self._driver.failures.first()}"
            raise StudyError(study.why_no_winner or unfinished)
        refuse_empty_search(self._store, self._driver.scheduler, self._driver.failures)

    def _say_how_it_ended(self) -> None:
        if self._steering.study_stopped:
            log.info("%s", STOPPED)
        if self._steering.study_stopped or self._manifest.command != "tune":
            return
        spent, ending = self._driver.spending, self._driver.scheduler.ending
        parts = [counted(spent.proposals, "trial"), duration(spent.seconds)]
        if not self._space.endless:
            parts.insert(1, f"{spent.committed / spent.steps:.1f} full trainings")
        if counting := steps_spent_counting(self._store.storage.notes):
            parts.insert(-1, f"{counted(counting, 'more step')} to count the updates")
        log.info(
            "Spent in all: %s. %s",
            ", ".join(parts),
            f"The search ended because {ending}."
            if ending
            else "To extend the study, raise each limit of the budget that this is near.",
        )

    def _close(self, status: str, displays: Displays) -> None:
        store, winner = self._store, None
        try:
            self._driver.end_run(finished=status == "FINISHED")
            winner = store.trial(best.number) if (best := store.view().best) else None
        finally:
            status = "FAILED" if status == "FINISHED" and not winner else status
            displays.close(winner, status)
