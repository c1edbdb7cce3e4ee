"""A trial of a `command`: an unchanged program, read through its output."""

import json
import os
import signal
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._base.environment import search_path
from .._base.errors import suggest
from .._space.macros import command_line
from .._space.settings import Settings
from .lines import MARK, Lines
from .process import ProcessGroup
from .reading import Failure, Reading

if TYPE_CHECKING:
    import torch

_STAND_IN = Path(__file__).with_name("stand_in")


class Program:
    def __init__(
        self,
        settings: Settings,
        metric: str,
        folder: str,
        device: "torch.device",
        params: dict[str, Any],
        trial: Mapping[str, Any],
    ) -> None:
        import torch

        self._settings, self._metric = settings, metric
        self._lines, self._output = Lines(metric, settings.pattern), list[str]()
        self._last = ""
        environment = {
            **os.environ,
            "PATH": search_path(),
            "PYTHONUNBUFFERED": "1",
            "OMP_NUM_THREADS": str(torch.get_num_threads()),
            "CUDA_VISIBLE_DEVICES": _visible(device),
        }
        if settings.wandb:
            path = [str(_STAND_IN), *filter(None, [os.environ.get("PYTHONPATH")])]
            run = {"config": params, "dir": trial["trial_dir"], "mark": MARK}
            environment |= {"PYTHONPATH": os.pathsep.join(path), "RAYSEARCH_RUN": json.dumps(run)}
        words = command_line(settings.command or (), params, trial, bool(settings.wandb))
        try:
            self._group = ProcessGroup(words, folder, environment)
        except OSError as error:
            raise Failure(f"cannot run {words[0]}: {error.strerror}") from error

    def readings(self) -> Iterator[Reading]:
        reported = False
        for at, line in self._group.lines():
            try:
                kept, reading = self._lines.read(line)
            except Failure:
                self._output.append(line)
                raise
            self._output.append(kept)
            if reading:
                reported = reported or self._metric in reading.metrics
                yield replace(reading, at=at)
            self._last = kept.strip() or self._last
        if status := self._group.status:
            how = f"exited with status {status}"
            how = how if status > 0 else f"was ended by a signal ({signal.strsignal(-status)})"
            raise Failure(f"the program {how}{': ' * bool(self._last)}{self._last[:300]}")
        yield from () if reported else self._lines.fallback

    def take_output(self) -> str:
        text, self._output = "".join(self._output), []
        return text

    def how_to_report(self) -> str:
        metric, others = self._metric, [*self._lines.others][:12]
        if self._settings.pattern:
            return "No line matched the `pattern:`. Mend it to fit the lines below."
        logged = f', or wandb.log({{"{metric}": 0.3}})' * bool(self._settings.wandb)
        seen = f" Or name as the metric one that it prints. {suggest(metric, others)}" * bool(
            others
        )
        return (
            f'Have it print lines such as `{metric}: 0.3` or `{{"{metric}": 0.3}}`{logged}, or '
            f"give a `pattern:` that finds the number in what it prints.{seen}"
        )

    def close(self) -> None:
        self._group.close()


def _visible(device: "torch.device") -> str:
    """The one GPU of this slot, though its worker may see others."""
    if device.type != "cuda":
        return ""
    index, visible = device.index or 0, os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip() if visible else str(index)
