"""What all schedulers share: the budget, the defaults, added points, a target and confirmation."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection
from dataclasses import asdict, replace
from itertools import product, takewhile
from typing import Any

from ..._space.code_kind import CodeKind
from ..._space.params.tree import Choice, Range
from ..._space.space import Space
from ..baseline import find_baseline
from ..budget import Spending
from ..confirmation import Confirmation, count_runs, find_dropped, fresh_seeds, run_key
from ..leaders import contenders, pick_finalists
from ..run import Run, signed
from ..samplers.axes import draw_at_random
from .plan import Plan

NOTES = ("confirmation", "generation", "opening_steps")
"""The keys of `Scheduler.notes`."""


class Scheduler(ABC):
    """Decides what a free slot should run. Call `observe` with each change, and `decide` for work.

    A subclass is one way to search. It hears of trials in `_track`, and answers in `_explore`.
    """

    searches = True
    """False for one that only confirms. It leaves the study's clock and paused trials alone."""

    def __init__(self, space: Space, plan: Plan, slots: int) -> None:
        self.plan, self.slots, self.budget = plan, slots, space.settings.budget
        self.notes: dict[str, Any] = {}
        """Decisions that the trials do not show, as plain JSON. Store them before acting on one.

        `confirmation` holds the fields of a `Confirmation`.
        """
        self.ignored: Collection[str] = ()
        """The parameters whose new values the code does not take up, which forks leave alone."""
        self.queued: deque[dict[str, Any]] = deque()
        """The points that `queue` was given and `decide` has not yet returned, in order."""
        self._space, self._search = space, space.settings.search
        self._trials: dict[int, Run] = {}
        self._repeats: dict[int, Run] = {}
        self._interrupted: dict[tuple[bool, int], Run] = {}
        self._running: set[int] = set()
        self._complete: set[int] = set()
        self._on_target: set[int] = set()
        self._must_finish: set[int] = set()
        self._next_trial = self._next_repeat = 0
        """The numbers of the next trial and of the next confirmation run."""
        self._baseline: int | None = None
        self._costs = (0, 0, 0.0)

    @abstractmethod
    def _track(self, run: Run) -> None:
        """Take a change of a trial. One that does not compete may only teach the sampler."""

    @abstractmethod
    def _explore(self, spending: Spending, may_propose: bool) -> Run | None:
        """Start, promote or fork a trial, if nothing more urgent needs the slot."""

    @abstractmethod
    def _judge(self, run: Run, spending: Spending) -> int:
        """Return the step to which a trial that cannot pause may run. Its own step stops it."""

    def queue(self, params: dict[str, Any]) -> None:
        """Propose this point next, as soon as it could be finished within `trainings` and `time`.

        Neither `budget.trials`, patience, a target nor an earlier trial of it holds it back.
        """
        self.queued.append(params)

    def suggest(self, number: int, leaf: Range | Choice) -> Any:
        """Return a value that a running trial of an Optuna objective asks for."""
        return draw_at_random(leaf, self._search.seed, number)

    def observe(self, run: Run) -> None:
        is_repeat, number = run.key
        if is_repeat:
            self._next_repeat = max(self._next_repeat, number + 1)
        else:
            self._next_trial = max(self._next_trial, number + 1)
        if run.competes:
            self._account(run)
        if not is_repeat:
            self._track(run)

    def spending(self, seconds: float) -> Spending:
        committed, done, training_s = self._costs
        timed = done and training_s > 0 and not self._space.endless
        return Spending(
            budget=self.budget,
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
        return bool(self._complete) and self.spending(seconds).overdue

    def confirmation_runs(self, spending: Spending) -> int:
        return count_runs(self._search.confirm, self._has_defaults, self._finalists(spending))

    def planned_steps(self, spending: Spending) -> float:
        """Estimate the steps of the whole study, if neither trainings nor time limit it."""
        searching = self.plan.most_trials * self.plan.steps_per_trial
        return searching + self.confirmation_runs(spending) * spending.steps

    @property
    def ending(self) -> str | None:
        """Why nothing more is proposed, if that is not for want of trials, steps or time."""
        return f"trial {min(self._on_target)} reached the target" if self._on_target else None

    def decide(self, seconds: float = 0.0) -> Run | None:
        """Return a run with its new `target`. None means wait or, if nothing runs, end the study.

        `seconds` is the time that the study has taken so far.
        """
        if self.out_of_time(seconds):
            return None
        for run in self._interrupted.values():  # paid for already
            return run
        spending = self.spending(seconds)
        if (work := self._search_on(spending)) or self._running:
            return work
        return self._finish_early_leader(spending) or self._confirm(spending)

    def next_stop(self, number: int, seconds: float = 0.0) -> int:
        """Judge a trial that cannot pause at its rung: return the next rung, or its own step."""
        run, steps, spending = self._trials[number], self._space.steps, self.spending(seconds)
        if not self._complete:
            spending = replace(spending, step_s=None)
        if steps - run.step > spending.room(self._reserved(spending)):
            return run.step
        if number in self._on_target or run.must_finish:
            return steps
        if not run.losses:  # an edit has moved the first rung past it
            return self.plan.rungs[self.plan.entry]
        return self._judge(run, spending)

    def _account(self, run: Run) -> None:
        is_repeat, number = run.key
        runs = self._repeats if is_repeat else self._trials
        before, runs[number] = self._cost(runs.get(number)), run
        committed, done, seconds = (
            total - old + new
            for total, old, new in zip(self._costs, before, self._cost(run), strict=True)
        )
        self._costs = (int(committed), int(done), seconds)
        self._interrupted.pop(run.key, None)
        if run.waiting and run.step < run.target and not run.outside_budget:
            self._interrupted[run.key] = run
        if is_repeat:
            return
        if self._baseline is None:
            self._baseline = find_baseline([run], self._space.defaults)
        _include(self._running, number, run.running)
        _include(self._complete, number, run.complete)
        _include(self._on_target, number, self._meets_target(run))
        _include(self._must_finish, number, run.must_finish)

    def _reserved(self, spending: Spending) -> int:
        """Count the confirmation runs to set aside. Those of the defaults serve more than once."""
        repeats = self._repeats.values()
        reusable = sum(run.confirms == self._baseline and not run.varied for run in repeats)
        return max(0, self.confirmation_runs(spending) - reusable)

    def _to_finish(self, spending: Spending) -> float:
        """Return the steps that one more trial may take. The first may overrun the time."""
        reserved = self._reserved(spending)
        if not self._complete and not self._running:
            spending = replace(spending, step_s=None)
        return spending.room(reserved)

    def _search_on(self, spending: Spending) -> Run | None:
        steps, to_finish = self._space.steps, self._to_finish(spending)
        may_propose = spending.may_propose and not (spending.overdue and self._trials)
        if self._baseline is None and self._has_defaults and may_propose and steps <= to_finish:
            run = self._new(
                self._space.defaults or {}, self._search.seed, self._goal_of_defaults or steps
            )
            return replace(run, recipe=self._space.recipe)
        if self.queued and steps <= to_finish and not spending.overdue:
            run = self._added(self.queued.popleft())
            # Nothing is promoted once the target is reached.
            return replace(run, target=steps) if self._on_target else run
        if owed := self._finish_owed(to_finish):
            return owed
        if any(not self._trials[number].waiting for number in self._on_target):
            return None
        return self._explore(spending, may_propose and not self.ending)

    @property
    def _goal_of_defaults(self) -> int:
        """The step that the defaults are to reach for now, wherever they rank."""
        return self._space.steps

    def _finish_owed(self, room: float) -> Run | None:
        """Resume the defaults, the best trial on target, or one that must finish.

        An edit may have made a paused trial the defaults.
        """
        steps = self._space.steps
        reached = [self._trials[number] for number in sorted(self._on_target)]
        reached.sort(key=lambda run: (run.waiting, signed(run.score, self._space.mode)))
        others = [self._trials[number] for number in sorted(self._must_finish)]
        owed = [(run, steps) for run in reached[:1] + [run for run in others if run.resumable]]
        if self._baseline is not None:
            owed.insert(0, (self._trials[self._baseline], self._goal_of_defaults))
        for run, goal in owed:
            if run.waiting and run.step < goal and steps - run.step <= room:
                return replace(run, target=goal)
        return None

    def _finish_early_leader(self, spending: Spending) -> Run | None:
        """Finish a paused trial that beats all complete ones. Without room, it wins as it is."""
        steps = self._space.steps
        for run in contenders(self._trials.values(), self._space.mode)[:1]:
            if run.waiting and run.resumable and steps - run.step <= self._to_finish(spending):
                return replace(run, target=steps)
        return None

    def _added(self, params: dict[str, Any]) -> Run:
        """Start the trial of a point that the user has added."""
        return self._trial_of(params, self.plan.rungs[self.plan.entry])

    def _trial_of(self, params: dict[str, Any], target: int) -> Run:
        # Trials share a seed, so that they differ in their parameters alone. A repeat would teach
        # nothing with it; and the even seeds that follow are kept for confirmation.
        is_repeat = any(run.params == params for run in self._trials.values())
        is_repeat &= self._space.kind is not CodeKind.OBJECTIVE  # its values are yet to come
        offset = 2 * len(self._trials) + 1 if is_repeat else 0
        return self._new(params, self._search.seed + offset, target)

    def _confirm(self, spending: Spending) -> Run | None:
        """Return the next run that `search.confirm` asks for, unless the command has taken over."""
        constraints, note = self._space.constraints, self.notes.get("confirmation")
        chosen = Confirmation(**note) if note else None
        if chosen and not chosen.stands(len(self._complete), constraints):
            chosen = None
        if chosen and chosen.asked:
            return None
        baseline = self._baseline if self._baseline in self._complete else None
        seeds = fresh_seeds(self._search.seed, self._search.confirm)
        # Their number follows the machine's speed, so once chosen, finalists stay.
        is_same = chosen and (chosen.seeds, chosen.baseline) == (seeds, baseline)
        if not (chosen and is_same and {*chosen.trials} <= {*self._trials}):
            count, trials = self._finalists(spending), self._trials.values()
            if not (finalists := pick_finalists(trials, self._space.mode, self._baseline, count)):
                return None
            chosen = Confirmation(
                trials=finalists if baseline is None else [baseline, *finalists],
                baseline=baseline,
                seeds=seeds,
                among=len(self._complete),
                constraints=[str(constraint) for constraint in constraints],
            )
            self.notes["confirmation"] = asdict(chosen)
        if replace(spending, step_s=None).room() < self._space.steps:  # time ends it anyway
            return None
        return next(iter(self._open_runs(chosen)), None)

    def _open_runs(self, plan: Confirmation) -> list[Run]:
        """List the runs of a confirmation that have yet to start or resume, round by round."""
        made = {run_key(run): run for run in [*self._trials.values(), *self._repeats.values()]}
        losses = {
            number: [
                math.inf if run.broken else signed(run.score, self._space.mode)
                for run in takewhile(_has_result, map(made.get, plan.keys_of(number)))
                if run
            ]
            for number in plan.trials
        }
        barred = [number for number in plan.trials if not self._trials[number].feasible]
        dropped = find_dropped(losses, len(plan.seeds), plan.baseline, barred)
        runs, steps = [], self._space.steps
        for (seed, varied), number in product(plan.conditions, plan.trials):
            trial = self._trials[number].as_scored()
            run = replace(
                self._new(trial.params, seed, steps),
                number=self._next_repeat,
                confirms=number,
                recipe=trial.recipe,
                varied=varied,
                outside_budget=plan.asked,
            )
            known = made.get(run_key(run))
            if number not in dropped and (known is None or known.waiting):
                runs.append(replace(known, target=steps) if known else run)
        return runs

    def _new(self, params: dict[str, Any], seed: int, target: int) -> Run:
        return Run(number=self._next_trial, params=params, seed=seed, target=target)

    @property
    def _has_defaults(self) -> bool:
        return self._space.defaults is not None

    def _finalists(self, spending: Spending) -> int:
        return spending.finalists(self._search.confirm, self._has_defaults)

    def _meets_target(self, run: Run) -> bool:
        target, mode = self.budget.target, self._space.mode
        final = self._search.score == "best" or run.complete
        if target is None or run.broken or run.stopped or not (final and run.feasible):
            return False
        return signed(run.score, mode) <= signed(target, mode)

    def _cost(self, run: Run | None) -> tuple[int, int, float]:
        """Return the steps that it is charged, the steps that it has made, and their seconds.

        A fork pays for none of its parent's steps.
        """
        if run is None or (run.outside_budget and self.searches):
            return 0, 0, 0.0
        charged = run.step if run.stopped else run.target
        if run.broken:  # it pays for the stretch in which it broke, or failures would cost nothing
            charged = min(charged, run.step + self._space.report_every)
        return max(0, charged - run.inherited), max(0, run.step - run.inherited), run.seconds


def _has_result(run: Run | None) -> bool:
    return run is not None and (run.complete or (run.broken and not run.infrastructure_failure))


def _include(members: set[int], number: int, belongs: bool) -> None:
    if belongs:
        members.add(number)
    else:
        members.discard(number)
