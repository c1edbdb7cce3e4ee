"""A running study: a live panel in a terminal, and a line for each event when piped."""

import logging
import time
from collections.abc import Mapping
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from .._base.console import console, counted, duration, number, plain
from .._driver.driver import Driver
from .._search.state import TrialState
from .._space.settings import ENDLESS
from .._study.trial import TrialRecord
from .summary import leaderboard

log = logging.getLogger("raysearch")

_QUIET_S, _ROWS = 30, 8


class Progress:
    """Shows a running study in the terminal."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._store = driver, driver.store
        self._states = {trial.name: trial.state for trial in driver.store.trials.values()}
        self._running: dict[str, TrialRecord] = {}
        self._said = time.monotonic()
        self._reached: Mapping[str, int] = {}
        self._board: Table | None = None
        self._awaited = self._queue = ""
        self._live = Live(
            console=console(),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._interactive = console().is_interactive

    def __enter__(self) -> Self:
        self._store.watch(self._on_change)
        if self._interactive:
            self._live.start()
        self._wait_for("Starting Ray...")
        return self

    def __exit__(self, *_: object) -> None:
        self._states.clear()
        self._live.stop()

    def update(self, steps: Mapping[str, int], has_workers: bool = True, queue: str = "") -> None:
        """Show the `steps` of the trials that have workers, and the `queue` of a batch system."""
        self._reached = steps
        queue_has_changed, self._queue = queue != self._queue, queue
        if not has_workers:
            first = "Waiting for the first worker to start and import its libraries..."
            self._wait_for(f"Waiting for a worker. {queue}" if queue else first)
            return
        running = {
            name: (max(trial.reached, steps.get(name, 0)), trial)
            for name, trial in self._running.items()
            if name in steps or not queue
        }
        if not self._interactive:
            if queue_has_changed or time.monotonic() - self._said > _QUIET_S:
                lines = [
                    f"{name} at step {step}" if step else f"{name} is setting up"
                    for name, (step, _) in running.items()
                ]
                self._say(". ".join(filter(None, [", ".join(lines), queue])))
            return
        bars = Table.grid(padding=(0, 2))
        for name, (step, trial) in running.items():
            length = self._store.manifest.steps
            bar = ProgressBar(None if length == ENDLESS else length, step, width=30)
            goal = "" if trial.target == ENDLESS else f" of {trial.target}"
            bars.add_row(name, bar, f"step {step}{goal}" if step else "setting up")
        self._board = self._board or leaderboard(self._store.top(_ROWS), _ROWS)
        footer = [*([plain(queue)] if queue else []), plain(self._clock(), "bold")]
        self._live.update(Group("", self._board, "", bars, *footer), refresh=True)

    def _wait_for(self, what: str) -> None:
        if self._interactive:
            self._live.update(plain(what, "dim"), refresh=True)
        elif what != self._awaited or time.monotonic() - self._said > _QUIET_S:
            self._awaited, self._said = what, time.monotonic()
            log.info("%s", what)

    def _on_change(self, trial: TrialRecord) -> None:
        self._board = None
        if trial.state == TrialState.RUNNING:
            self._running[trial.name] = trial
        else:
            self._running.pop(trial.name, None)
        before, self._states[trial.name] = self._states.get(trial.name), trial.state
        only_renamed = (before, trial.state) == (TrialState.PAUSED, TrialState.PRUNED)
        if before in (None, trial.state) or trial.state == TrialState.RUNNING or only_renamed:
            return
        objective = self._store.manifest.objective
        detail = trial.error or f"{objective.metric} {number(objective.score(trial))}"
        line = f"{trial.name} {trial.state} at step {trial.step}: {detail.splitlines()[0][:300]}"
        if not (trial.reports or trial.error):
            line = f"{trial.name} {trial.state} before its first report"
        if trial.saved and not trial.error:
            line = f"{trial.name} saved at step {trial.saved}"
        self._say(line, quiet=self._interactive and not trial.error)

    def _say(self, line: str, quiet: bool = False) -> None:
        self._said = time.monotonic()
        log.log(logging.DEBUG if quiet else logging.INFO, "%s  [%s]", line, self._clock())

    def _clock(self) -> str:
        spending, left = self._driver.spending, self._driver.seconds_left(self._reached)
        parts = [counted(spending.proposals, "trial"), f"{duration(spending.seconds)} spent"]
        return ", ".join(parts + ([] if left is None else [f"about {duration(left)} left"]))
