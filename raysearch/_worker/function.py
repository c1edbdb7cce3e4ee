"""A trial of a function. It runs in a thread, which stands still at each report until it is asked
for the next."""

import io
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from inspect import signature
from queue import SimpleQueue
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._study.trial_files import Checkpoint
from .._trainable import calls
from .._trainable.state_file import FrozenState, read_state
from . import snapshot
from .curves import Curves
from .reading import Failure, Reading, numbers_in
from .tee import copied_to

_UNWINDING_S = 30

# One for the life of the worker, since a logging handler keeps the stream that it first saw.
_printed = io.StringIO()


class _Stopped(BaseException):
    """Unwinds the function from within `report`, past any `except Exception`."""


class Function:
    def __init__(
        self,
        function: Callable[..., Any],
        metric: str,
        device: torch.device,
        config: dict[str, Any],
        checkpoint: Checkpoint | None,
    ) -> None:
        self._function, self._metric, self._device = function, metric, device
        self._config, self._checkpoint = config, checkpoint
        self._to_runner: SimpleQueue[Reading | BaseException | None] = SimpleQueue()
        self._to_function: SimpleQueue[None] = SimpleQueue()
        self._thread = threading.Thread(target=self._call, name="trial", daemon=True)
        self._curves = Curves()
        self._resumes = self._stopped = False
        self._reported = checkpoint is not None
        self.cleanup = ExitStack()
        """What is to be undone when the function has ended."""

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        if not self._stopped:
            self._to_runner.put(self._reading(metrics, checkpoint))
            self._to_function.get()
        if self._stopped:
            raise _Stopped

    def get_checkpoint(self) -> Any:
        if (
            self._checkpoint and self._checkpoint.resume and not self._resumes
        ):  # or each stretch would draw the same numbers
            snapshot.set_generators(read_state(self._checkpoint.resume)["random"], self._device)
        self._resumes = True
        return read_state(self._checkpoint.weights) if self._checkpoint else None

    def readings(self) -> Iterator[Reading]:
        go_on = self._thread.start
        while True:
            with self._running():
                go_on()
                message = self._to_runner.get()
            if message is None:
                return
            if isinstance(message, BaseException):
                traceback.print_exception(message, file=_printed)
                raise Failure(f"{type(message).__name__}: {message}")
            yield message
            go_on = self._go_on

    def take_output(self) -> str:
        text = _printed.getvalue()
        _printed.seek(0)
        _printed.truncate()
        return text

    def how_to_report(self) -> str:
        return f'Call raysearch.report({{"{self._metric}": value}}) in it, or return the value.'

    def close(self) -> None:
        self._stopped = True
        if self._thread.is_alive():
            with self._running():
                self._go_on()
                self._thread.join(_UNWINDING_S)
        self.cleanup.close()

    def _go_on(self) -> None:
        self._to_function.put(None)

    def _reading(self, metrics: Mapping[str, Any], checkpoint: Any) -> Reading:
        if not isinstance(metrics, Mapping):
            raise TypeError(f'report() takes a dict, as in {{"{self._metric}": 0.3}}.')
        numbers = numbers_in(metrics)
        if self._metric in metrics and self._metric not in numbers:
            raise TypeError(f"'{self._metric}' must be one number, not {metrics[self._metric]!r}.")
        self._reported = self._reported or self._metric in numbers
        self._curves.log_rates(0)
        rates = {name: points.pop()[1] for name, points in self._curves.points.items() if points}
        state = None if checkpoint is None else FrozenState(checkpoint)
        resumable = self._resumes and state is not None
        generators = snapshot.get_generators(self._device) if resumable else None
        return Reading(numbers, state, resumable, rates, generators)

    def _call(self) -> None:
        try:
            with calls.owned_by(self):
                if self._device.type == "cuda":  # each thread has a current device of its own
                    torch.cuda.set_device(self._device)
                result = self._function(
                    *[self._config][: len(signature(self._function).parameters)]
                )
                if result is not None and not self._reported:
                    named = result if isinstance(result, Mapping) else {self._metric: result}
                    self.report(named, None)
        except SystemExit as stop:
            self._to_runner.put(stop if stop.code else None)
        except BaseException as error:
            self._to_runner.put(error)
        else:
            self._to_runner.put(None)

    @contextmanager
    def _running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(copied_to(_printed))
            stack.enter_context(register_optimizer_step_pre_hook(self._curves.watch))
            if "ray.train" in sys.modules:
                from .._ray.train_calls import serving_ray_train

                stack.enter_context(serving_ray_train(self))
            yield
