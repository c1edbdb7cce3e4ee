"""Prepares what the workers of one run share, whichever backend runs them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._space.space import Space
from ._worker.messages import Job


@contextmanager
def job_for(space: Space, needs_metric: bool, study: Path) -> Iterator[Job]:
    yield Job.of(space, needs_metric)
