"""Prepares what the workers of one run share, whichever backend runs them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .._asking import with_parsers
from .._space.space import Space
from .._worker.job import Job, LoopJob
from .._worker.workdir.project import project_copy


@contextmanager
def job_for(space: Space, needs_metric: bool, study: Path) -> Iterator[Job]:
    """Yields the job. A function's or a program's project is copied as it stands now."""
    job = Job.of(with_parsers(space), needs_metric)
    if not isinstance(job, LoopJob):
        yield job
        return
    with project_copy(space.settings, space.folder, study) as work:
        yield replace(job, work=str(work))
