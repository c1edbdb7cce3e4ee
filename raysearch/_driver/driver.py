"""Connects the scheduler to the record: it turns decisions into segments, and stores results."""

import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._base.errors import StudyError
from .._base.files import remove
from .._search.budget import Spending
from .._search.samplers.evidence import Earlier
from .._search.schedulers.scheduler import NOTES, Scheduler
from .._search.state import TrialState
from .._space.code_kind import CodeKind
from .._space.recipe import postponed
from .._space.space import Space
from .._space.yaml.macros import is_seeded
from .._study.problem.leaderboard import Leaderboard
from .._study.problem.reads import FilesRead
from .._study.provenance import git_state, keep_source
from .._study.requests import Request
from .._study.trial import LAST_REPORTED, TrialRecord
from .._study.trial_files import Checkpoint
from .._study.warm_start import read_earlier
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
from .answers import answer, never_asked_for
from .counting import Counting
from .forks import fork
from .guards.edits import Edits
from .guards.failures import Failures
from .guards.fork_checks import ForkChecks
from .guards.same_curves import SameCurves
from .guards.same_rates import SameRates
from .standings import Standings
from .trial_store import TrialStore

log = logging.getLogger("raysearch")

MakeScheduler = Callable[[Space, Sequence[Earlier], int], Scheduler]


