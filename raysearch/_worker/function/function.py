"""A running training function. It runs in a thread, which stands still at each report."""

import gc
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from inspect import signature
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, TextIO, cast

from ..._hook import observer as observers
from ..._hook.optimizers import new_values
from ..._hook.patches.training import observe_libraries
from ..._space.yaml.macros import expand_params
from ..._trainable import calls
from ..._trainable.schedule import Schedule
from ..._trainable.spec import has_schedule
from ..._trainable.user_code import in_file
from .. import generators
from ..clock import Moment
from ..events import Event, Item, waits
from ..job import LoopJob
from ..loop import collectives
from ..messages import Device, Segment
from ..observation import Observation
from ..output import OutputFile
from ..reading import Failure, Reading, Unreadable, numbers_in
from ..tee import copied_to
from ..workdir.working_folder import WorkingFolder
from .checkpoints import FunctionCheckpoints
from .modules import FreshModules, load_function, when_imported
from .ray_calls import serving_ray_calls

_UNWINDING_S = 30


class Unwinding(BaseException):
    """Unwinds the function from within `report`, past any `except Exception`."""


class _Printed:
    """Leads to the output of the trial that runs. A logging handler keeps its stream for good."""

    def write(self, text: str) -> None:
        if Function.active:
            Function.active.output.write(text)


