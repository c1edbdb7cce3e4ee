"""One run of a study, from its locked folder to its last trial."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from .._errors import StudyError
from .._space.space import Space
from .._study.folder import Manifest, StudyFolder
from .._study.provenance import keep_setup
from .._study.tracker import Tracker
from .._study.view import Study
from .._terminal.logs import study_log
from .._terminal.progress import Progress
from .._terminal.text import duration
from .._terminal.tunnel import tunnel_command
from .cluster import ray_cluster
from .dispatch import Dispatcher
from .driver import Driver
from .ledger import Ledger
from .messages import Job, Segment
from .nodes import Nodes
from .resources import Machine, plan_slots
from .slots import Slots

log = logging.getLogger("raysearch")

_TICK_S = 0.5


class Session:
    def __init__(self, space: Space, folder: StudyFolder, manifest: Manifest, began: float) -> None:
        self._space, self._folder, self._manifest = space, folder, manifest
        self._began, self._ticked = began, 0.0
        self._interrupted = False

    def run(self, machine: Machine, address: str | None, retry_failed: bool) -> Study:
        space, folder = self._space, self._folder
        folder.write_manifest(self._manifest)
        with study_log(folder.log):
            source = keep_setup(folder, space)
            self._ledger = ledger = Ledger(folder, self._manifest, space.settings)
            if ledger.trials:
                log.info("Going on from the %d trials recorded.", len(ledger.trials))
                if max(ledger.trials.values(), key=lambda t: t.started).source != source:
                    log.warning(
                        "The trainable's source has changed; each trial records what it ran."
                    )
            slots = 1 if address else plan_slots(space.settings, [machine]).count
            self._driver = driver = Driver(space, ledger, slots, source, self._began)
            self._tracker = Tracker(folder, self._manifest)
            ledger.watch(self._tracker.update)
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
                raise StudyError(f"No trial reached full length. {driver.first_error()}")
        return study

    def _train(self, first: Segment, machine: Machine, address: str | None) -> None:
        space = self._space
        job = Job.of(space, needs_metric=self._manifest.command == "tune")
        with Progress(self._driver) as progress, ray_cluster(address, machine) as cluster:
            if cluster.dashboard:
                token = f" (for its token: cat {cluster.token_file})" if cluster.token_file else ""
                log.info("Ray dashboard: http://%s%s", cluster.dashboard, token)
                if tunnel := tunnel_command(int(cluster.dashboard.rpartition(":")[2])):
                    log.info("To open it, run on your own machine: %s", tunnel)
            slots = Slots(Nodes(space, cluster.is_own), job, cluster)
            self._driver.rules.slots = slots.plan.count
            if not cluster.is_own:
                log.info("Slots: %s", slots.plan)

            def tick(steps: Callable[[], Mapping[str, int]]) -> None:
                if time.monotonic() - self._ticked > _TICK_S:
                    self._ticked = time.monotonic()
                    self._save_run_ids()
                    self._driver.save_clock(every_s=5)
                    slots.follow()
                    self._driver.rules.slots = max(slots.plan.count, slots.roster.usable)
                    progress.update(steps())

            try:
                with self._catching_signals():
                    Dispatcher(self._driver, slots, tick, lambda: self._interrupted).run(
                        first, cluster.scratch
                    )
            finally:
                slots.close()
        if self._interrupted:
            raise KeyboardInterrupt

    def _say_spent(self) -> None:
        spent, ending = self._driver.spending, self._driver.rules.ending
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
        ledger = self._ledger
        try:
            self._driver.settle(finished=status == "FINISHED")
            best = ledger.view().best
            winner = ledger.trial(best.number) if best else None
            status = "FAILED" if status == "FINISHED" and not best else status
            self._tracker.close(ledger.trials.values(), winner, status)
            self._save_run_ids()
            return ledger.view()
        finally:
            ledger.record.close()

    def _save_run_ids(self) -> None:
        while self._tracker.run_ids:
            name, run_id = self._tracker.run_ids.popitem()
            if (trial := self._ledger.trials[name]).run_id != run_id:
                self._ledger.record.save(replace(trial, run_id=run_id))

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM stops between two writes; a second stops at once."""

        def stop(*_: object) -> None:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True

        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        before = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
