"""Decides what a free slot should run. The driver and the replay of recorded curves both ask it."""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import product, takewhile
from typing import Any

from .._space.space import Space
from .budget import Spending
from .confirmation import count_runs, fresh_seeds
from .evidence import Earlier
from .halving import Advance, signed, with_trend_bonus
from .plan import plan_search
from .ranking import Ranking
from .run import Run
from .searcher import Searcher

_TRIALS_IN_TIME = 30
"""What the sampler is told to expect of a time budget, which may end a study at any count."""
_TO_LEARN_FROM = 6


class Scheduler:
    """Schedules by successive halving. Call `observe` with each change, and `decide` for work."""

    def __init__(self, space: Space, earlier: Sequence[Earlier] = (), slots: int = 1) -> None:
        self.plan, self.slots = plan_search(space), slots
        self.confirmation: dict[str, Any] | None = None
        """The trials that are being confirmed, and on which seeds."""
        self._space, self._search = space, space.settings.search
        timed = min(self.plan.trials, _TRIALS_IN_TIME) if space.settings.budget.time else None
        self._searcher = Searcher(space, timed or self.plan.trials, earlier)
        self._ranking = Ranking(space, self.plan, self._searcher.features)
        self._rungs, self._trade_offs = self._ranking.rungs, self._ranking.trade_offs
        self._trials: dict[int, Run] = {}
        self._repeats: dict[int, Run] = {}
        self._interrupted: dict[tuple[bool, int], Run] = {}
        self._running: set[int] = set()
        self._on_target: set[int] = set()
        self._must_finish: set[int] = set()
        self._next_number = {False: 0, True: 0}
        """For trials, and for confirmation runs."""
        self._baseline: int | None = None
        self._costs = (0, 0, 0.0)
        self.queued: deque[dict[str, Any]] = deque()
        """The points that `queue` was given and `decide` has not yet returned, in order."""

    def queue(self, params: dict[str, Any]) -> None:
        """Propose this point next, as soon as it could be finished within `trainings` and `time`.

        Neither `budget.trials`, patience, a target nor an earlier trial of it holds it back.
        """
        self.queued.append(params)

    def observe(self, run: Run) -> None:
        is_repeat, number = run.key
        self._next_number[is_repeat] = max(self._next_number[is_repeat], number + 1)
        losses = with_trend_bonus(run.losses, len(self.plan.rungs))
        if not is_repeat:
            by_rung = dict(zip(self.plan.rungs, losses, strict=False))
            broken = run.broken and not (run.infrastructure_failure or run.stopped)
            self._searcher.tell(number, run.params, by_rung, broken, earlier=not run.competes)
        if not run.competes:
            return
        runs = self._repeats if is_repeat else self._trials
        before, runs[run.number] = self._cost(runs.get(run.number)), run
        committed, done, seconds = (
            total - old + new
            for total, old, new in zip(self._costs, before, self._cost(run), strict=True)
        )
        self._costs = (int(committed), int(done), seconds)
        self._interrupted.pop(run.key, None)
        if run.waiting and run.step < run.target:
            self._interrupted[run.key] = run
        if run.confirms is not None:
            return
        if self._baseline is None and run.params == self._space.defaults:
            self._baseline = run.number
        _include(self._running, number, run.running)
        _include(self._on_target, number, self._meets_target(run))
        _include(self._must_finish, number, run.must_finish)
        self._ranking.update(run, losses, baseline=number == self._baseline)

    def spending(self, seconds: float) -> Spending:
        committed, done, training_s = self._costs
        timed = done and training_s > 0 and not self._space.endless
        return Spending(
            budget=self._space.settings.budget,
            steps=self._space.steps,
            slots=self.slots,
            proposals=len(self._trials),
            committed=committed,
            done=done,
            seconds=seconds,
            step_s=training_s / done if timed else None,
        )

    def out_of_time(self, seconds: float) -> bool:
        """Return whether the time is spent. It is not until a trial has reached full length."""
        return self._rungs.complete > 0 and self.spending(seconds).overdue

    def confirmation_runs(self, spending: Spending) -> int:
        return count_runs(self._search.confirm, self._has_defaults, self._finalists(spending))

    @property
    def ending(self) -> str | None:
        """Why nothing more is proposed, if that is not for want of trials, steps or time."""
        patience = self._space.settings.budget.patience
        if self._on_target:
            return f"trial {min(self._on_target)} reached the target"
        if patience:
            leader = self._ranking.newest_leader()
            unscored = sum(n > leader and not self._trials[n].losses for n in self._running)
            later = sum(1 for _ in takewhile(lambda n: n > leader, reversed(self._trials)))
            if later - unscored >= patience:
                return f"{patience} trials in a row brought no improvement"
        return "the grid is covered" if self._searcher.exhausted else None

    def decide(self, seconds: float = 0.0) -> Run | None:
        """Return a run with its new `target`. None means wait or, if nothing runs, end the study.

        `seconds` is the time that the study has taken so far.
        """
        if self.out_of_time(seconds):
            return None
        for run in self._interrupted.values():  # paid for already
            return run
        self._ranking.refresh()
        spending = self.spending(seconds)
        return self._search_on(spending) or (None if self._running else self._confirm(spending))

    def next_stop(self, number: int, seconds: float = 0.0) -> int:
        """Judge a trial that cannot pause at its rung: return the next rung, or its own step."""
        self._ranking.refresh()
        run, steps, spending = self._trials[number], self._space.steps, self.spending(seconds)
        if not self._rungs.complete:
            spending = replace(spending, step_s=None)
        if steps - run.step > spending.room(self._reserved(spending)):
            return run.step
        if number in self._on_target or run.must_finish or self._learns_late_metrics(spending):
            return steps
        if not run.losses:  # an edit has moved the first rung past it
            return self.plan.rungs[self.plan.entry]
        return self.plan.rungs[len(run.losses)] if self._ranking.is_promoted(run) else run.step

    def _finishers(self, spending: Spending) -> int:
        """Count the trials besides the defaults that are to reach full length.

        A front needs several. So does a metric that comes only at a trial's end, to be learnt.
        """
        count = max(1, self._finalists(spending))
        several, late = len(self._space.objectives) > 1, self._trade_offs.has_late_metrics
        if several or late:
            size = spending.front_size(self.confirmation_runs(spending), several and late)
            count = max(count, size)
        return count

    def _learns_late_metrics(self, spending: Spending) -> bool:
        """Return whether trials run to their end, since too few have given a metric to rank by."""
        if not self._trade_offs.has_late_metrics:
            return False
        sent = sum(self._trials[number].target == self._space.steps for number in self._running)
        return self._rungs.complete + sent < min(_TO_LEARN_FROM, self._finishers(spending) * 2 / 3)

    def _reserved(self, spending: Spending) -> int:
        """Count the confirmation runs to set aside. Those of the defaults serve more than once."""
        reusable = sum(run.confirms == self._baseline for run in self._repeats.values())
        return max(0, self.confirmation_runs(spending) - reusable)

    def _search_on(self, spending: Spending) -> Run | None:
        steps, rungs = self._space.steps, self._rungs
        finishers = self._finishers(spending)
        reserved = self._reserved(spending)
        may_propose = spending.may_propose and not (spending.overdue and self._trials)
        if not rungs.complete and not self._running:
            spending = replace(spending, step_s=None)
        to_finish = spending.room(reserved)
        unfinished = finishers - len(rungs.leaders(finishers)) if self.plan.pauses else 0
        if self._space.has_trade_offs:  # only a paused trial can use what is set aside
            unfinished = min(unfinished, rungs.paused + 1)
        to_explore = spending.room(reserved + max(0, unfinished - 1), cautious=True)

        if self._baseline is None and self._has_defaults and may_propose and steps <= to_finish:
            return self._new(self._space.defaults or {}, self._search.seed, steps)
        if self.queued and steps <= to_finish and not spending.overdue:
            run = self._trial_of(self.queued.popleft())
            # Nothing is promoted once the target is reached.
            return replace(run, target=steps) if self._on_target else run
        for run in self._owed_full_length():
            if run.waiting and steps - run.step <= to_finish:
                return replace(run, target=steps)
        if any(not self._trials[number].waiting for number in self._on_target):
            return None
        may_propose = may_propose and not self.ending
        if self._learns_late_metrics(spending):
            paused = [run for run in self._trials.values() if run.waiting and run.resumable]
            if paused and steps - paused[0].step <= to_finish:
                return replace(paused[0], target=steps)
        if advance := rungs.promote(to_explore):
            return self._advance(advance)
        if may_propose and steps <= to_explore:
            if rungs.pending >= max(self.plan.most_pending, rungs.scored):
                return None
            if self._space.has_trade_offs:
                self._searcher.tell_outcomes(self._trade_offs.outcomes())
            return self._trial_of(self._searcher.propose())
        advance = rungs.finish(finishers, to_finish, spend_all=may_propose)
        return self._advance(advance) if advance else None

    def _owed_full_length(self) -> list[Run]:
        """List the defaults, the best trial on target, and those that must finish.

        An edit may have made a paused trial the defaults.
        """
        reached = [self._trials[number] for number in sorted(self._on_target)]
        reached.sort(key=lambda run: (run.waiting, signed(run.score, self._space.mode)))
        defaults = [] if self._baseline is None else [self._trials[self._baseline]]
        others = [self._trials[number] for number in sorted(self._must_finish)]
        return defaults + reached[:1] + [run for run in others if run.resumable]

    def _trial_of(self, params: dict[str, Any]) -> Run:
        # Trials share a seed, so that they differ in their parameters alone. A repeat would teach
        # nothing with it; and the even seeds that follow are kept for confirmation.
        offset = 0 if self._searcher.is_new(params) else 2 * len(self._trials) + 1
        return self._new(params, self._search.seed + offset, self.plan.rungs[self.plan.entry])

    def _confirm(self, spending: Spending) -> Run | None:
        baseline, steps = self._baseline, self._space.steps
        if baseline is not None and not self._trials[baseline].complete:
            baseline = None
        seeds = fresh_seeds(self._search.seed, self._search.confirm)
        plan: dict[str, Any] = {
            "seeds": seeds,
            "among": self._rungs.complete,
            "baseline": baseline,
            "constraints": [str(constraint) for constraint in self._space.constraints],
        }
        # Their number follows the machine's speed, so once chosen, finalists stay.
        stands = plan.items() <= ({"constraints": []} | (self.confirmation or {})).items()
        if not (self.confirmation and stands and {*self.confirmation["trials"]} <= {*self._trials}):
            rivals = (run for run in self._trials.values() if run.complete and run.feasible)
            finalists = heapq.nsmallest(
                self._finalists(spending),
                (run for run in rivals if run.number != self._baseline),
                key=lambda run: (run.losses[-1], run.number),
            )
            if not finalists:
                return None
            defaults = [] if baseline is None else [baseline]
            self.confirmation = plan | {"trials": defaults + [each.number for each in finalists]}
        if replace(spending, step_s=None).room() < steps:  # time was set aside, and ends it anyway
            return None
        done = {(run.confirms, run.seed) for run in self._repeats.values()}
        for seed, number in product(seeds, self.confirmation["trials"]):
            if (number, seed) not in done:
                run = self._new(self._trials[number].params, seed, steps)
                return replace(run, number=self._next_number[True], confirms=number)
        return None

    def _new(self, params: dict[str, Any], seed: int, target: int) -> Run:
        return Run(number=self._next_number[False], params=params, seed=seed, target=target)

    def _advance(self, advance: Advance) -> Run:
        return replace(self._trials[advance.number], target=advance.step)

    @property
    def _has_defaults(self) -> bool:
        return self._space.defaults is not None

    def _finalists(self, spending: Spending) -> int:
        return spending.finalists(self._search.confirm, self._has_defaults)

    def _meets_target(self, run: Run) -> bool:
        target, mode = self._space.settings.budget.target, self._space.mode
        final = self._search.score == "best" or run.complete
        if target is None or run.broken or run.stopped or not (final and run.feasible):
            return False
        return signed(run.score, mode) <= signed(target, mode)

    def _cost(self, run: Run | None) -> tuple[int, int, float]:
        """Return the steps that it is charged, the steps that it has made, and their seconds."""
        if run is None:
            return 0, 0, 0.0
        if run.stopped:
            return run.step, run.step, run.seconds
        # A broken trial pays for the stretch in which it broke, or failures would cost nothing.
        charged = min(run.target, run.step + self._space.report_every) if run.broken else run.target
        return charged, run.step, run.seconds


def _include(members: set[int], number: int, belongs: bool) -> None:
    if belongs:
        members.add(number)
    else:
        members.discard(number)
