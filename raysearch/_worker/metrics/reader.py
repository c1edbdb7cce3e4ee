"""The one object through which a running program's metrics are read."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._base.errors import suggest
from ..._space.settings import Settings
from ..lines import MARK, Lines
from ..reading import Reading

_STAND_IN = Path(__file__).parents[1] / "stand_in"


class MetricReader:
    """Follows one run of a program. Make it just before the program starts."""

    def __init__(
        self,
        settings: Settings,
        metric: str,
        steps: int,
        params: Mapping[str, Any],
        folders: Sequence[Path],
        files: Path,
        source: str | None = None,
    ) -> None:
        self._settings, self._metric, self._params, self._files = settings, metric, params, files
        self._lines = Lines(metric, settings.pattern)
        self._aside: dict[str, float] = {}
        self._partial, self._reported = "", False
        self.source: str | None = source or ("wandb" if settings.wandb else "stdout")

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """Returns `base` with what the program needs for its metrics to be read."""
        if not self._settings.wandb:
            return dict(base)
        path = os.pathsep.join(filter(None, [str(_STAND_IN), base.get("PYTHONPATH")]))
        run = {"config": self._params, "dir": str(self._files), "mark": MARK}
        return {**base, "PYTHONPATH": path, "RAYSEARCH_RUN": json.dumps(run)}

    def feed(self, text: str, at: float) -> list[Reading]:
        """Reads a piece of output. Returns the new reports."""
        *lines, self._partial = (self._partial + text).split("\n")
        readings = []
        for line in lines:
            _, reading = self._lines.read(line)
            self._aside |= reading.metrics if reading else {}
            if self._metric in self._aside:
                readings.append(Reading(self._aside, at=at))
                self._aside, self._reported = {}, True
        return readings

    def poll(self) -> list[Reading]:
        """Returns the reports that have reached files since the last call."""
        return []

    def finish(self) -> list[Reading]:
        """Reads all that is left, once the program has ended."""
        import time

        readings = self.feed("\n" if self._partial else "", time.time())
        if not self._reported:
            readings += [replace(r, at=time.time()) for r in self._lines.fallback]
        return readings

    def advice(self) -> str:
        """Says what to do about a program that never gave the metric."""
        if self._settings.pattern:
            return "No line matched the `pattern:`. Fix it to fit the lines below."
        others = [*self._aside, *self._lines.others][:12]
        seen = f" {suggest(self._metric, others)}" if others else ""
        return f"Have it print lines such as `{self._metric}: 0.3`, or give a `pattern:`.{seen}"

    def close(self) -> None:
        """Releases what was opened for the program."""
