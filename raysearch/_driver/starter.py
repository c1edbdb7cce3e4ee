"""Starts what the scheduler has decided on: a new trial, a fork, or a trial that resumes."""

import logging
import time
from dataclasses import replace
from typing import Any, NamedTuple

from .._base.files import remove
from .._search.run import Run
from .._search.state import TrialState
from .._space.space import Space
from .._study.provenance import git_state
from .._study.requests import Request
from .._study.trial import TrialRecord
from .._study.trial_files import Checkpoint
from .._worker.messages import Segment
from .counting import Counting
from .forks import fork
from .guards.fork_checks import ForkChecks
from .trial_store import TrialStore

log = logging.getLogger("raysearch")


class AddedPoint(NamedTuple):
    """Parameters that the user has added. The request is deleted once their trial is recorded."""

    params: dict[str, Any]
    request: Request


class Starter:
    """The part of the driver that records a trial as running, and makes its segment.

    New trials are recorded with `source`, the version of the code, and with `problem`.
    """

    def __init__(
        self,
        space: Space,
        store: TrialStore,
        source: str,
        problem: str,
        counting: Counting,
        fork_checks: ForkChecks,
    ) -> None:
        self._space, self._store, self._source, self._problem = space, store, source, problem
        self._counting, self._fork_checks = counting, fork_checks
        self._has_trained = False
        self.added: list[AddedPoint] = []
        """The points that have no trial yet."""
        self.plain: set[str] = set()
        """The trials that have failed with a tuned step, and get plain ones."""

    def start(self, run: Run) -> Segment:
        """Record the run as under way, and return its segment."""
        if not self._has_trained:
            self._has_trained = True
            self._note_commit()
        trial = TrialRecord(
            number=run.number,
            params=run.params,
            seed=run.seed,
            target=run.target,
            confirms=run.confirms,
            varied=run.varied,
            outside_budget=run.outside_budget,
            recipe=run.recipe,
            source=self._source,
            problem=self._problem,
            started=time.time(),
        )
        if trial.name in self._store.trials:
            return self._resume(self._store.trials[trial.name], run.target)
        if run.parent is not None:
            trial = fork(trial, self._store.trial(run.parent), self._store.folder)
            self._store.save(trial, tidy=False)
            return self._resume(trial, run.target)
        remove(self._store.folder.files(trial).path)  # what a kill left of a fork with no record
        point = next((point for point in self.added if point.params == run.params), None)
        if point and run.confirms is None:
            self.added.remove(point)
            self._store.save(trial := replace(trial, request=point.request.id), tidy=False)
            point.request.delete()
        else:
            self._store.save(trial, tidy=False)
        return self.segment_of(trial)

    def segment_of(self, trial: TrialRecord, checkpoint: Checkpoint | None = None) -> Segment:
        """Return the segment that takes a running trial from where it is to its target."""
        given = trial.as_run()
        segment = Segment(
            trial=trial.name,
            params=given.params,
            seed=trial.seed,
            start=trial.step,
            stop=trial.target,
            checkpoint=checkpoint,
            folder=self._store.folder.files(trial).path,
            best_loss=self._store.manifest.objective.scoring_loss(trial),
            decided=dict(self._store.storage.notes.get("decided", {})),
            plain=trial.name in self.plain,
        )
        return segment.following(given.recipe)

    def _note_commit(self) -> None:
        commit, known = git_state(self._space), self._store.storage.notes.get("commits", [])
        if commit and commit not in known:
            self._store.storage.note(commits=[*known, commit])

    def _resume(self, trial: TrialRecord, stop: int) -> Segment:
        self._counting.note_start(trial.name)
        rewound, checkpoint = self._store.rewind(trial)
        if trial.reports and not any(report.resumable for report in trial.reports):
            log.info("%s cannot resume, so it starts over.", trial.name)
        elif rewound.reached != trial.reached:
            log.warning(
                "%s has no whole checkpoint of step %d, so it resumes from step %d.",
                *(trial.name, trial.reached, rewound.step),
            )
        trial = replace(rewound, state=TrialState.RUNNING, target=stop, source=self._source)
        self._store.save(trial)
        remove(self._store.folder.files(trial).staging)
        self._fork_checks.note_start(trial)
        return self.segment_of(trial, checkpoint)