class Function:
    active: ClassVar["Function | None"] = None
    """The trial whose modules and working folder the process has. Several may be alive in it."""
    is_void = False

    def __init__(
        self,
        job: LoopJob,
        device: Device,
        segment: Segment,
        folder: WorkingFolder,
        seen: Observation,
    ) -> None:
        place = in_file(job.trainable)
        assert place
        self._script, self._name = Path(folder.relocate(str(place[0].resolve()))), place[1]
        self._metric, self._device, self._seed = job.metric, device, segment.seed
        self._changed = job.changes_in(segment)
        self.name, self.folder, self._cwd = segment.trial, folder, folder.path
        trial = {"seed": segment.seed, "steps": job.steps, "trial_dir": str(folder.files)}
        self._config = expand_params(folder.relocate(segment.params), trial)
        if has_schedule(self._config):
            self._config["schedule"] = Schedule.model_validate(self._config["schedule"])

        self.decided: dict[str, Any] = {}
        self.warnings: list[str] = []
        self.cleanup = ExitStack()
        """What is to be undone when the function has ended."""
        self.output = self.cleanup.enter_context(OutputFile(segment.files.output))
        self._checkpoints = FunctionCheckpoints(job, device, segment, folder.scratch)
        self._modules: FreshModules | None = None
        self._setting, self._has_torch = ExitStack(), False
        seen.saves.begin()
        self._seen, self._stream = seen, seen.open_stream(is_first_rank=True)
        self.cleanup.callback(self._stream.close)
        self._observer = observers.Observer(self._stream.folder)
        self.cleanup.callback(self._observer.stream.close)
        self._items: deque[Item] = deque()
        self._waiting: Event | None = None
        """The event at which the function stands still."""
        self._readings: deque[Reading] = deque()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._call, name="trial", daemon=True)
        self._stopped, self._reported = False, segment.checkpoint is not None

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        if not self._stopped:
            with self._unobserved():
                self._readings.append(self._reading(metrics, checkpoint))
            self._observer.report()
        if self._stopped:
            raise Unwinding

    def get_checkpoint(self) -> Any:
        with self._unobserved():
            return self._checkpoints.load()

    def advance(self) -> list[Reading] | None:
        self._activate()
        with self._its_turn():
            if self._thread.ident is None:
                self.folder.start(self._thread.start)
            event = self._run_to("report", "count_closed", "asked", "returned")
        with suppress(FileNotFoundError):
            self._cwd = Path.cwd()  # the function may have moved
        self._seen.saves.look(finds_saves=False)
        if event["kind"] == "returned":
            self._thread.join()
            self._raise_its_error()
            return None
        if event["kind"] != "report":
            return []
        reading = self._readings.popleft()
        reading.at = self._seen.clock.now
        return [reading]

    def held_back(self) -> list[Moment]:
        return []

    def how_to_report(self) -> str:
        return f'Call raysearch.report({{"{self._metric}": value}}) in it, or return the value.'

    def close(self) -> None:
        self._stopped = True
        if self._thread.is_alive():
            self._activate()
            with self._its_turn():
                unwinding = threading.Thread(target=self._let_it_unwind, daemon=True)
                unwinding.start()
                unwinding.join(_UNWINDING_S)
                self._thread.join(0 if unwinding.is_alive() else None)
        self._setting.close()
        if self._modules:
            self._modules.forget()
        self.cleanup.close()
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            gc.collect()  # a module's globals hold its model in a cycle

    @contextmanager
    def _its_turn(self) -> Iterator[None]:
        """Within the block the function runs, and the hook observes all threads but this one."""
        observe_libraries()
        observers.active = self._observer
        try:
            with self._unobserved(), copied_to(cast(TextIO, _Printed())):
                yield
        finally:
            observers.active = None

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        self._observer.unobserved.add(threading.get_ident())
        try:
            yield
        finally:
            self._observer.unobserved.discard(threading.get_ident())

    def _run_to(self, *kinds: str) -> Event:
        """Lets the function run on, and returns its next event of one of these kinds.

        Other events are answered here: at those it may hold a lock that the driver needs.
        """
        while True:
            if self._waiting:
                self._stream.reply(self._waiting)
            self._waiting = None
            while not self._items:
                self._items.extend(self._stream.read() or ())
            if isinstance(item := self._items.popleft(), bytes):
                continue
            if not self._stopped:
                self._seen.take(item)
            if isinstance(item, dict):
                self._waiting = item if waits(item) else None
                if item["kind"] in kinds and item["pid"] == os.getpid():
                    return item

    def _let_it_unwind(self) -> None:
        with self._unobserved(), suppress(ValueError):  # it took too long, and its stream is closed
            self._run_to("returned")

    def _raise_its_error(self) -> None:
        if error := self._error:
            if isinstance(error, Unreadable):
                raise error
            self.output.write("".join(traceback.format_exception(error)))
            traceback.clear_frames(error.__traceback__)
            self._error = None
            raise Failure(f"{type(error).__name__}: {error}")

    def _activate(self) -> None:
        """Gives the process this trial's setting, and leaves it so for the code's own threads."""
        if Function.active is not self:
            if Function.active:
                Function.active._setting.close()
            self._modules = self._modules or FreshModules(self.folder, self._script)
            self._setting.callback(setattr, Function, "active", None)
            with suppress(FileNotFoundError):
                self._setting.callback(os.chdir, Path.cwd())
            self._setting.enter_context(self._modules.in_use())
            self._setting.enter_context(serving_ray_calls(self))
            self._setting.enter_context(when_imported("torch", self._set_up_torch))
            self._setting.enter_context(new_values.kept(self._changed))
            Function.active = self
        os.chdir(self._cwd)

    def _set_up_torch(self, torch: ModuleType) -> None:
        if not self._has_torch:
            self._has_torch = True
            torch.manual_seed(self._seed)
            self.cleanup.callback(torch.set_default_dtype, torch.get_default_dtype())
            if self._device.threads:
                torch.set_num_threads(self._device.threads)

    def _reading(self, metrics: Mapping[str, Any], checkpoint: Any) -> Reading:
        if not isinstance(metrics, Mapping):
            raise TypeError(f'report() takes a dict, as in {{"{self._metric}": 0.3}}.')
        numbers = numbers_in(metrics)
        if self._metric in metrics and self._metric not in numbers:
            raise TypeError(f"'{self._metric}' must be one number, not {metrics[self._metric]!r}.")
        reading = Reading(collectives.from_all(self._device, numbers)[0])
        self._reported = self._reported or self._metric in reading.metrics
        reading.checkpoint = self._checkpoints.stage(checkpoint, reading.metrics)
        return reading

    def _run_code(self) -> None:
        function = load_function(self._script, self._name)
        generators.seed(self._seed)  # whatever a cached load drew the first time
        result = function(self._config) if signature(function).parameters else function()
        if self._device.workers > 1:  # the others may need the folder until they end
            result = collectives.from_all(self._device, None if self._reported else result)[0]
        if result is not None and not self._reported:
            self.report(result if isinstance(result, Mapping) else {self._metric: result}, None)

    def _call(self) -> None:
        try:
            with calls.owned_by(self):
                if self._device.name.startswith("cuda"):  # each thread has a device of its own
                    import torch

                    torch.cuda.set_device(self._device.name)
                generators.seed(self._seed)
                self._run_code()
        except SystemExit as stop:
            self._error = stop if stop.code else None
        except BaseException as error:
            self._error = error
        if not self._error:
            self._observer.finish()
        self._observer.stream.tell("returned")
