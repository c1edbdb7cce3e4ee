"""Applies what other terminals ask of a study: added points, stops and a changed budget."""

import logging
from collections.abc import Callable
from dataclasses import replace

from .._base.errors import InputError
from .._search.state import TrialState
from .._space.params.added_points import added_point
from .._space.settings import Budget
from .._space.space import Space
from .._study import requests
from .._study.requests import Request
from .._study.trial import trial_name
from .driver import Driver
from .trial_store import TrialStore

log = logging.getLogger("raysearch")


def with_steered_budget(space: Space, store: TrialStore) -> Space:
    """Apply the budget that was set from another terminal, unless the space's own has changed."""
    note = store.storage.notes.get("budget")
    if not note or note["replaces"] != space.settings.budget.model_dump():
        return space
    return _with_budget(space, Budget(**note["now"]))


class Steering:
    """The driver's side of `raysearch add` and `raysearch stop`.

    `written` is the budget in the space itself, and `since` the time at which this run began.
    """

    def __init__(self, driver: Driver, written: Budget, since: float) -> None:
        self._driver, self._store = driver, driver.store
        self._written, self._since = written, since
        self._queued: set[str] = set()
        self.study_stopped = False

    def apply_requests(self, vacate: Callable[[str], None] = lambda trial: None) -> bool:
        """Act on new requests, and say if there were any. `vacate` takes a trial off its worker."""
        new = [each for each in requests.pending(self._store.folder) if each.id not in self._queued]
        for request in new:
            match request.kind:
                case "add" if self._queue(request):
                    continue  # it stays until its trial is recorded
                case "stop_trial":
                    self._stop_trial(request.value, vacate)
                case "stop_study" if request.time >= self._since:  # else its run has ended already
                    self.study_stopped = True
                case "budget":
                    self._change_budget(request)
            request.delete()
        return bool(new)

    def _queue(self, request: Request) -> bool:
        if any(trial.request == request.id for trial in self._store.trials.values()):
            return False  # the last run was killed just after it had recorded the trial
        try:
            params = added_point(self._driver.space, request.value)
        except InputError as error:
            log.warning("%s", error)
            return False
        self._driver.queue(params, request)
        self._queued.add(request.id)
        log.info("A point was added: %s.", ", ".join(f"{k}={v}" for k, v in request.value.items()))
        return True

    def _stop_trial(self, number: int, vacate: Callable[[str], None]) -> None:
        trial = self._store.trials.get(trial_name(number))
        if trial and not trial.broken and trial.state != TrialState.COMPLETE:
            vacate(trial.name)
            self._store.save(replace(trial, state=TrialState.PRUNED, stopped=True))
            log.info("%s was stopped on request, at step %d.", trial.name, trial.step)

    def _change_budget(self, request: Request) -> None:
        budget = self._driver.space.settings.budget.model_dump() | request.value
        self._store.storage.note(budget={"replaces": self._written.model_dump(), "now": budget})
        self._driver.replan(_with_budget(self._driver.space, Budget(**budget)))
        limits = ", ".join(f"{key} {value:g}" for key, value in budget.items() if value is not None)
        log.info("The budget is now: %s.", limits)


def _with_budget(space: Space, budget: Budget) -> Space:
    return replace(space, settings=space.settings.model_copy(update={"budget": budget}))
