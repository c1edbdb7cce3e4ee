"""One run of a study, from its locked folder to its last trial."""

import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from ._base.console import duration
from ._base.errors import StudyError
from ._base.logs import study_log
from ._base.signals import deferred
from ._base.tunnel import tunnel_command
from ._driver.driver import Driver
from ._driver.resources import Machine, plan_slots
from ._driver.trial_store import TrialStore
from ._ray.cluster import ray_cluster
from ._ray.dispatch import Dispatcher
from ._ray.nodes import Nodes
from ._ray.slots import Slots
from ._space.space import Space
from ._study.disk import stopping_if_full
from ._study.folder import Manifest, StudyFolder
from ._study.moves import as_in_space
from ._study.provenance import keep_setup
from ._study.tracker import Tracker
from ._study.view import Study
from ._terminal.progress import Progress
from ._worker.messages import Job, Segment

log = logging.getLogger("raysearch")


def open_study(space: Space, folder: StudyFolder, manifest: Manifest) -> TrialStore:
    """The manifest says where the trials' files lay, so it changes only after they are found."""
    before = folder.existing(manifest)
    if before is None:
        folder.write_manifest(manifest)
    store = TrialStore(folder, manifest, space.settings)
    if before:
        if before.tracking_server != manifest.tracking_server:
            old, new = (m.tracking_server or "its own folder" for m in (before, manifest))
            log.warning(
                "MLFLOW_TRACKING_URI has changed: the study logged to %s, now to %s.", old, new
            )
        store.change_params(lambda params: as_in_space(params, before, space, folder.path))
        folder.write_manifest(manifest)
    keep_setup(folder, space)
    return store


class Session:
    def __init__(self, space: Space, folder: StudyFolder, manifest: Manifest, began: float) -> None:
        self._space, self._folder, self._manifest, self._began = space, folder, manifest, began

    def run(self, machine: Machine, address: str | None, retry_failed: bool) -> Study:
        space, folder = self._space, self._folder
        with stopping_if_full(folder.path), study_log(folder.log):
            self._store = store = open_study(space, folder, self._manifest)
            slots = 1 if address else plan_slots(space.settings, [machine]).count
            self._driver = driver = Driver(space, store, slots, self._began)
            self._tracker = Tracker(folder, self._manifest)
            store.watch(self._tracker.update)
            status = "FAILED"
            try:
                if retry_failed:
                    driver.retry_failed()
                if first := driver.next_segment():
                    self._train(first, machine, address)
                if self._manifest.command == "tune":
                    self._say_spent()
                status = "FINISHED"
            except KeyboardInterrupt:
                status = "KILLED"
                raise
            finally:
                study = self._close(status)
            if study.best is None:
                raise StudyError(f"No trial reached full length. {driver.failures.first()}")
        return study

    def _train(self, first: Segment, machine: Machine, address: str | None) -> None:
        space, driver = self._space, self._driver
        job = Job.of(space, needs_metric=self._manifest.command == "tune")
        with Progress(driver) as progress, ray_cluster(address, machine) as cluster:
            if cluster.dashboard:
                token = f" (for its token: cat {cluster.token_file})" if cluster.token_file else ""
                log.info("Ray dashboard: http://%s%s", cluster.dashboard, token)
                if tunnel := tunnel_command(int(cluster.dashboard.rpartition(":")[2])):
                    log.info("To open it, run on your own machine: %s", tunnel)
            slots = Slots(Nodes(space, cluster.is_own), job, cluster)
            driver.scheduler.slots = slots.plan.count
            if not cluster.is_own:
                log.info("Slots: %s", slots.plan)

            def tick(steps: Mapping[str, int]) -> None:
                self._save_run_ids()
                driver.save_clock(every_s=5)
                driver.scheduler.slots = max(slots.plan.count, slots.pool.usable)
                progress.update(steps)

            with closing(slots), deferred() as interrupted:
                Dispatcher(driver, slots, tick, interrupted).run(first, cluster.scratch)

    def _say_spent(self) -> None:
        spent, ending = self._driver.spending, self._driver.scheduler.ending
        log.info(
            "Spent in all: %d trials, %s%s. %s",
            spent.proposals,
            f"{spent.committed / spent.steps:.1f} full trainings, " * (not self._space.endless),
            duration(spent.seconds),
            f"The search ended because {ending}."
            if ending
            else "To extend the study, raise each limit of the budget that this is near.",
        )

    def _close(self, status: str) -> Study:
        store, winner = self._store, None
        with closing(store.record):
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
                self._store.record.save(replace(trial, run_id=run_id))
