"""One run of a study, from its locked folder to its last trial."""

import logging
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from .._base.console import counted, duration
from .._base.errors import StudyError
from .._base.logs import study_log
from .._base.signals import STOPPED, deferred
from .._driver.counting import steps_spent_counting
from .._driver.driver import Driver, MakeScheduler
from .._driver.jobs import job_for
from .._driver.loop import MainLoop
from .._driver.slots.resources import Machine, plan_slots
from .._driver.steering import Steering, with_steered_budget
from .._driver.trial_store import TrialStore
from .._report.live import LiveReport
from .._space.space import Space
from .._study.disk import stopping_if_full
from .._study.folder import Manifest, StudyFolder
from .._study.origin import Origin, first_trial
from .._study.problem.leaderboard import Leaderboard
from .._study.problem.moves import as_in_space
from .._study.provenance import keep_setup
from .._study.storage import Storage
from .._study.study import StudyResults
from .._study.views.sqlite import has_enqueued_trials
from .._study.views.tracker import Tracker
from .._terminal.progress import Progress
from .._worker.messages import Segment
from .schedulers import make_scheduler

log = logging.getLogger("raysearch")


def open_study(
    space: Space,
    folder: StudyFolder,
    manifest: Manifest,
    retry_failed: bool = False,
    keep_scores: bool = False,
) -> tuple[TrialStore, Leaderboard]:
    """Create a study, or open it and migrate it to today's format and problem.

    The stored manifest says which format the record has and where the trials' files lay, so it is
    replaced only after both have been brought up to date.
    """
    before = folder.existing(manifest)
    if before is None:
        folder.write_manifest(manifest)
    storage, settings = Storage(folder, before or manifest), space.settings
    trials = dict(storage.trials)
    if before:
        if before.tracking_server != manifest.tracking_server:
            old, new = (m.tracking_server or "its own folder" for m in (before, manifest))
            log.warning(
                "MLFLOW_TRACKING_URI has changed: the study logged to %s, now to %s.", old, new
            )
        for name, trial in trials.items():
            trials[name] = trial.with_params(lambda p: as_in_space(p, before, space, folder.path))
    leaderboard = Leaderboard(space, folder, before)
    admitted, notes = leaderboard.admit(
        trials.values(), storage.notes, keep_scores=keep_scores, retry_failed=retry_failed
    )
    for key, value in notes.items():
        storage.note(key, value)
    for trial in admitted:
        storage.save(trial)
    if before:
        folder.write_manifest(manifest)
    keep_setup(folder, space)
    store = TrialStore(folder, manifest, storage, settings.checkpoints, settings.search.confirm > 0)
    return store, leaderboard


class Session:
    """`began` is the monotonic time at which the command started."""

    _make_scheduler: MakeScheduler = staticmethod(make_scheduler)

    def __init__(self, space: Space, folder: StudyFolder, manifest: Manifest, began: float) -> None:
        self._space, self._folder, self._manifest, self._began = space, folder, manifest, began

    def run(
        self,
        machine: Machine,
        address: str | None,
        retry_failed: bool,
        keep_scores: bool,
        origin: Origin | None = None,
    ) -> StudyResults:
        space, folder = self._space, self._folder
        with stopping_if_full(folder.path), study_log(folder.log):
            store, leaderboard = self._open(retry_failed, keep_scores)
            self._store = store
            if origin and not any(trial.competes for trial in store.trials.values()):
                number = len(store.trials)
                store.save(first_trial(origin, number, space, folder, leaderboard.problem))
            slots = 1 if address else plan_slots(space.settings, [machine]).count
            steered = with_steered_budget(space, store)
            driver = Driver(steered, store, self._make_scheduler, slots, self._began, leaderboard)
            self._driver = driver
            since = time.time() - (time.monotonic() - self._began)
            self._steering = Steering(driver, space.settings.budget, since)
            status = "FAILED"
            try:
                if retry_failed:
                    driver.retry_failed()
                self._take_up_requests()
                if first := driver.next_segment():
                    self._train(first, machine, address)
                status = "KILLED" if self._steering.study_stopped else "FINISHED"
                self._say_how_it_ended()
            except KeyboardInterrupt:
                status = "KILLED"
                raise
            finally:
                study = self._close(status)
            if status == "FINISHED":
                self._manifest.objective.refuse_unreported(store.trials.values())
                if study.best is None:
                    unfinished = f"No trial reached full length. {driver.failures.first()}"
                    raise StudyError(study.why_no_winner or unfinished)
                driver.refuse_empty_search()
        return study

    def _open(self, retry_failed: bool, keep_scores: bool) -> tuple[TrialStore, Leaderboard]:
        return open_study(self._space, self._folder, self._manifest, retry_failed, keep_scores)

    def _take_up_requests(self) -> None:
        """Take up what was asked between runs. Enqueued trials become requests in the view."""
        if has_enqueued_trials(self._folder.optuna):
            from .._study.views.optuna_view import OptunaView

            with closing(OptunaView(self._folder, self._manifest)) as view:
                view.sync(self._store.trials.values())
        self._steering.take_up()

    @cached_property
    def _tracker(self) -> Tracker:
        """It starts at its first use, after Ray, so that MLflow loads while the workers start."""
        tracker = Tracker(self._folder, self._manifest, self._store.trials.values())
        self._store.watch(tracker.update)
        return tracker

    def _train(self, first: Segment, machine: Machine, address: str | None) -> None:
        space, needs_metric = self._space, self._manifest.command == "tune"
        with (
            Progress(self._driver) as progress,
            job_for(space, needs_metric, self._folder.path) as job,
            closing(LiveReport(self._folder)) as report,
        ):
            from .._ray.backend import ray_backend

            def tick(steps: Mapping[str, int], has_workers: bool) -> None:
                self._save_run_ids()
                progress.update(steps, has_workers)
                if has_workers:
                    report.tick()

            with ray_backend(space, job, machine, address) as backend, deferred() as interrupted:
                self._save_run_ids()
                MainLoop(self._driver, backend, tick, interrupted, self._steering).run(first)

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

    def _close(self, status: str) -> StudyResults:
        store, winner = self._store, None
        try:
            self._driver.settle(finished=status == "FINISHED")
            winner = store.trial(best.number) if (best := store.view().best) else None
        finally:
            status = "FAILED" if status == "FINISHED" and not winner else status
            self._tracker.close(store.trials.values(), winner, status)
        self._save_run_ids()
        return store.view()

    def _save_run_ids(self) -> None:
        while self._tracker.run_ids:
            name, run_id = self._tracker.run_ids.popitem()
            if (trial := self._store.trials[name]).run_id != run_id:
                self._store.storage.save(replace(trial, run_id=run_id))
