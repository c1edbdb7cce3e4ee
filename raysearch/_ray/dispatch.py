"""Has Ray Tune run the driver's segments on free slots.

Tune's own pausing, checkpoints and restore are not used: each would cost a warm worker.
"""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from .._base.environment import environment
from .._base.errors import StudyError
from .._driver.driver import Driver
from .._driver.watchdog import Watchdog
from .._worker.messages import Outcome, Segment
from .segment_actor import TrialSegment
from .slots import Slots

log = logging.getLogger("raysearch")

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
}
_TICK_S = 0.5
_SAVING_S = 6  # of the 15 that a stop may take


class Dispatcher:
    """`on_tick` is called twice a second, with the step that each running trial is at."""

    def __init__(
        self,
        driver: Driver,
        slots: Slots,
        on_tick: Callable[[Mapping[str, int]], None],
        interrupted: Callable[[], bool],
    ) -> None:
        self._driver, self._slots, self._pool = driver, slots, slots.pool
        self._on_tick, self._interrupted = on_tick, interrupted
        self._watchdog = Watchdog(driver.space.settings.resources.max_silence, driver.space.steps)
        self._running: dict[str, tuple[str, str]] = {}
        """The slot and the trial of each of Tune's trials."""
        self._next: Segment | None = None
        self._said: set[str] = set()
        self._ticked = 0.0
        self._saving_until: float | None = None
        self._idle = self._stopping = False
        self._error: Exception | None = None

    def run(self, first: Segment, scratch: Path) -> None:
        self._next = first
        hooks = _Hooks(self)
        with environment(_TUNE_SETTINGS):
            tune.run(
                TrialSegment,
                name="segments",
                search_alg=_Search(hooks),
                scheduler=_InOrder(),
                callbacks=[_Results(hooks)],
                stop=_Stop(hooks),
                num_samples=-1,
                # The slots hold the CPUs and GPUs, but Tune insists on some resource.
                resources_per_trial=tune.PlacementGroupFactory([_on_this_node()]),
                reuse_actors=True,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                storage_path=str(scratch / "tune"),
                trial_name_creator=lambda trial: trial.config["trial"],
                trial_dirname_creator=lambda trial: trial.trial_id,
                raise_on_failed_trial=False,
                verbose=0,
            )
        if isinstance(self._error, ray.exceptions.RayError):
            cause = str(self._error).strip().partition("\n")[0]
            raise StudyError(
                f"Ray failed: {cause}\nThe same command again goes on."
            ) from self._error
        if self._error:
            raise self._error

    def suggest(self, key: str) -> Any:
        wanted = self._pool.free or not self._running
        if wanted and not (self._next or self._idle or self._is_ending()):
            self._next = self._driver.next_segment()
            self._idle = self._next is None  # until something happens, the answer will not change
        # With nothing running, Tune would wait here too, but call none of its hooks meanwhile.
        while self._next and not (self._running or self._pool.free or self._is_ending()):
            time.sleep(0.1)
            self.on_step()
        if not (self._next and self._pool.free) or self._is_ending():
            return None if self._running else Searcher.FINISHED
        segment, self._next, slot = self._next, None, self._pool.take()
        self._driver.note_source(segment.trial, slot)
        self._slots.stage(slot, segment)
        self._running[key] = (slot, segment.trial)
        return {"trial": segment.trial, "slot": slot, "mailbox": self._slots.mailbox_name}

    def on_result(self, key: str, result: dict[str, Any]) -> None:
        outcome = result.pop("outcome", None)  # Tune would keep it, and the checkpoint with it
        if self._stopping or key not in self._running:
            return
        if outcome is None:
            return self.on_lost(key, result["lost"])
        try:
            self._accept(self._running[key][0], ray.get(outcome[0]))
        except ray.exceptions.RayError as error:
            return self.on_lost(key, str(error))
        self._idle = False
        if result["done"]:
            slot, _ = self._running.pop(key)
            self._pool.replace(slot, "spoilt") if result["spoilt"] else self._pool.release(slot)

    def _accept(self, slot: str, outcome: Outcome) -> None:
        for notice in set(outcome.notices) - self._said:
            self._said.add(notice)
            log.warning("%s", notice)
        if outcome.report:
            self._watchdog.note_report()
        if (outcome.usage or outcome.out_of_memory) and slot not in self._slots.pulses:
            self._slots.follow()  # to know which slots share its GPU
        if outcome.usage:
            self._pool.observe(slot, outcome.usage)
        if (outcome.error or outcome.ended) and self._interrupted():
            self._driver.put_back(outcome.trial)  # the signal, or saving, may have ended it
        elif outcome.out_of_memory and self._pool.make_room(slot):
            log.warning("%s ran out of GPU memory. It goes on with more room.", outcome.trial)
            self._driver.put_back(outcome.trial)
        else:
            self._driver.accept(outcome)
        if outcome.held:
            self._slots.stage(slot, self._driver.judge(outcome.trial))

    def on_lost(self, key: str, reason: str) -> None:
        if key not in self._running or self._stopping:
            return
        slot, trial = self._running.pop(key)
        self._idle = False
        if not self._interrupted():  # a batch scheduler's SIGTERM reaches the workers too
            self._driver.lose(trial, reason, self._slots.lost_its_node(slot))
            self._pool.replace(slot, reason)

    def on_step(self) -> None:
        if self._is_ending() or time.monotonic() - self._ticked < _TICK_S:
            return
        self._ticked = time.monotonic()
        self._slots.follow()
        pulses = self._slots.pulses
        hung, steps = self._watchdog.look(pulses, time.monotonic()), {}
        for key, (slot, trial) in list(self._running.items()):
            if slot not in pulses or pulses[slot].trial != trial:
                continue
            steps[trial] = pulses[slot].step
            if slot in hung:
                del self._running[key]
                self._idle = False
                output = f"When it hung, its worker was here:\n{pulses[slot].stack}"
                self._driver.accept(Outcome(trial=trial, error=hung[slot], output=output))
                self._pool.replace(slot, "hung")
        self._on_tick(steps)

    def should_stop(self) -> bool:
        if not self._stopping and (self._error or self._has_saved() or self._driver.out_of_time):
            self._stopping = True
            self._slots.close()
        return self._stopping

    def fail(self, error: Exception) -> None:
        self._error = self._error or error

    def _is_ending(self) -> bool:
        return self.should_stop() or self._interrupted()

    def _has_saved(self) -> bool:
        """After Ctrl-C, trials get a while to save. Code with its own loop cannot be asked to."""
        if not self._interrupted():
            return False
        if self._saving_until is None:
            log.info("Stopping. A second Ctrl-C stops at once.")
            self._slots.ask_to_save()
            self._saving_until = time.monotonic() + _SAVING_S * (not self._driver.space.own_loop)
        training = any(slot in self._slots.pulses for slot, _ in self._running.values())
        return not training or time.monotonic() >= self._saving_until


