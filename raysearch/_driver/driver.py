"""Runs a study's rules against its record: what to run next, and when to stop. It needs no Ray."""

import logging
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from .._base.errors import InputError
from .._search.axes import locate
from .._search.budget import Spending
from .._search.scheduler import Run, Scheduler
from .._space.macros import is_seeded
from .._space.space import Space
from .._study.provenance import keep_source
from .._study.trial import TrialRecord
from .._study.trial_files import Checkpoint
from .._study.warm_start import read_earlier
from .._worker.messages import UNLOADABLE, Outcome, Segment
from .failures import Failures
from .trial_store import TrialStore

log = logging.getLogger("raysearch")

_SOURCE_CHANGED = "The trainable's source has changed; each trial records what it ran."


class Driver:
    def __init__(self, space: Space, store: TrialStore, slots: int, began: float) -> None:
        self.space, self.store = space, store
        self.scheduler = Scheduler(space, read_earlier(space, store.folder), slots)
        self.scheduler.confirmation = store.record.notes.get("confirmation")
        self.failures = Failures(space, store.folder, store.trials.values())
        self._source = keep_source(store.folder, space)
        self._slot_sources: dict[str, str] = {}
        self._mentioned: set[str] = set()
        self._clock_zero = began - store.record.notes.get("seconds", 0.0)
        store.watch(self._observe)
        if space.own_loop:
            store.record.note("own_loop", {"seeded": is_seeded(space.settings)})
        if store.trials:
            self._take_over()

    @property
    def spending(self) -> Spending:
        return self.scheduler.spending(self._seconds)

    @property
    def out_of_time(self) -> bool:
        return self.scheduler.out_of_time(self._seconds)

    def seconds_left(self, reached: Mapping[str, int]) -> float | None:
        """`reached` is how far running trials have got since their last reports."""
        spending, plan, trials = self.spending, self.scheduler.plan, self.store.trials
        unreported = sum(max(0, step - trials[name].step) for name, step in reached.items())
        confirming = self.scheduler.confirmation_runs(spending) * spending.steps
        return spending.seconds_left(
            unreported, plan.most_trials * plan.steps_per_trial + confirming
        )

    def next_segment(self) -> Segment | None:
        """Work for a free slot. None means wait or, if nothing runs, that the study is over."""
        run = self.scheduler.decide(self._seconds)
        if self.scheduler.confirmation:
            self.store.record.note("confirmation", self.scheduler.confirmation)
        if run is None:
            return None
        trial = TrialRecord(
            number=run.number,
            params=run.params,
            seed=run.seed,
            target=run.target,
            confirms=run.confirms,
            source=self._source,
            started=time.time(),
        )
        if trial.name in self.store.trials:
            return self._send(self.store.trials[trial.name], run.target)
        self.store.add(trial, locate(self.space.tree, run.params))
        return self._segment(trial)

    def accept(self, outcome: Outcome) -> TrialRecord:
        trial = self.store.accept(self.failures.judged(self.store.trials[outcome.trial], outcome))
        if self.space.own_loop:
            self._mention_odd_end(trial, outcome)
        self.failures.note(trial, outcome.fatal)
        return trial

    def note_source(self, name: str, slot: str) -> None:
        """A worker keeps the code that it loaded for its first trial. A program is read anew."""
        if slot not in self._slot_sources or self.space.settings.command:
            before = self._source
            with suppress(FileNotFoundError, InputError):  # the trial will say so
                self._source = keep_source(self.store.folder, self.space)
            if self._source != before:
                log.warning(_SOURCE_CHANGED)
            self._slot_sources[slot] = self._source
        if (trial := self.store.trials[name]).source != self._slot_sources[slot]:
            self.store.save(replace(trial, source=self._slot_sources[slot]))

    def judge(self, name: str) -> Segment:
        """For a trial that is held at a rung: on to the next, or to where it is, which stops it."""
        trial = self.store.trials[name]
        trial = replace(trial, target=self.scheduler.next_stop(trial.number, self._seconds))
        self.store.save(trial)
        return self._segment(trial)

    def lose(self, name: str, reason: str, with_node: bool) -> None:
        """A worker died under the trial. It goes on from its checkpoint, but not for ever."""
        if error := self.failures.lose(self.store.trials[name], with_node):
            self.accept(Outcome(trial=name, error=error, output=reason, blameless=with_node))
            return
        what = "node" if with_node else "worker"
        log.warning("The %s of %s died. The trial goes on from its last report.", what, name)
        log.debug(reason)
        self.put_back(name)

    def put_back(self, name: str) -> None:
        """Through no fault of its settings, the trial is to go on from its last report."""
        self.store.save(replace(self.store.trials[name], state="paused"))

    def retry_failed(self) -> None:
        """One whose checkpoint the code, as it still is, could not load starts over."""
        for trial in [t for t in self.store.trials.values() if t.state == "failed"]:
            if UNLOADABLE in (trial.error or "") and trial.source == self._source:
                trial = replace(trial, reports=(), saved=None)
            self.store.save(replace(trial, state="paused", error=None, blameless=False))

    def save_clock(self, every_s: float = 0) -> None:
        seconds = self._seconds
        if seconds - self.store.record.notes.get("seconds", 0) >= every_s:
            self.store.record.note("seconds", seconds)

    def settle(self, finished: bool) -> None:
        """Nothing runs any more. Paused trials of a finished study count as pruned."""
        for trial in [t for t in self.store.trials.values() if t.state in ("running", "paused")]:
            # After an error or a second Ctrl-C, the record may be a report ahead of `trial`.
            self.store.save(replace(trial, state="pruned" if finished else "paused"), finished)
        self.store.drop_surplus(final=finished)
        self.save_clock()
        confirm = self.space.settings.search.confirm
        if finished and (count := sum(t.blameless for t in self.store.trials.values())):
            log.warning(
                "Trials that failed through a node, a file or a checkpoint, and not their "
                "settings: %d. Add --retry-failed to run them again.",
                count,
            )
        elif finished and confirm and self.store.view()._verdict is None:
            if self.scheduler.ending and not self.scheduler.confirmation:
                log.warning("Nothing was confirmed: %s.", self.scheduler.ending)
            else:
                log.warning(
                    "Confirmation did not fit the budget. Raise it, and run the same command."
                )

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._clock_zero

    def _take_over(self) -> None:
        """No worker has any trial, whatever an earlier run left in the record."""
        trials = list(self.store.trials.values())
        log.info("Going on from the %d trials recorded.", self.spending.proposals)
        latest = max(trials, key=lambda t: t.reports[-1].time if t.reports else t.started)
        if latest.source != self._source:
            log.warning(_SOURCE_CHANGED)
        for trial in trials:
            if trial.state == "running" and trial.step >= trial.target:  # it was held at a rung
                self.judge(trial.name)
            if trial.state == "running":
                self.put_back(trial.name)

    def _mention_odd_end(self, trial: TrialRecord, outcome: Outcome) -> None:
        """Once for each kind, since every trial of that code is likely to end so."""
        lines = outcome.report.warnings if outcome.report else []
        if outcome.ended and not self.space.endless:
            count = f"{trial.step} of its {self.space.steps}"
            lines = [f"It ended after {count} steps, and counts as complete. A step is one report."]
        for line in lines:
            if (kind := re.sub(r"\d+", "", line)) not in self._mentioned:
                self._mentioned.add(kind)
                log.warning("%s: %s", trial.name, line)

    def _observe(self, trial: TrialRecord) -> None:
        objective, steps = self.store.manifest.objective, self.space.steps
        step = steps if trial.state == "complete" else trial.step  # code may end by itself
        reached = [rung for rung in self.scheduler.plan.rungs if rung <= step]
        self.scheduler.observe(
            Run(
                number=trial.number,
                params=trial.params,
                seed=trial.seed,
                target=trial.target,
                confirms=trial.confirms,
                state=trial.state,
                step=trial.step,
                losses=tuple(objective.at_rung(trial, rung, steps) for rung in reached),
                resumable=trial.resumable,
                blameless=trial.blameless,
                score=objective.score(trial),
                seconds=sum(report.seconds for report in trial.reports),
            )
        )

    def _send(self, trial: TrialRecord, stop: int) -> Segment:
        rewound, checkpoint = self.store.rewind(trial)
        if trial.reports and not any(report.resumable for report in trial.reports):
            log.info("%s cannot resume, so it starts over.", trial.name)
        elif (rewound.step, rewound.saved) != (trial.step, trial.saved):
            log.warning(
                "%s has no whole checkpoint of step %d, so it goes on from step %d.",
                *(trial.name, trial.saved or trial.step, rewound.step),
            )
        trial = replace(rewound, state="running", target=stop, source=self._source)
        self.store.save(trial)
        return self._segment(trial, checkpoint)

    def _segment(self, trial: TrialRecord, checkpoint: Checkpoint | None = None) -> Segment:
        (folder := self.store.folder.files(trial).path).mkdir(parents=True, exist_ok=True)
        return Segment(
            trial=trial.name,
            params=trial.params,
            seed=trial.seed,
            start=trial.step,
            stop=trial.target,
            checkpoint=checkpoint,
            folder=str(folder),
        )
