"""One running command of a trial: the program itself, or a command that scores its model."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from ..clock import Moment
from ..events import Event
from ..messages import Device
from ..observation import Observation
from ..output import OutputFile
from ..reading import Failure, Reading, numbers_in
from ..workdir.working_folder import WorkingFolder
from .launch import how_it_failed, launch
from .printed_text import PrintedText
from .process import Piece


class Reader(Protocol):
    """Finds the numbers in what a command prints and logs. See `MetricReader`."""

    def take(self, event: Event) -> None: ...

    def feed(self, text: str, at: Moment) -> list[Reading]: ...

    def poll(self) -> list[Reading]: ...

    def finish(self, succeeded: bool = True) -> list[Reading]: ...


class Command:
    """Starts the words, and passes their stream to the observation and to the reader.

    Once the command gives `metric` to `raysearch.report`, only those calls are read.
    """

    def __init__(
        self,
        words: Sequence[str],
        as_written: Sequence[str],
        *,
        metric: str | None,
        reader: Reader | None,
        seen: Observation,
        folder: WorkingFolder,
        device: Device,
        output: OutputFile,
        for_hook: Mapping[str, Any],
    ) -> None:
        self._metric, self.reader, self._seen, self._output = metric, reader, seen, output
        self._text = PrintedText()
        self.reports_itself = self.has_ended = False
        self.returned: Reading | None = None
        """What a Hydra program's `main` has returned."""
        self._exception = ""
        with ExitStack() as opened:
            stream = seen.open_stream(files=str(folder.files), **for_hook)
            opened.callback(stream.close)
            self.group = launch(
                folder.relocate([*words]), as_written, folder, device, output, stream
            )
            opened.callback(self.group.close)
            self._opened = opened.pop_all()

    def advance(self) -> list[Reading]:
        """Waits a moment, and returns the new readings."""
        pieces = self.group.take()
        self._output.flush()
        if pieces is None:
            self.has_ended = True
            return self._last_readings()
        readings = [reading for at, piece in pieces for reading in self._take(piece, at)]
        return readings + (self.reader.poll() if self.reader else [])

    def check_status(self, name: str) -> None:
        """Raises `Failure` if it has ended badly."""
        if status := self.group.status:
            self._output.last_line = self._exception or self._output.last_line
            raise Failure(f"{name} {how_it_failed(status, self._output)}")

    def close(self) -> None:
        self._opened.close()

    def _take(self, piece: Piece, at: float) -> list[Reading]:
        clock = self._seen.clock
        if isinstance(piece, int):
            self._seen.take(piece, at)
            return []
        clock.move_on(at)
        if isinstance(piece, str):
            return self._read(self._text.from_output(piece, clock.now))
        if self.reader:
            self.reader.take(piece)
        self._seen.take(piece, at)
        if piece["kind"] == "report":
            return self._own_report(piece)
        if piece["kind"] == "returned" and piece["values"]:
            self.returned = Reading(piece["values"], at=clock.now)
        elif piece["kind"] == "raised":  # a launcher's own exception follows that of its child
            self._exception = self._exception or piece["error"]
        return self._read(self._text.from_event(piece, clock.now))

    def _read(self, printed: list[tuple[str, Moment]]) -> list[Reading]:
        reader = self.reader
        return [reading for piece in printed for reading in reader.feed(*piece)] if reader else []

    def _own_report(self, event: Event) -> list[Reading]:
        reading = Reading(numbers_in(event["metrics"]), at=self._seen.clock.now)
        if self._metric in reading.metrics:
            self.reports_itself, self.reader = True, None
        if event["checkpoint"] and self._metric:
            reading.model = self._seen.saves.named(Path(event["checkpoint"]))
        return [reading] if self._metric else []

    def _last_readings(self) -> list[Reading]:
        """What a crash left half printed says nothing of where the metric is to be found."""
        succeeded = not self.group.status
        try:
            readings = self._read(self._text.rest(self._seen.clock.now))
            return readings + (self.reader.finish(succeeded) if self.reader else [])
        except Failure:
            if succeeded:
                raise
            return []