def _on_this_node() -> dict[str, float]:
    """So that the loss of another node costs none of Tune's actors."""
    return {f"node:{ray.util.get_node_ip_address()}": 1e-4}


class _Hooks:
    """Tune pickles its hooks, and would wrap their errors in its own. This passes on neither."""

    def __init__(self, dispatcher: Dispatcher | None) -> None:
        self._dispatcher = dispatcher

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hooks, (None,)

    def __deepcopy__(self, memo: Any) -> "_Hooks":
        return self

    def call(self, action: Callable[[Dispatcher], Any], on_error: Any = None) -> Any:
        assert self._dispatcher
        try:
            return action(self._dispatcher)
        except Exception as error:
            self._dispatcher.fail(error)
            return on_error


class _Search(Searcher):
    def __init__(self, hooks: _Hooks) -> None:
        super().__init__()
        self._hooks = hooks

    def suggest(self, trial_id: str) -> Any:
        return self._hooks.call(lambda d: d.suggest(trial_id), Searcher.FINISHED)

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        pass

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _Results(tune.Callback):
    def __init__(self, hooks: _Hooks) -> None:
        self._hooks = hooks

    def on_trial_result(self, trial: Any, result: dict[str, Any], **info: Any) -> None:
        self._hooks.call(lambda d: d.on_result(trial.trial_id, result))

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        self._hooks.call(lambda d: d.on_lost(trial.trial_id, str(trial.get_error())))

    def on_step_end(self, **info: Any) -> None:
        self._hooks.call(Dispatcher.on_step)


class _Stop(tune.Stopper):
    def __init__(self, hooks: _Hooks) -> None:
        self._hooks = hooks

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._hooks.call(Dispatcher.should_stop, True)


class _InOrder(FIFOScheduler):
    """The stock scheduler walks every past segment at each step. Pending ones start anyway."""

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        return None
