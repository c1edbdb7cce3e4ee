"""Connects the scheduler to the record: it turns decisions into segments, and stores results."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._base.files import remove
from .._search.budget import Spending
from .._search.samplers.evidence import Earlier
from .._search.schedulers.scheduler import NOTES, Scheduler
from .._search.state import TrialState
from .._space.code_kind import CodeKind
from .._space.recipe import postponed
from .._space.space import Space
from .._space.yaml.macros import is_seeded
from .._study.earlier.warm_start import read_earlier
from .._study.problem.leaderboard import Leaderboard
from .._study.problem.reads import FilesRead
from .._study.provenance import keep_source
from .._study.requests import Request
from .._study.trial import LAST_REPORTED, TrialRecord
from .._worker.messages import (
    UNLOADABLE,
    Attributes,
    Cause,
    Completed,
    Decided,
    Drawn,
    End,
    Failed,
    Interrupted,
    ModelSaved,
    ModelsWithdrawn,
    Notice,
    OldValuesKept,
    Paused,
    Progress,
    Reported,
    Resumed,
    Segment,
    StartOver,
    Stopped,
    Waiting,
)
from .answers import answer
from .clock import Clock
from .counting import Counting
from .guards.edits import Edits
from .guards.failures import Failures
from .guards.fork_checks import ForkChecks
from .guards.last_checks import warn_of_what_is_left
from .guards.same_curves import SameCurves
from .guards.same_rates import SameRates
from .standings import Standings
from .starter import AddedPoint, Starter
from .trial_store import TrialStore

log = logging.getLogger("raysearch")

_REASON_CHARACTERS = 200

MakeScheduler = Callable[[Space, Sequence[Earlier], int], Scheduler]


class Driver:
    """The writer of a study's record. It asks the scheduler for segments, and stores results."""

    def __init__(
        self,
        space: Space,
        store: TrialStore,
        make_scheduler: MakeScheduler,
        slots: int,
        began: float,
        leaderboard: Leaderboard,
    ) -> None:
        self._make_scheduler = make_scheduler
        self.space, self.store, self._notes = space, store, store.storage.notes
        self._earlier = read_earlier(space, store.folder)
        self.scheduler = self._new_scheduler(slots)
        self.failures = Failures(space, store.folder, store.trials.values())
        self._same_curves = SameCurves(space, store, self.scheduler.plan.rungs)
        self._counting = Counting(space, store)
        self._same_rates = SameRates(space, store)
        self._source = keep_source(store.folder, space)
        self._edits = Edits(store, leaderboard)
        self._fork_checks = ForkChecks(space, store, self._source)
        self._starter = Starter(
            space, store, self._source, leaderboard.problem, self._counting, self._fork_checks
        )
        self._said: set[str] = set()
        self._standings = Standings(store.manifest.objective, self.scheduler.plan.rungs)
        self._searches = self.scheduler.searches
        self.clock = Clock(store, began, spends_budget=self._searches)
        store.watch(self._observe)
        if space.kind.has_own_loop:
            store.storage.note(own_loop={"seeded": is_seeded(space.settings)})
        if self.spending.proposals and self._searches:
            log.info("Resuming from the %d trials recorded.", self.spending.proposals)
        for trial in list(store.trials.values()):
            if trial.state == TrialState.RUNNING:  # an earlier run was killed
                self.requeue(trial.name)

    @property
    def spending(self) -> Spending:
        return self.scheduler.spending(self.clock.seconds)

    @property
    def out_of_time(self) -> bool:
        return self.scheduler.out_of_time(self.clock.seconds)

    def seconds_left(self, reached: Mapping[str, int]) -> float | None:
        """Estimate the time left. `reached` holds the steps that running trials are at."""
        spending, trials = self.spending, self.store.trials
        unreported = sum(max(0, step - trials[name].step) for name, step in reached.items())
        return spending.seconds_left(unreported, self.scheduler.planned_steps(spending))

    def next_segment(self) -> Segment | None:
        """Return work for a free slot. None means wait or, if nothing runs, that all is done."""
        if self._counting.is_under_way:
            return None
        self.scheduler.ignored = self._fork_checks.ignored
        run = self.scheduler.decide(self.clock.seconds)
        self.store.storage.note(**self.scheduler.notes)
        if run is None:
            return None
        if self._searches:
            self.store.storage.note(finished=False)
        return self._starter.start(run)

    def queue(self, params: dict[str, Any], request: Request) -> None:
        """Have a point proposed next. Its request is deleted once its trial is recorded."""
        self._starter.added.append(AddedPoint(params, request))
        self.scheduler.queue(params)

    def replan(self, space: Space) -> None:
        """Continue under another budget, as a resumed study would."""
        self.space = space
        self.scheduler = self._new_scheduler(self.scheduler.slots)
        for trial in self.store.trials.values():
            self._observe(trial)
        for point in self._starter.added:
            self.scheduler.queue(point.params)

    def record(self, name: str, result: Progress) -> bool:
        """Store what a running trial has sent. Return False if the trial must start over."""
        trial = self.store.trials[name]
        if self._counting.must_start_over(name):
            return False
        match result:
            case Reported():
                self.store.add_report(trial, result)
                self.failures.note_report(self.store.trials[name])
                self._same_rates.note_report(trial, result)
                self._fork_checks.note_report(name, result)
            case ModelSaved():
                self.store.add_model(trial, result)
            case ModelsWithdrawn(steps):
                self.store.withdraw_models(trial, steps)
            case Drawn(step, pictures):
                self.store.folder.files(trial).write_pictures(step, pictures)
            case Resumed():
                for fault in result.faults:
                    self._warn_once(fault, f"{name}: {fault}")
            case FilesRead():
                self._edits.note_read(trial, result)
            case OldValuesKept(names, step):
                self._fork_checks.note_old_values(trial, names, step)
            case Notice(text):
                self._warn_once(text, text)
            case Attributes(values):
                self.store.save(replace(trial, user_attrs=values), tidy=False)
            case Decided(key, value):
                self._counting.note_decision(key, value)
                self.store.storage.note(decided={key: value} | self._notes.get("decided", {}))
                return self._notes["decided"][key] == value
        return True

    def end(self, name: str, result: End) -> Segment | None:
        """Store how a segment ended. For a trial that waits, return the segment that answers it."""
        segment = self._end(name, result)
        self._edits.note_end(name)
        return segment

    def _end(self, name: str, result: End) -> Segment | None:
        trial = self.store.trials[name]
        if self._counting.must_start_over(name) and not isinstance(result, Waiting):
            result = StartOver()
        if isinstance(result, Paused | Completed | Stopped):
            self._fork_checks.compare(trial)
            result = Failed(error) if (error := self._fork_checks.error_of(trial)) else result
        match result:
            case Waiting(question) if question:
                value = answer(question, trial, self.space, self.store, self.scheduler)
                return replace(self._starter.segment_of(self.store.trials[name]), answer=value)
            case Waiting() if (
                trial.recipe and trial.step < trial.target and self.space.kind is CodeKind.PROGRAM
            ):
                return self._starter.segment_of(self._postpone_change(trial))
            case Waiting() if trial.recipe and trial.step < trial.target:
                error = f"its values change at step {trial.step}, where it gave no checkpoint"
                self._fail(trial, Failed(f"{error}. Report one there, and call get_checkpoint()."))
            case Waiting():
                self._check_params_arrive(trial)
                self._say_if_it_cannot_fork(trial)
                return self._starter.segment_of(self._set_next_stop(trial))
            case Paused():
                self._check_params_arrive(trial)
                self.store.save(replace(trial, state=TrialState.PAUSED))
            case Stopped(str(reason)):
                trial = replace(trial, pruned_itself=True, warnings=[reason])
                self._store_ended(replace(trial, state=TrialState.PRUNED))
            case Stopped():
                self.store.save(replace(trial, state=TrialState.PRUNED))
            case Completed():
                self._complete(trial, result)
            case Interrupted(step, checkpoint) if checkpoint:
                self.store.add_stop(trial, step, checkpoint)
            case Interrupted():
                self.requeue(name)
            case StartOver():
                self.store.save(replace(trial, state=TrialState.PAUSED, reports=(), saved=None))
            case Failed(error, was_tuned=True):
                reason = error.partition("\n")[0][:_REASON_CHARACTERS]
                line = f"{name} failed with a tuned step ({reason}). It is tried with plain ones."
                self._warn_once(re.sub(r"\d+", "", line), line)
                self._starter.plain.add(name)
                self.requeue(name)
            case Failed():
                self._fail(trial, result)
        return None

    def lose(self, name: str, reason: str, with_node: bool) -> None:
        """Requeue a trial whose worker died, or fail it if that has happened too often."""
        trial = self.store.trials[name]
        if error := self.failures.lose(trial, with_node):
            self.store.folder.files(trial).append_output(reason)
            self._fail(trial, Failed(error, Cause.INFRASTRUCTURE if with_node else Cause.CODE))
            return
        what = "node" if with_node else "worker"
        log.warning("The %s of %s died. The trial resumes from its last report.", what, name)
        log.debug(reason)
        self.requeue(name)

    def requeue(self, name: str, tidy: bool = True) -> None:
        """Take a trial off its worker, through no fault of its settings, to resume it later."""
        trial = self.store.trials[name]
        if trial.step >= self.space.steps and self.space.kind is CodeKind.CLASS:
            self._complete(trial, Completed())
            return
        was_waiting = trial.target <= trial.step < self.space.steps and not trial.resumable
        if was_waiting and self.space.kind is CodeKind.OBJECTIVE:  # it may have run past its rung
            later = (rung for rung in self.scheduler.plan.rungs if rung > trial.step)
            trial = replace(trial, target=next(later))
        elif was_waiting and trial.competes:
            trial = self._set_next_stop(trial)
        self.store.save(
            replace(self._without_last_report(trial), state=TrialState.PAUSED), tidy=tidy
        )

    def retry_failed(self) -> None:
        """Requeue failed trials.

        One whose checkpoint failed to load restarts from step 0, unless the source has changed.
        """
        for trial in list(self.store.trials.values()):
            if trial.state != TrialState.FAILED or not trial.competes:
                continue
            if not self._searches and trial.confirms is None and not trial.outside_budget:
                continue
            if UNLOADABLE in (trial.error or "") and trial.source == self._source:
                trial = replace(trial, reports=(), saved=None)
            trial = replace(self._without_last_report(trial), state=TrialState.PAUSED)
            self.store.save(replace(trial, error=None, infrastructure_failure=False))

    def end_run(self, finished: bool) -> None:
        """Record that nothing runs any more. Paused trials of a finished study count as pruned."""
        self._edits.close()
        for trial in list(self.store.trials.values()):
            if trial.state == TrialState.RUNNING:
                # After an error or a second Ctrl-C, the disk may be a report ahead of `trial`.
                self.requeue(trial.name, tidy=finished)
        self._fork_checks.fail_untrue_recipes()
        finished = finished and self._searches
        for trial in [t for t in self.store.trials.values() if not t.ended]:
            remove(self.store.folder.files(trial).staging)
            if finished:
                self.store.save(replace(trial, state=TrialState.PRUNED))
        self.store.drop_surplus(final=finished)
        self.clock.save()
        if finished:
            self.store.storage.note(finished=True)
            warn_of_what_is_left(self.space, self.store, self.scheduler, len(self._starter.added))

    def _new_scheduler(self, slots: int) -> Scheduler:
        scheduler = self._make_scheduler(self.space, self._earlier, slots)
        scheduler.notes = {k: note for k in NOTES if (note := self._notes.get(k)) is not None}
        return scheduler

    def _set_next_stop(self, trial: TrialRecord) -> TrialRecord:
        """Send a trial that cannot pause on to the next rung, or to where it is, which stops it."""
        trial = replace(trial, target=self.scheduler.next_stop(trial.number, self.clock.seconds))
        self.store.save(trial)
        return trial

    def _postpone_change(self, trial: TrialRecord) -> TrialRecord:
        """Let a program that saved nothing where its values change go on, and record that."""
        self._warn_once(
            "postponed",
            f"{trial.name} saved nothing at step {trial.step}, where its values change. They "
            "change at the next step at which it saves, and its recipe says so.",
        )
        self.store.save(trial := replace(trial, recipe=postponed(trial.recipe, trial.step)))
        return trial

    def _say_if_it_cannot_fork(self, trial: TrialRecord) -> None:
        if trial.step in (forks := self.scheduler.plan.forks):
            self._warn_once(
                "cannot fork",
                f"{trial.name} saved no checkpoint at step {trial.step}, so it cannot be forked "
                f"there. Have the code save at steps {', '.join(map(str, forks))}.",
            )

    def _without_last_report(self, trial: TrialRecord) -> TrialRecord:
        """Drop the last report of code that did not end well after it, so that it runs again."""
        if trial.step < self.space.steps:
            return trial
        return replace(trial, reports=tuple(r for r in trial.reports if r.step < self.space.steps))

    def _complete(self, trial: TrialRecord, result: Completed) -> None:
        objective = self.store.manifest.objective
        if result.metrics and (scored := objective.report(trial)):
            scored = replace(scored, metrics=result.metrics | scored.metrics)
            self.store.save(trial := objective.with_report(trial, scored), scored)
        if result.returned and (scored := objective.report(trial)):
            before, metrics = scored.metrics[self.space.scored_by[0]], dict(result.returned)
            metrics |= {} if before == metrics[self.space.scored_by[0]] else {LAST_REPORTED: before}
            scored = replace(scored, metrics=scored.metrics | metrics)
            self.store.save(trial := objective.with_report(trial, scored), scored)
            trial = replace(trial, target=max(trial.target, trial.step))  # it pays for all of them
        warnings, cut_short = list(result.warnings), result.cut_short
        trial = replace(trial, state=TrialState.COMPLETE, warnings=warnings, cut_short=cut_short)
        self._store_ended(trial)
        if trial.step < self.space.steps and not self.space.endless:
            count = f"{trial.step} of its {self.space.steps}"
            ended = f"It ended after {count} steps, and counts as complete. A step is one report."
            warnings = [*warnings, ended]
        for line in warnings:  # every trial of that code is likely to end in the same way
            self._warn_once(re.sub(r"\d+", "", line), f"{trial.name}: {line}")
        self._check_params_arrive(trial)
        objective.refuse_unreported(self.store.trials.values())

    def _fail(self, trial: TrialRecord, failure: Failed) -> None:
        failure = self.failures.diagnose(trial, failure)
        trial = replace(
            trial,
            state=TrialState.DIVERGED if failure.cause == Cause.DIVERGED else TrialState.FAILED,
            error=failure.error,
            infrastructure_failure=failure.cause in (Cause.INFRASTRUCTURE, Cause.SETUP),
        )
        self._store_ended(trial)
        self.failures.note_failure(trial, failure.cause)

    def _store_ended(self, trial: TrialRecord) -> None:
        self.store.save(trial)
        remove(self.store.folder.files(trial).staging)
        self.store.drop_surplus()

    def _warn_once(self, kind: str, line: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            log.warning("%s", line)

    def _check_params_arrive(self, trial: TrialRecord) -> None:
        """Stop the study if its trials show that their parameters do not reach the code."""
        self._same_rates.note(trial)
        self._same_curves.note(trial)

    def _observe(self, trial: TrialRecord) -> None:
        run = self._standings.of(trial)
        must_finish = self._same_curves.must_finish(trial) or self._same_rates.must_finish(trial)
        self.scheduler.observe(replace(run, must_finish=must_finish))
