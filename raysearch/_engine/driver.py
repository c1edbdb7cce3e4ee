"""Runs a study's rules against its record: what to run next, and when to stop. It needs no Ray."""

import logging
import re
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from .._errors import StudyError
from .._own.macros import is_seeded
from .._search.axes import locate
from .._search.budget import Spending
from .._search.rules import Rules, Run
from .._space.space import Space
from .._study.earlier import read_earlier
from .._study.trial import TrialRecord
from .._study.trial_files import Checkpoint
from .ledger import Ledger
from .messages import Outcome, Segment

log = logging.getLogger("raysearch")

_MAX_WORKER_LOSSES = 2
_FAILURES_TO_GIVE_UP = 5
_BROKEN = ("failed", "diverged")


class Driver:
    def __init__(self, space: Space, ledger: Ledger, slots: int, source: str, began: float) -> None:
        self.ledger = ledger
        self.rules = Rules(space, read_earlier(space, ledger.folder), slots)
        self._space, self._source = space, source
        self._worker_losses: Counter[str] = Counter()
        self._failures: list[TrialRecord] = []
        self._mentioned: set[str] = set()
        self._clock_zero = began - ledger.record.notes.get("seconds", 0.0)
        for trial in list(ledger.trials.values()):  # no worker has them, whatever the record says
            ledger.record.save(
                replace(trial, state="paused") if trial.state == "running" else trial
            )
        ledger.watch(self._observe)
        if space.own_loop:
            ledger.record.note("own_loop", {"seeded": is_seeded(space.settings)})

    @property
    def spending(self) -> Spending:
        return self.rules.spending(self._seconds)

    @property
    def out_of_time(self) -> bool:
        return self.rules.out_of_time(self._seconds)

    def seconds_left(self, reached: Mapping[str, int]) -> float | None:
        """`reached` is how far running trials have got since their last reports."""
        spending, plan, trials = self.spending, self.rules.plan, self.ledger.trials
        unreported = sum(max(0, step - trials[name].step) for name, step in reached.items())
        confirming = self.rules.confirmation_runs(spending) * spending.steps
        return spending.seconds_left(
            unreported, plan.most_trials * plan.steps_per_trial + confirming
        )

    def next_segment(self) -> Segment | None:
        """Work for a free slot. None means wait or, if nothing runs, that the study is over."""
        run = self.rules.decide(self._seconds)
        if self.rules.confirmation:
            self.ledger.record.note("confirmation", self.rules.confirmation)
        if run is None:
            return self._restore_winner()
        trial = TrialRecord(
            number=run.number,
            params=run.params,
            seed=run.seed,
            target=run.target,
            confirms=run.confirms,
            source=self._source,
            started=time.time(),
        )
        if trial.name in self.ledger.trials:
            return self._send(self.ledger.trials[trial.name], run.target)
        self.ledger.add(trial, locate(self._space.tree, run.params))
        return self._segment(trial)

    def accept(self, outcome: Outcome) -> TrialRecord:
        trial = self.ledger.accept(outcome)
        if self._space.own_loop:
            self._mention_odd_end(trial, outcome)
        if trial.state in _BROKEN:
            self._failures.append(trial)
            some_hope = any(
                t.reports and t.state not in _BROKEN for t in self.ledger.trials.values()
            )
            if outcome.fatal and not some_hope:
                self._failures.reverse()
                raise StudyError(self.first_error())
            if len(self._failures) >= _FAILURES_TO_GIVE_UP and not some_hope:
                raise StudyError(
                    f"The first {len(self._failures)} trials all failed. {self.first_error()}"
                )
        return trial

    def judge(self, name: str) -> Segment:
        """For a trial that is held at a rung: on to the next, or to where it is, which stops it."""
        trial = self.ledger.trials[name]
        trial = replace(trial, target=self.rules.next_stop(trial.number, self._seconds))
        self.ledger.save(trial)
        return self._segment(trial)

    def lose(self, name: str, reason: str) -> None:
        """A worker died under the trial. It goes on from its checkpoint, but not for ever."""
        self._worker_losses[name] += 1
        if self._worker_losses[name] > _MAX_WORKER_LOSSES:
            count = self._worker_losses[name]
            self.accept(Outcome(trial=name, error=f"its worker died {count} times", output=reason))
        else:
            log.warning("The worker of %s died. The trial goes on from its last report.", name)
            log.debug(reason)
            self.put_back(name)

    def put_back(self, name: str) -> None:
        """Through no fault of its settings, the trial is to go on from its last report."""
        self.ledger.save(replace(self.ledger.trials[name], state="paused"))

    def retry_failed(self) -> None:
        for trial in [t for t in self.ledger.trials.values() if t.state == "failed"]:
            self.ledger.save(replace(trial, state="paused", error=None))

    def first_error(self) -> str:
        for trial in self._failures or [t for t in self.ledger.trials.values() if t.error]:
            output = self.ledger.folder.files(trial).output
            lines = output.read_text("utf-8").splitlines()[-12:] if output.exists() else []
            return "\n".join(
                [f"{trial.name} {trial.state}: {trial.error}", *(f"  {line}" for line in lines)]
                + ["After a fix, add --retry-failed to run failed trials again."]
                * (trial.state == "failed")
            )
        return "Raise the budget."

    def save_clock(self, every_s: float = 0) -> None:
        seconds = self._seconds
        if seconds - self.ledger.record.notes.get("seconds", 0) >= every_s:
            self.ledger.record.note("seconds", seconds)

    def settle(self, finished: bool) -> None:
        """Nothing runs any more. Paused trials of a finished study count as pruned."""
        for trial in [t for t in self.ledger.trials.values() if t.state in ("running", "paused")]:
            self.ledger.save(replace(trial, state="pruned" if finished else "paused"))
        self.ledger.drop_surplus(final=finished)
        self.save_clock()
        confirm = self._space.settings.search.confirm
        if finished and confirm and self.ledger.view()._verdict is None:
            if self.rules.ending and not self.rules.confirmation:
                log.warning("Nothing was confirmed: %s.", self.rules.ending)
            else:
                log.warning(
                    "Confirmation did not fit the budget. Raise it, and run the same command."
                )

    @property
    def _seconds(self) -> float:
        return time.monotonic() - self._clock_zero

    def _mention_odd_end(self, trial: TrialRecord, outcome: Outcome) -> None:
        """Once for each kind, since every trial of that code is likely to end so."""
        lines = outcome.report.warnings if outcome.report else []
        if outcome.ended and not self._space.endless:
            count = f"{trial.step} of its {self._space.steps}"
            lines = [f"It ended after {count} steps, and counts as complete. A step is one report."]
        for line in lines:
            if (kind := re.sub(r"\d+", "", line)) not in self._mentioned:
                self._mentioned.add(kind)
                log.warning("%s: %s", trial.name, line)

    def _observe(self, trial: TrialRecord) -> None:
        objective, steps = self.ledger.manifest.objective, self._space.steps
        step = steps if trial.state == "complete" else trial.step  # code may end by itself
        reached = [rung for rung in self.rules.plan.rungs if rung <= step]
        self.rules.observe(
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
                score=objective.score(trial),
                seconds=sum(report.seconds for report in trial.reports),
            )
        )

    def _restore_winner(self) -> Segment | None:
        """Confirmation may choose a trial whose weights `keep_trials` had dropped."""
        if self._space.settings.checkpoints.keep_trials is None or self._space.own_loop:
            return None
        if self.rules.busy or self.out_of_time:
            return None
        best = self.ledger.view().best
        if best is None or best.checkpoint:
            return None
        return self._send(self.ledger.trial(best.number), self._space.steps)

    def _send(self, trial: TrialRecord, stop: int) -> Segment:
        rewound, checkpoint = self.ledger.rewind(trial)
        if trial.reports and not any(report.resumable for report in trial.reports):
            log.info("%s cannot resume, so it starts over.", trial.name)
        elif rewound.step != trial.step:
            log.warning(
                "%s has no whole checkpoint of step %d, so it goes on from step %d.",
                *(trial.name, trial.step, rewound.step),
            )
        trial = replace(rewound, state="running", target=stop, source=self._source)
        self.ledger.save(trial)
        return self._segment(trial, checkpoint)

    def _segment(self, trial: TrialRecord, checkpoint: Checkpoint | None = None) -> Segment:
        (folder := self.ledger.folder.files(trial).path).mkdir(parents=True, exist_ok=True)
        return Segment(
            trial=trial.name,
            params=trial.params,
            seed=trial.seed,
            start=trial.step,
            stop=trial.target,
            checkpoint=checkpoint,
            folder=str(folder),
        )
