"""A trial of a function. It runs in a thread, which stands still at each report."""

import gc
import os
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from inspect import signature
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, TextIO, cast

from ..._space.macros import expand
from ..._trainable import calls
from ..._trainable.schedule import Schedule
from ..._trainable.spec import has_schedule
from ..._trainable.user_code import in_file
from .. import generators
from ..messages import Device, Job, Segment
from ..output import OutputFile
from ..reading import Failure, Reading, numbers_in
from ..tee import copied_to
from ..workdir.working_folder import WorkingFolder
from . import team
from .checkpoints import FunctionCheckpoints
from .modules import FreshModules, load_function, when_imported
from .ray_calls import serving_ray_calls

if TYPE_CHECKING:
    from ..curves import Curves

_UNWINDING_S = 30


class _Stopped(BaseException):
    """Unwinds the function from within `report`, past any `except Exception`."""


class _Printed:
    """Leads to the output of the trial that runs. A logging handler keeps its stream for good."""

    def write(self, text: str) -> None:
        if Function.active:
            Function.active.output.write(text)


class Function:
    active: ClassVar["Function | None"] = None
    """The trial whose modules and working folder the process has. Several may be alive in it."""
    counts_updates = False

    def __init__(self, job: Job, device: Device, segment: Segment, folder: WorkingFolder) -> None:
        place = in_file(job.trainable)
        assert place
        self._script, self._name = Path(folder.relocate(str(place[0].resolve()))), place[1]
        self._metric, self._device, self._seed = job.metric, device, segment.seed
        self._changed = segment.changed
        self.name, self.folder, self._cwd = segment.trial, folder, folder.path
        trial = {"seed": segment.seed, "steps": job.steps, "trial_dir": str(folder.files)}
        self._config = expand(folder.relocate(segment.params), trial)
        if has_schedule(self._config):
            self._config["schedule"] = Schedule.model_validate(self._config["schedule"])

        self.decided: dict[str, Any] = {}
        self.warnings: list[str] = []
        self.cleanup = ExitStack()
        """What is to be undone when the function has ended."""
        self.output = self.cleanup.enter_context(OutputFile(segment.files.output))
        self._checkpoints = FunctionCheckpoints(job, device, segment, folder.scratch)
        self._modules: FreshModules | None = None
        self._setting, self._curves = ExitStack(), cast("Curves | None", None)
        self._to_runner: SimpleQueue[Reading | BaseException | None] = SimpleQueue()
        self._to_function: SimpleQueue[None] = SimpleQueue()
        self._thread = threading.Thread(target=self._call, name="trial", daemon=True)
        self._stopped, self._reported = False, segment.checkpoint is not None

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        if not self._stopped:
            self._to_runner.put(self._reading(metrics, checkpoint))
            self._to_function.get()
        if self._stopped:
            raise _Stopped

    def get_checkpoint(self) -> Any:
        return self._checkpoints.load()

    def advance(self) -> list[Reading] | None:
        self._activate()
        with copied_to(cast(TextIO, _Printed())):
            if self._thread.ident is None:
                self.folder.start(self._thread.start)
            else:
                self._to_function.put(None)
            message = self._to_runner.get()
        with suppress(FileNotFoundError):
            self._cwd = Path.cwd()  # the function may have moved
        if isinstance(message, BaseException):
            self.output.write("".join(traceback.format_exception(message)))
            error = f"{type(message).__name__}: {message}"
            traceback.clear_frames(message.__traceback__)
            raise Failure(error)
        return None if message is None else [message]

    def is_sound(self) -> bool:
        return True

    def how_to_report(self) -> str:
        return f'Call raysearch.report({{"{self._metric}": value}}) in it, or return the value.'

    def close(self) -> None:
        self._stopped = True
        if self._thread.is_alive():
            self._activate()
            with copied_to(cast(TextIO, _Printed())):
                self._to_function.put(None)
                self._thread.join(_UNWINDING_S)
        self._setting.close()
        if self._modules:
            self._modules.forget()
        self.cleanup.close()
        torch, self._curves = sys.modules.get("torch"), None
        if torch and torch.cuda.is_initialized():
            gc.collect()  # a module's globals hold its model in a cycle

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
            Function.active = self
        os.chdir(self._cwd)

    def _set_up_torch(self, torch: ModuleType) -> None:
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        from ..curves import Curves
        from ..new_values import kept_on_loading

        if self._curves is None:
            self._curves = Curves()
            torch.manual_seed(self._seed)
            self.cleanup.callback(torch.set_default_dtype, torch.get_default_dtype())
            if self._device.threads:
                torch.set_num_threads(self._device.threads)
        self._setting.enter_context(register_optimizer_step_pre_hook(self._curves.watch))
        if self._changed:
            self._setting.enter_context(kept_on_loading(self._changed))

    def _reading(self, metrics: Mapping[str, Any], checkpoint: Any) -> Reading:
        if not isinstance(metrics, Mapping):
            raise TypeError(f'report() takes a dict, as in {{"{self._metric}": 0.3}}.')
        numbers = numbers_in(metrics)
        if self._metric in metrics and self._metric not in numbers:
            raise TypeError(f"'{self._metric}' must be one number, not {metrics[self._metric]!r}.")
        reading = Reading(team.from_all(self._device, numbers)[0])
        self._reported = self._reported or self._metric in reading.metrics
        if self._curves:
            self._curves.log_rates(0)
            curves = self._curves.points.items()
            reading.rates = {name: points.pop()[1] for name, points in curves if points}
        reading.checkpoint = self._checkpoints.stage(checkpoint, reading.metrics)
        return reading

    def _call(self) -> None:
        try:
            with calls.owned_by(self):
                if self._device.name.startswith("cuda"):  # each thread has a device of its own
                    import torch

                    torch.cuda.set_device(self._device.name)
                generators.seed(self._seed)
                function = load_function(self._script, self._name)
                generators.seed(self._seed)  # whatever a cached load drew the first time
                result = function(self._config) if signature(function).parameters else function()
                if self._device.workers > 1:  # the others may need the folder until they end
                    result = team.from_all(self._device, None if self._reported else result)[0]
                if result is not None and not self._reported:
                    named = result if isinstance(result, Mapping) else {self._metric: result}
                    self.report(named, None)
        except SystemExit as stop:
            self._to_runner.put(stop if stop.code else None)
        except BaseException as error:
            self._to_runner.put(error)
        else:
            self._to_runner.put(None)
