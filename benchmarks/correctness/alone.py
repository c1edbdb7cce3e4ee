"""Runs one trial in this process, with no study around it."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raysearch._space.recipe import Recipe
from raysearch._worker.messages import Reported, Runner, Segment


def run_alone(
    runner: Runner, params: dict[str, Any], seed: int, stop: int, recipe: Recipe = ()
) -> Iterator[Reported]:
    """Yield the trial's reports. Their checkpoints are deleted after the last.

    The trial runs from step 0, and pauses only where its recipe changes a value.
    """
    start, checkpoint = 0, None
    with tempfile.TemporaryDirectory() as folder:
        while start < stop:
            segment = Segment(
                trial="alone",
                params=params,
                seed=seed,
                start=start,
                stop=stop,
                checkpoint=checkpoint,
                folder=Path(folder),
            ).following(recipe)
            for result in runner.run(segment):
                if isinstance(result, Reported):
                    checkpoint = result.checkpoint
                    yield result
            start = segment.stop
