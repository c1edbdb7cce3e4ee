"""Runs a study's rules against its record: what to run next, and when to stop. It needs no Ray."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from .._errors import StudyError
from .._search.axes import locate
from .._search.budget import Spending
from .._search.halving import Standing, decide, expected_steps, plan_rungs
from .._search.proposer import Proposer
from .._space.space import Space
from .._study.trial import TrialRecord
from .ledger import Ledger
from .messages import Outcome, Segment

log = logging.getLogger("raysearch")

_MAX_WORKER_LOSSES = 2
_FAILURES_TO_GIVE_UP = 5
_BROKEN = ("failed", "diverged")


class Driver:
    def __init__(self, space: Space, ledger: Ledger, slots: int, source: str, began: float) -> None:
        self.ledger = ledger
        self._space, self.slots, self._source = space, slots, source
        self._search, self._objective = space.settings.search, ledger.manifest.objective
        self._rungs = plan_rungs(space.steps, space.report_every, self._search.early_stopping)
        self._proposer = Proposer(space.tree, self._search.seed)
        self._standings: dict[int, Standing] = {}
        self._costs: dict[str, tuple[int, int, float]] = {}
        self._baseline: int | None = None
        self._worker_losses: Counter[str] = Counter()
        self._failures: list[TrialRecord] = []
        self._clock_zero = began - ledger.record.notes.get("seconds", 0.0)
        for trial in list(ledger.trials.values()):  # no worker has them, whatever the record says
            ledger.record.save(
                replace(trial, state="paused") if trial.state == "running" else trial
            )
        ledger.watch(self._observe)

    @property
    def spending(self) -> Spending:
        committed, done, seconds = map(sum, zip((0, 0, 0.0), *self._costs.values(), strict=True))
        return Spending(
            budget=self._space.settings.budget,
            steps=self._space.steps,
            slots=self.slots,
            proposals=len(self._standings),
            committed=int(committed),
            seconds=time.monotonic() - self._clock_zero,
            step_s=seconds / done if done else None,
        )

    @property
    def out_of_time(self) -> bool:
        """The time budget gives way to one thing: the first trial to reach full length."""
        return (
            bool(self._space.settings.budget.time)
            and self.spending.overdue
            and bool(self._complete())
        )

    def seconds_left(self, reached: Mapping[str, int]) -> float | None:
        """`reached` is how far running trials have got since their last reports."""
        done = sum(max(t.step, reached.get(t.name, 0)) for t in self.ledger.trials.values())
        return self.spending.seconds_left(
            done, expected_steps(self._rungs), self._confirmation_size()
        )

    def next_segment(self) -> Segment | None:
        """Work for a free slot. None means wait or, if nothing runs, that the study is over."""
        if self.out_of_time:
            return None
        spending, trials = self.spending, self.ledger.trials.values()
        waiting = [trial for trial in trials if trial.state in ("paused", "pruned")]
        for trial in waiting:
            if trial.step < trial.target:  # interrupted, and paid for already
                return self._send(trial, trial.target)

        # The defaults' confirmation runs serve again when an extended study has new finalists.
        reusable = sum(t.confirms is not None and t.confirms == self._baseline for t in trials)
        room = spending.room(reserved=max(0, self._confirmation_size() - reusable))
        may_propose = spending.may_propose and not spending.overdue
        if not self._complete() and not any(s.running for s in self._standings.values()):
            room = replace(spending, step_s=None).room()
            may_propose = may_propose or not self._standings
        for trial in waiting:  # an edit may have moved the first rung, or made a trial the defaults
            stop = self._space.steps if trial.number == self._baseline else self._rungs[0]
            if trial.step < stop and self._space.steps - trial.step <= room:
                return self._send(trial, stop)
        defaults = self._space.defaults
        if (
            defaults is not None
            and self._baseline is None
            and may_propose
            and room >= self._space.steps
        ):
            return self._start(defaults, self._search.seed, self._space.steps)
        advance = decide(self._rungs, list(self._standings.values()), room, may_propose)
        if advance is None:
            if any(s.running for s in self._standings.values()):
                return None
            return self._confirm() or self._restore_winner()
        if advance.number is not None:
            return self._send(self.ledger.trial(advance.number), advance.step)
        number = len(self._standings)
        params = self._proposer.propose(number)
        # Trials share a seed, so that they differ in their parameters alone. A repeat would teach
        # nothing with it; and the even seeds that follow are kept for confirmation.
        seed = self._search.seed + (0 if self._proposer.is_new(params) else 2 * number + 1)
        return self._start(params, seed, advance.step)

    def accept(self, outcome: Outcome) -> TrialRecord:
        trial = self.ledger.accept(outcome)
        if trial.state in _BROKEN:
            self._failures.append(trial)
            some_hope = any(
                t.reports and t.state not in _BROKEN for t in self.ledger.trials.values()
            )
            if len(self._failures) >= _FAILURES_TO_GIVE_UP and not some_hope:
                raise StudyError(
                    f"The first {len(self._failures)} trials all failed. {self.first_error()}"
                )
        return trial

    def lose(self, name: str, reason: str) -> None:
        """A worker died under the trial. It goes on from its checkpoint, but not for ever."""
        self._worker_losses[name] += 1
        if self._worker_losses[name] > _MAX_WORKER_LOSSES:
            count = self._worker_losses[name]
            self.accept(Outcome(trial=name, error=f"its worker died {count} times", output=reason))
        else:
            log.warning("The worker of %s died. The trial goes on from its last report.", name)
            log.debug(reason)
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
        seconds = time.monotonic() - self._clock_zero
        if seconds - self.ledger.record.notes.get("seconds", 0) >= every_s:
            self.ledger.record.note("seconds", seconds)

    def settle(self, finished: bool) -> None:
        """Nothing runs any more. Paused trials of a finished study count as pruned."""
        for trial in [t for t in self.ledger.trials.values() if t.state in ("running", "paused")]:
            self.ledger.save(replace(trial, state="pruned" if finished else "paused"))
        self.ledger.drop_surplus(final=finished)
        self.save_clock()
        if finished and self._search.confirm and self.ledger.view()._verdict is None:
            log.warning("Confirmation did not fit the budget. Raise it, and run the same command.")

    def _observe(self, trial: TrialRecord) -> None:
        broken = trial.state in _BROKEN
        # A broken trial pays for the stretch in which it broke, or failures would cost nothing.
        committed = (
            min(trial.target, trial.step + self._space.report_every) if broken else trial.target
        )
        self._costs[trial.name] = (committed, trial.step, sum(r.seconds for r in trial.reports))
        if trial.confirms is not None:
            return
        if self._baseline is None and trial.params == self._space.defaults:
            self._baseline = trial.number
        losses = {
            rung: self._objective.loss(trial, rung) for rung in self._rungs if rung <= trial.step
        }
        self._standings[trial.number] = Standing(
            number=trial.number,
            losses=tuple(losses.values()),
            running=trial.state == "running",
            paused=trial.state in ("paused", "pruned"),
            baseline=trial.number == self._baseline,
        )
        self._proposer.tell(trial.number, trial.params, losses, trial.state)

    def _complete(self) -> list[Standing]:
        return [s for s in self._standings.values() if len(s.losses) == len(self._rungs)]

    def _confirmation_size(self) -> int:
        """The number of confirmation runs that the budget sets aside."""
        if not self._search.confirm:
            return 0
        baseline = self._space.defaults is not None
        finalists = self.spending.finalists(self._search.confirm, baseline)
        return (finalists + baseline) * self._search.confirm if finalists else 0

    def _confirm(self) -> Segment | None:
        ranking = sorted(self._complete(), key=lambda s: (s.losses[-1], s.number))
        baseline = [s.number for s in ranking if s.baseline]
        count = self.spending.finalists(self._search.confirm, self._space.defaults is not None)
        finalists = [s.number for s in ranking if not s.baseline][:count]
        if not finalists:
            return None
        seeds = [self._search.seed + 2 * (index + 1) for index in range(self._search.confirm)]
        plan = {"trials": baseline + finalists, "seeds": seeds, "among": len(ranking)}
        self.ledger.record.note("confirmation", plan | {"baseline": next(iter(baseline), None)})
        done = {(run.confirms, run.seed) for run in self.ledger.trials.values()}
        room = replace(self.spending, step_s=None).room()  # time was set aside, and ends it anyway
        for seed, number in product(seeds, baseline + finalists):
            if (number, seed) not in done and room >= self._space.steps:
                params = self.ledger.trial(number).params
                return self._start(params, seed, self._space.steps, confirms=number)
        return None

    def _restore_winner(self) -> Segment | None:
        """Confirmation may choose a trial whose weights `keep_trials` had dropped."""
        if self._space.settings.checkpoints.keep_trials is None:
            return None
        best = self.ledger.view().best
        if best is None or best.checkpoint:
            return None
        return self._send(self.ledger.trial(best.number), self._space.steps)

    def _start(
        self, params: dict[str, Any], seed: int, stop: int, confirms: int | None = None
    ) -> Segment:
        searched = len(self._standings)
        trial = TrialRecord(
            number=searched if confirms is None else len(self.ledger.trials) - searched,
            params=params,
            seed=seed,
            target=stop,
            confirms=confirms,
            source=self._source,
            started=time.time(),
        )
        self.ledger.add(trial, locate(self._space.tree, params))
        return Segment(trial=trial.name, params=params, seed=seed, stop=stop)

    def _send(self, trial: TrialRecord, stop: int) -> Segment:
        rewound, checkpoint = self.ledger.rewind(trial)
        if rewound.step != trial.step:
            log.warning(
                "%s has no whole checkpoint of step %d, so it goes on from step %d.",
                *(trial.name, trial.step, rewound.step),
            )
        self.ledger.save(replace(rewound, state="running", target=stop, source=self._source))
        return Segment(
            trial=trial.name,
            params=trial.params,
            seed=trial.seed,
            start=rewound.step,
            stop=stop,
            checkpoint=checkpoint,
        )
