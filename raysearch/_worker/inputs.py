"""Gathers the files that a trial has read."""

from collections.abc import Iterator

from .events import Event
from .messages import Progress
from .workdir.working_folder import WorkingFolder


class Inputs:
    def __init__(self, folder: WorkingFolder) -> None:
        self._folder = folder

    def take(self, event: Event) -> None:
        """Take an event whose kind starts with `read`."""

    def note_written(self, path: str) -> None:
        """Take a file that the trial is seen to write."""

    def unsent(self) -> Iterator[Progress]:
        yield from ()
