"""Decides when jobs are submitted, replaced and given back. It calls nothing, and has no clock."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..._base.console import counted

# An idle job is kept for as long as it took to get, within these limits, since another would
# probably take as long. The lower limit bridges the gap between two trials.
LEAST_IDLE_S, MOST_IDLE_S = 30, 600
RETRY_S = 60
"""The pause after a refusal or a failed job, so that a fault does not flood the queue."""
MOST_FAILURES = 3
"""So many failures in a row end a study that has no working job."""
# Trials are asked to save this long before a job's time is up, or in a short job's last quarter.
_SAVING_S, _SAVING_SHARE = 120, 0.25

_QUEUED = ("PENDING", "CONFIGURING")
_ENDED = ("BOOT_FAIL", "COMPLETED", "DEADLINE", "FAILED", "OUT_OF_MEMORY", "TIMEOUT")
_TAKEN_AWAY = ("CANCELLED", "PREEMPTED", "NODE_FAIL")


class Status(NamedTuple):
    """A job's row in `squeue`."""

    state: str
    reason: str = ""
    seconds_left: float = math.inf

    def __str__(self) -> str:
        """While SLURM clears up after a job, only the reason says how it ended."""
        return f"{self.state}, {self.reason}" if self.reason else self.state

    @property
    def is_queued(self) -> bool:
        return self.state in _QUEUED

    @property
    def is_alive(self) -> bool:
        """A suspended job cannot keep its place in Ray, so it counts as ended."""
        return self.is_queued or self.state == "RUNNING"

    @property
    def was_taken_away(self) -> bool:
        """Whether it ended through no fault of its own. One that fails is given a reason."""
        return self.state in _TAKEN_AWAY or (self.state == "COMPLETING" and not self.reason)

    @property
    def has_left_the_queue(self) -> bool:
        return self.state in (*_ENDED, *_TAKEN_AWAY)


FORGOTTEN = Status("unknown")
"""The status of a job that `squeue` no longer lists."""


@dataclass
class _Job:
    submitted_at: float
    needed_at: float
    """The last time that it ran a trial, or that a trial waited."""
    status: Status
    queued_s: float = 0.0
    ends_at: float = math.inf
    has_had_worker: bool = False


class Autoscaler:
    """The jobs that a study holds, and the rules for having more or fewer of them."""

    def __init__(self, most_jobs: int) -> None:
        self.most_jobs = most_jobs
        self._jobs: dict[str, _Job] = {}
        self._failures = 0
        self._retry_at = 0.0

    def __contains__(self, job: str) -> bool:
        return job in self._jobs

    def __str__(self) -> str:
        """Describe the queue, with SLURM's reasons for the jobs that wait in it."""
        queued = [job.status for job in self._jobs.values() if job.status.is_queued]
        reasons = sorted({status.reason for status in queued} - {""})
        text = f"SLURM: {counted(len(self._jobs) - len(queued), 'job')} running"
        text += f", {len(queued)} queued" if queued else ""
        return text + (f" ({', '.join(reasons)})" if reasons else "")

    @property
    def has_given_up(self) -> bool:
        return self._failures >= MOST_FAILURES

    def note_submitted(self, job: str, now: float) -> None:
        self._jobs[job] = _Job(submitted_at=now, needed_at=now, status=Status("PENDING"))

    def note_worker(self, job: str) -> None:
        """Note that a worker has started in a job, which shows that jobs can work."""
        if job in self._jobs:
            self._jobs[job].has_had_worker = True
            self._jobs[job].status = Status("RUNNING")
            self._failures = 0

    def note_failure(self, now: float) -> None:
        """Note that a job failed before it had a worker. While others work, it is not counted."""
        self._failures += not any(job.has_had_worker for job in self._jobs.values())
        self._retry_at = now + RETRY_S

    def note_refusal(self, slurm_answers: bool, now: float) -> None:
        """Note that `sbatch` refused a job. An outage, or a limit on jobs, is waited out."""
        self._failures += slurm_answers and not self._jobs
        self._retry_at = now + RETRY_S

    def note_demand(self, busy: Collection[str], trial_waits: bool, now: float) -> None:
        """Note which jobs are running trials, and whether a trial is waiting for a worker."""
        for name, job in self._jobs.items():
            if trial_waits or name in busy:
                job.needed_at = now

    def note_queue(self, listed: Mapping[str, Status], asked_at: float) -> dict[str, Status]:
        """Take the answer of `squeue`, and return the jobs that have ended."""
        ended = {}
        for name, job in self._jobs.items():
            if job.submitted_at > asked_at:
                continue
            status = listed.get(name, FORGOTTEN)
            if not status.is_alive:
                ended[name] = status
                continue
            if job.status.is_queued:
                job.status, job.queued_s = status, asked_at - job.submitted_at
            if not status.is_queued:
                job.ends_at = asked_at + status.seconds_left
        return ended

    def has_failed(self, job: str, status: Status) -> bool:
        """Return whether the end of a job suggests that the next would be of no use either."""
        return not (self._jobs[job].has_had_worker or status.was_taken_away)

    def forget(self, job: str) -> None:
        del self._jobs[job]

    def jobs_to_submit(self, trial_waits: bool, now: float) -> int:
        """Return how many jobs to submit. They queue side by side, not one after another."""
        if not trial_waits or now < self._retry_at:
            return 0
        return max(0, self.most_jobs - len(self._jobs))

    def expiring_jobs(self, now: float) -> list[str]:
        """List the jobs whose trials should save now, and move to other jobs."""
        expiring = []
        for name, job in self._jobs.items():
            length_s = job.ends_at - (job.submitted_at + job.queued_s)
            if job.has_had_worker and job.ends_at - now < min(_SAVING_S, _SAVING_SHARE * length_s):
                expiring.append(name)
        return expiring

    def idle_jobs(self, now: float) -> list[str]:
        """List the jobs to give back, whether they are running or still queued."""
        return [
            name
            for name, job in self._jobs.items()
            if now - job.needed_at > min(max(job.queued_s, LEAST_IDLE_S), MOST_IDLE_S)
        ]
