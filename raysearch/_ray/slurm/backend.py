"""The Ray backend, on nodes that it gets from SLURM while trials wait."""

import logging
import math
import shlex
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import ray

from ..._base.errors import InputError, StudyError
from ..._base.files import write_whole
from ..._driver.backend import Delivered, Event, Lost, Started
from ..._driver.slots.resources import Machine, SlotPlan, most_at_once, plan_slots
from ..._space.settings import Settings
from ..._space.space import Space
from ..._worker.job import Job
from ..._worker.messages import Completed, Failed, Interrupted
from ..backend import RayBackend, running_ray
from ..cluster import Cluster
from .autoscaler import RETRY_S, Autoscaler, Status
from .node import JOB_LABEL, WorkerNode
from .options import as_arguments, job_options
from .queue import Queue, Refusal, address_seen_from, list_partition, open_queue

log = logging.getLogger("raysearch")

_NO_ROOM = Machine(cpus=0, gpus=0)
_NODE_CHECK_S = 2
# Sites ask that `squeue` be called seldom. The pause grows with the time since the last change.
_LEAST_POLL_S, _MOST_POLL_S, _POLL_SHARE = 2, 60, 0.25

_Listing = tuple[dict[str, Status] | None, float]
"""The answer of `squeue`, and the time at which it was asked."""


@contextmanager
def slurm_backend(space: Space, job: Job) -> Iterator["SlurmBackend"]:
    """Start a Ray that trains nothing on this machine, and yield a backend that adds jobs to it."""
    resources = space.settings.resources
    if ray.is_initialized():
        raise InputError("resources.slurm starts a Ray of its own. Call ray.shutdown() first.")
    partition = list_partition(resources)
    options = job_options(resources, partition)
    with (
        running_ray(None, _NO_ROOM, host=address_seen_from(partition)) as cluster,
        open_queue(space.name, options) as queue,
        closing(SlurmBackend(space, job, cluster, queue)) as backend,
    ):
        log.info("Each job is %s, with %s", queue.name, shlex.join(as_arguments(options)))
        yield backend


