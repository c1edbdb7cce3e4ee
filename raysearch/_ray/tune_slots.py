"""Has Ray Tune place and supervise the slots. Each slot is one long-lived trial of Tune's.

Tune's own pausing and checkpoints are not used, since each would cost a warm worker.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from .._base.environment import environment
from . import train_slot
from .cluster import node_selector
from .orders import SlotOrder
from .worker import Worker, take_device

TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # never, since Tune's state is not restored
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # every slot is placed at once
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
}
_LEAN_TRAIN = {
    # The watcher would be one more process for every slot, and we do not listen to it.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Ray would also log each `print`, and so put the line into the trial's output twice.
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
}


class Slot(tune.Trainable):
    """A slot, as a trainable of Tune's.

    It runs a program or a function in Tune's own actor, and a class in a `TorchTrainer`.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        bundle, selector = config["resources"], config["selector"]
        return tune.PlacementGroupFactory([bundle], bundle_label_selector=[selector])

    def step(self) -> dict[str, Any]:
        order: SlotOrder = ray.get(self.config["order"].reference)
        order.register()
        if order.in_trainer:
            with environment(_LEAN_TRAIN):
                train_slot.fit(order)
        else:
            Worker(order, take_device(order)).serve()
        return {"done": True}


class _Opaque:
    """A reference to an order, which keeps it out of the configs that Tune copies and saves."""

    def __init__(self, order: SlotOrder) -> None:
        self.reference = ray.put(order)

    def __deepcopy__(self, memo: Any) -> "_Opaque":
        return self


class TuneSlots:
    """One run of Tune, in a thread. `on_end` is called with each slot that ends, and why."""

    def __init__(self, scratch: Path, on_end: Callable[[str, str], None]) -> None:
        self._scratch, self.on_end = scratch, on_end
        self.configs: SimpleQueue[dict[str, Any]] = SimpleQueue()
        self.closing = False
        self.error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="tune", daemon=True)

    def add(self, order: SlotOrder) -> None:
        resources, selector = order.plan.resources, node_selector(excluded=order.excluded)
        if order.in_trainer:  # Train reserves the CPUs and GPUs, but Tune insists on some resource
            resources, selector = {"memory": 1}, node_selector(order.driver_node)
        config = {"slot": order.slot, "resources": resources, "selector": selector}
        self.configs.put(config | {"order": _Opaque(order)})
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        """Wait for Tune to end, since a thread that touches Ray after shutdown ends the process."""
        self.closing = True
        if self._thread.is_alive():
            self._thread.join()

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()  # Tune pickles its hooks with its state, which is never restored

    def __deepcopy__(self, memo: Any) -> "TuneSlots":
        return self

    def _run(self) -> None:
        try:
            tune.run(
                Slot,
                name="slots",
                search_alg=_Orders(self),
                callbacks=[_Ends(self)],
                stop=_Stop(self),
                num_samples=-1,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                storage_path=str(self._scratch / "tune"),
                trial_name_creator=lambda trial: trial.config["slot"],
                trial_dirname_creator=lambda trial: trial.trial_id,
                raise_on_failed_trial=False,
                verbose=0,
            )
        except BaseException as error:
            self.error = error


class _Orders(Searcher):
    """A searcher that suggests the slots which the driver has opened."""

    def __init__(self, slots: TuneSlots) -> None:
        super().__init__()
        self._slots = slots

    def suggest(self, trial_id: str) -> Any:
        if self._slots.closing:
            return Searcher.FINISHED
        try:
            return self._slots.configs.get_nowait()
        except Empty:
            return None

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        pass

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _Ends(tune.Callback):
    """A callback that tells the driver of each slot that ends."""

    def __init__(self, slots: TuneSlots) -> None:
        self._slots = slots

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        reason = "its actor died"
        with suppress(OSError, TypeError):
            reason = Path(trial.error_file).read_text("utf-8", "replace")
        self._slots.on_end(trial.config["slot"], reason)

    def on_trial_complete(self, trial: Any, **info: Any) -> None:
        self._slots.on_end(trial.config["slot"], "its trainer ended")


class _Stop(tune.Stopper):
    """A stopper that ends Tune's run when the study closes."""

    def __init__(self, slots: TuneSlots) -> None:
        self._slots = slots

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._slots.closing