class Driver:
    """Turns the scheduler's decisions into segments, and records their results."""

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
        self._added: list[tuple[dict[str, Any], Request]] = []
        self.scheduler = self._new_scheduler(slots)
        self.failures = Failures(space, store.folder, store.trials.values())
        self._same_curves = SameCurves(space, store, self.scheduler.plan.rungs)
        self._counting = Counting(space, store)
        self._same_rates = SameRates(space, store)
        self._source, self._problem = keep_source(store.folder, space), leaderboard.problem
        self._edits = Edits(store, leaderboard)
        self._fork_checks = ForkChecks(space, store, self._source)
        self._said: set[str] = set()
        self._plain: set[str] = set()
        """The trials that have failed with a tuned step, and get plain ones."""
        self._standings = Standings(store.manifest.objective, self.scheduler.plan.rungs)
        self._searches = self.scheduler.searches
        self._clock_zero = began - (self._notes.get("seconds", 0.0) if self._searches else 0.0)
        self._clock_saved, self._has_trained = self._seconds, False
        # A study that an earlier release began has spent time that nobody counted.
        is_new = not any(trial.reports for trial in store.trials.values())
        counted = self._notes.get("device_seconds", {} if is_new else None)
        self._device_seconds: dict[str, float] | None = None if counted is None else dict(counted)
        self.save_clock()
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
        return self.scheduler.spending(self._seconds)

    @property
    def out_of_time(self) -> bool:
        return self.scheduler.out_of_time(self._seconds)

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
        run = self.scheduler.decide(self._seconds)
        self.store.storage.note(**self.scheduler.notes)
        if run is None:
            return None
        if self._searches:
            self.store.storage.note(finished=False)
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
        if trial.name in self.store.trials:
            return self._resume(self.store.trials[trial.name], run.target)
        if run.parent is not None:
            trial = fork(trial, self.store.trial(run.parent), self.store.folder)
            self.store.save(trial, tidy=False)
            return self._resume(trial, run.target)
        remove(self.store.folder.files(trial).path)  # what a kill left of a fork with no record
        added = next((pair for pair in self._added if pair[0] == run.params), None)
        if added and run.confirms is None:
            self._added.remove(added)
            trial = replace(trial, request=added[1].id)
        self.store.save(trial, tidy=False)
        if added and trial.request:
            added[1].delete()
        return self._segment(trial)

    def queue(self, params: dict[str, Any], request: Request) -> None:
        """Have a point proposed next. Its request is deleted once its trial is recorded."""
        self._added.append((params, request))
        self.scheduler.queue(params)

    def replan(self, space: Space) -> None:
        """Continue under another budget, as a resumed study would."""
        self.space = space
        self.scheduler = self._new_scheduler(self.scheduler.slots)
        for trial in self.store.trials.values():
            self._observe(trial)
        for params, _ in self._added:
            self.scheduler.queue(params)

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
                self._counting.take(key, value)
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
                return replace(self._segment(self.store.trials[name]), answer=value)
            case Waiting() if (
                trial.recipe and trial.step < trial.target and self.space.kind is CodeKind.PROGRAM
            ):
                return self._segment(self._postpone_change(trial))
            case Waiting() if trial.recipe and trial.step < trial.target:
                error = f"its values change at step {trial.step}, where it gave no checkpoint"
                self._fail(trial, Failed(f"{error}. Report one there, and call get_checkpoint()."))
            case Waiting():
                self._compare(trial)
                self._say_if_it_cannot_fork(trial)
                return self._segment(self._judge(trial))
            case Paused():
                self._compare(trial)
                self.store.save(replace(trial, state=TrialState.PAUSED))
            case Stopped(str(reason)):
                trial = replace(trial, pruned_itself=True, warnings=[reason])
                self._close(replace(trial, state=TrialState.PRUNED))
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
                reason = error.partition("\n")[0][:200]
                line = f"{name} failed with a tuned step ({reason}). It is tried with plain ones."
                self._warn_once(re.sub(r"\d+", "", line), line)
                self._plain.add(name)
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
            trial = self._judge(trial)
        self.store.save(replace(self._short_of_the_end(trial), state=TrialState.PAUSED), tidy=tidy)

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
            trial = replace(self._short_of_the_end(trial), state=TrialState.PAUSED)
            self.store.save(replace(trial, error=None, infrastructure_failure=False))

    def charge(self, device: str, seconds: float) -> None:
        """Add to the time for which devices of a kind were held."""
        if self._device_seconds is not None and seconds:
            self._device_seconds[device] = self._device_seconds.get(device, 0.0) + seconds

    def save_clock(self, every_s: float = 0) -> None:
        if (seconds := self._seconds) - self._clock_saved < every_s:
            return
        self._clock_saved = seconds
        if self._searches:
            self.store.storage.note(seconds=seconds)
        if self._device_seconds is not None:
            self.store.storage.note(device_seconds=dict(self._device_seconds))

    def settle(self, finished: bool) -> None:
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
        self.save_clock()
        if finished:
            self.store.storage.note(finished=True)
            self._mention_what_is_left()

    def refuse_empty_search(self) -> None:
        """Raise `StudyError` if promoted trials failed, and only the defaults reached the end."""
        study, pauses = self.store.view(), self.scheduler.plan.pauses
        others = [t for t in study.trials if t.competes and t is not study.baseline]
        if not (self._searches and pauses) or any(t.state == TrialState.COMPLETE for t in others):
            return
        failed = [self.store.trial(t.number) for t in others if t.state == TrialState.FAILED]
        if promoted := [trial for trial in failed if trial.reports and trial.target > pauses[0]]:
            raise StudyError(
                f"No trial but the defaults reached full length, since {len(promoted)} failed "
                f"after being promoted. {self.failures.describe(promoted[0])}"
            )

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._clock_zero

    def _note_commit(self) -> None:
        commit, known = git_state(self.space), self._notes.get("commits", [])
        if commit and commit not in known:
            self.store.storage.note(commits=[*known, commit])

    def _new_scheduler(self, slots: int) -> Scheduler:
        scheduler = self._make_scheduler(self.space, self._earlier, slots)
        scheduler.notes = {k: note for k in NOTES if (note := self._notes.get(k)) is not None}
        return scheduler

    def _judge(self, trial: TrialRecord) -> TrialRecord:
        """Send a trial that cannot pause on to the next rung, or to where it is, which stops it."""
        trial = replace(trial, target=self.scheduler.next_stop(trial.number, self._seconds))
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

    def _short_of_the_end(self, trial: TrialRecord) -> TrialRecord:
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
        self._close(trial)
        if trial.step < self.space.steps and not self.space.endless:
            count = f"{trial.step} of its {self.space.steps}"
            ended = f"It ended after {count} steps, and counts as complete. A step is one report."
            warnings = [*warnings, ended]
        for line in warnings:  # every trial of that code is likely to end in the same way
            self._warn_once(re.sub(r"\d+", "", line), f"{trial.name}: {line}")
        self._compare(trial)
        objective.refuse_unreported(self.store.trials.values())

    def _fail(self, trial: TrialRecord, failure: Failed) -> None:
        failure = self.failures.diagnose(trial, failure)
        trial = replace(
            trial,
            state=TrialState.DIVERGED if failure.cause == Cause.DIVERGED else TrialState.FAILED,
            error=failure.error,
            infrastructure_failure=failure.cause in (Cause.INFRASTRUCTURE, Cause.SETUP),
        )
        self._close(trial)
        self.failures.note_failure(trial, failure.cause)

    def _close(self, trial: TrialRecord) -> None:
        self.store.save(trial)
        remove(self.store.folder.files(trial).staging)
        self.store.drop_surplus()

    def _warn_once(self, kind: str, line: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            log.warning("%s", line)

    def _mention_what_is_left(self) -> None:
        trials = self.store.trials.values()
        for warning in (
            never_asked_for(self.space, trials) if self.space.kind is CodeKind.OBJECTIVE else ()
        ):
            log.warning("%s", warning)
        if self._added:
            log.warning(
                "Added points that the budget had no room for: %d. Raise it to run them.",
                len(self._added),
            )
        if count := sum(trial.infrastructure_failure and trial.competes for trial in trials):
            log.warning(
                "Trials that failed through a node, a file or a checkpoint, and not their "
                "settings: %d. Add --retry-failed to run them again.",
                count,
            )
        elif self.space.settings.search.confirm and self.store.view().verdict is None:
            if self.scheduler.ending and not self.scheduler.notes.get("confirmation"):
                log.warning("Nothing was confirmed: %s.", self.scheduler.ending)
            elif any(trial.broken and trial.confirms is not None for trial in trials):
                log.warning("Nothing was confirmed, since runs of the finalists failed.")
            else:
                log.warning("Confirmation did not fit the budget. `raysearch confirm` needs none.")

    def _compare(self, trial: TrialRecord) -> None:
        """Stop the study if its trials show that their parameters do not reach the code."""
        self._same_rates.note(trial)
        self._same_curves.note(trial)

    def _observe(self, trial: TrialRecord) -> None:
        run = self._standings.of(trial)
        must_finish = self._same_curves.must_finish(trial) or self._same_rates.must_finish(trial)
        self.scheduler.observe(replace(run, must_finish=must_finish))

    def _resume(self, trial: TrialRecord, stop: int) -> Segment:
        self._counting.note_start(trial.name)
        rewound, checkpoint = self.store.rewind(trial)
        if trial.reports and not any(report.resumable for report in trial.reports):
            log.info("%s cannot resume, so it starts over.", trial.name)
        elif rewound.reached != trial.reached:
            log.warning(
                "%s has no whole checkpoint of step %d, so it resumes from step %d.",
                *(trial.name, trial.reached, rewound.step),
            )
        trial = replace(rewound, state=TrialState.RUNNING, target=stop, source=self._source)
        self.store.save(trial)
        remove(self.store.folder.files(trial).staging)
        self._fork_checks.note_start(trial)
        return self._segment(trial, checkpoint)

    def _segment(self, trial: TrialRecord, checkpoint: Checkpoint | None = None) -> Segment:
        given = trial.as_run()
        segment = Segment(
            trial=trial.name,
            params=given.params,
            seed=trial.seed,
            start=trial.step,
            stop=trial.target,
            checkpoint=checkpoint,
            folder=self.store.folder.files(trial).path,
            best_loss=self.store.manifest.objective.scoring_loss(trial),
            decided=dict(self._notes.get("decided", {})),
            plain=trial.name in self._plain,
        )
        return segment.following(given.recipe)