class SlurmBackend(RayBackend):
    """A `RayBackend` that acts on the decisions of an `Autoscaler`."""

    def __init__(self, space: Space, job: Job, cluster: Cluster, queue: Queue) -> None:
        assert space.settings.resources.slurm and cluster.token_file
        self._settings, self._queue = space.settings, queue
        most_jobs = min(space.settings.resources.slurm.jobs, most_at_once(space.settings))
        self._autoscaler = Autoscaler(most_jobs)
        super().__init__(space, job, cluster, _NO_ROOM)
        host, _, port = ray.get_runtime_context().gcs_address.rpartition(":")
        write_whole(token := queue.folder / "token", cluster.token_file.read_bytes(), mode=0o600)
        # The other settings may hold objects of the user's, which a job could not unpickle.
        settings = Settings(command=space.settings.command, resources=space.settings.resources)
        self._job_function = WorkerNode(host, int(port), token, queue.name, settings)
        self._job_of: dict[str, str] = {}
        """The job of each Ray node that has joined."""
        self._is_sized = self._was_accepted = False
        self._last_warning = ""
        self._saving: set[str] = set()
        """The slots whose trials have been asked to save."""
        self._lost: list[Lost] = []
        self._poller = ThreadPoolExecutor(1, "squeue")  # a busy SLURM takes seconds to answer
        self._listing: Future[_Listing] | None = None
        self._polled_at = self._changed_at = time.monotonic()

    def plan(self) -> SlotPlan:
        return self._plan

    def scale(self, busy: Collection[str], trial_waits: bool) -> None:
        now, autoscaler = time.monotonic(), self._autoscaler
        busy_jobs = {job for slot in busy for job in self._jobs_of(slot)}
        autoscaler.note_demand(busy_jobs, trial_waits, now)
        self._poll(now)
        if now - self._nodes_checked_at >= _NODE_CHECK_S:
            self._check_nodes()
        for job in autoscaler.idle_jobs(now):
            self._give_back(job, "no trial is waiting")
        for job in autoscaler.expiring_jobs(now):
            if job in busy_jobs:
                self._have_trials_save(job)
            else:
                self._give_back(job, "its time is nearly up")
        for _ in range(autoscaler.jobs_to_submit(trial_waits, now)):
            if not self._submit():
                break

    def describe_queue(self) -> str:
        return str(self._autoscaler)

    def receive(self, timeout_s: float) -> Sequence[Event]:
        events = list(super().receive(timeout_s))
        # SLURM signals every process of a job that it ends. A program may then fail, or end as if
        # it were complete, before its worker dies. Only SLURM can say whether that was the cause.
        if any(map(_may_be_slurms_doing, events)):
            self._take_listing(*self._list_jobs())
        if started := [event.slot for event in events if isinstance(event, Started)]:
            self._check_nodes()
        lost, self._lost = self._lost, []
        cut_off = {event.slot for event in lost}
        events = [e for e in events if not (e.slot in cut_off and _may_be_slurms_doing(e))]
        for slot in started:
            for job in self._jobs_of(slot):
                self._autoscaler.note_worker(job)
                if job not in self._autoscaler:  # it ended while the worker was starting
                    lost.append(Lost(slot, f"job {job} has ended", with_node=True))
        for event in events:  # a trial that has saved is to resume in another job
            if isinstance(event, Delivered) and isinstance(event.result, Interrupted):
                lost.append(Lost(event.slot, "its job's time is nearly up", with_node=True))
        return [*events, *lost]

    def close(self) -> None:
        self._poller.shutdown(wait=False)
        super().close()
        self._queue.cancel_all()

    def _first_plan(self) -> SlotPlan:
        return SlotPlan(count=0, cpus=1, gpus=0, may_grow=True)

    def _jobs_of(self, slot: str) -> set[str]:
        nodes = {place.node for place in self._places.get(slot, ())}
        return {self._job_of[node] for node in nodes & self._job_of.keys()}

    def _slots_in(self, job: str) -> list[str]:
        return [slot for slot in self._places if job in self._jobs_of(slot)]

    def _have_trials_save(self, job: str) -> None:
        """Ask as Ctrl-C would. Code with its own loop cannot be asked, and trains to the end."""
        self._leave_out(job)
        for slot in set(self._slots_in(job)) - self._saving:
            self._saving.add(slot)
            self._mailbox.interrupt.remote(slot)

    def _give_back(self, job: str, why: str) -> None:
        log.info("Job %s is given back, since %s.", job, why)
        self._drop(job, f"job {job} was given back")
        self._queue.cancel(job)

    def _submit(self) -> bool:
        """Submit a job, and return whether SLURM took it."""
        try:
            job = self._queue.submit(self._job_function)
        except Refusal as refusal:
            if not self._was_accepted:
                raise refusal.as_input_error() from None
            self._autoscaler.note_refusal(self._queue.list_jobs() is not None, time.monotonic())
            self._warn_or_give_up(f"SLURM refused a job:\n{refusal}")
            return False
        log.info("Job %s is submitted.", job)
        self._was_accepted, self._changed_at = True, time.monotonic()
        self._autoscaler.note_submitted(job, self._changed_at)
        return True

    def _note_failure(self, message: str) -> None:
        self._autoscaler.note_failure(time.monotonic())
        self._warn_or_give_up(message)

    def _warn_or_give_up(self, message: str) -> None:
        if self._autoscaler.has_given_up:
            raise StudyError(f"{message}\nAfter a fix, the same command resumes the study.")
        if message != self._last_warning:
            log.warning("%s\nAnother is tried every %d s while a trial waits.", message, RETRY_S)
        self._last_warning = message

    def _poll(self, now: float) -> None:
        if self._listing is None:
            pause = min(max(_POLL_SHARE * (now - self._changed_at), _LEAST_POLL_S), _MOST_POLL_S)
            if now - self._polled_at >= pause:
                self._listing = self._poller.submit(self._list_jobs)
        elif self._listing.done():
            listing, self._listing, self._polled_at = self._listing.result(), None, now
            self._take_listing(*listing)

    def _list_jobs(self) -> _Listing:
        asked_at = time.monotonic()
        return self._queue.list_jobs(), asked_at

    def _take_listing(self, listed: dict[str, Status] | None, asked_at: float) -> None:
        if listed is None:
            return
        for job, status in self._autoscaler.note_queue(listed, asked_at).items():
            self._end(job, status)
        # One may be left by a cancellation that failed, or by an `sbatch` that got no answer.
        strays = [job for job in listed if job not in self._autoscaler]
        self._queue.cancel(*(job for job in strays if not listed[job].has_left_the_queue))

    def _end(self, job: str, status: Status) -> None:
        has_failed = self._autoscaler.has_failed(job, status)
        output = self._queue.last_output(job)
        self._drop(job, f"job {job} has ended ({status})")
        if not has_failed:
            log.info("Job %s has ended (%s).", job, status)
            log.debug("Its last output:\n%s", output)
            return
        no_log = (
            f"It left no log in {self._queue.folder}. The nodes must be able to write there: if "
            "they cannot, set XDG_CACHE_HOME to a folder that they share with this machine."
        )
        ending = f"Job {job} ended ({status}) before it had a worker."
        self._note_failure(f"{ending}\n{no_log if output is None else output}")

    def _drop(self, job: str, reason: str) -> None:
        """Give up a job's slots now. Ray may take a minute to miss its node."""
        self._autoscaler.forget(job)
        self._changed_at = time.monotonic()
        self._lost += [Lost(slot, reason, with_node=True) for slot in self._slots_in(job)]
        self._leave_out(job)
        self._replan()

    def _leave_out(self, job: str) -> None:
        for node in [node for node, its_job in self._job_of.items() if its_job == job]:
            self._nodes.leave_out(node)

    def _check_nodes(self) -> None:
        self._nodes_checked_at = time.monotonic()
        for node in ray.nodes():
            key, job = node["NodeID"], node["Labels"].get(JOB_LABEL)
            if job is None:
                continue
            self._job_of[key] = job
            if job not in self._autoscaler:
                self._nodes.leave_out(key)
            elif not node["Alive"]:
                self._take_listing(*self._list_jobs())
                if job in self._autoscaler:
                    self._end(job, Status("its node does not answer"))
                    self._queue.cancel(job)
            elif lack := self._nodes.unfit.get(key):
                self._drop(job, "its node cannot train")
                self._queue.cancel(job)
                self._note_failure(f"The node of job {job} lacks {lack}.")
        self._replan()

    def _replan(self) -> None:
        """Open slots only where there is room. The first node to join gives them their size."""
        machines, autoscaler = self._nodes.machines(), self._autoscaler
        machines = [machine for machine in machines if machine.cpus]  # all but the driver's
        if machines and not self._is_sized:
            self._is_sized = True
            self._plan = plan = plan_slots(self._settings, machines[:1] * autoscaler.most_jobs)
            needed = math.ceil(plan.count * plan.workers / plan.fits(machines[0]))
            autoscaler.most_jobs = min(autoscaler.most_jobs, needed)
            log.info("Slots, once every job runs: %s", plan)
        may_grow = len(machines) < autoscaler.most_jobs
        self._plan = replace(self._plan, count=self._plan.room(machines), may_grow=may_grow)


def _may_be_slurms_doing(event: Event) -> bool:
    ends = isinstance(event, Delivered) and isinstance(event.result, Failed | Completed)
    return ends or isinstance(event, Lost)
