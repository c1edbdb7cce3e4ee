"""Runs one trial of a class in this process, with no study around it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raysearch._worker.messages import Reported, Runner, Segment


def run_alone(runner: Runner, params: dict[str, Any], seed: int, stop: int) -> Iterator[Reported]:
    """Yield the trial's reports. Their checkpoints are deleted after the last."""
    with tempfile.TemporaryDirectory() as folder:
        segment = Segment(trial="alone", params=params, seed=seed, stop=stop, folder=Path(folder))
        yield from (result for result in runner.run(segment) if isinstance(result, Reported))
