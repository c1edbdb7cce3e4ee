"""The one object through which a running program's metrics are read."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ..._space.objectives import MEASURED
from ..._space.settings import ENDLESS, METRIC_SOURCES, Settings
from ..clock import Clock, Moment
from ..events import Event, waits
from ..reading import Reading, Unreadable
from .advice import advice_for
from .curves import Curve, Selection
from .deciding import Decider
from .extras import take_until
from .records import Source
from .sources.calls import Calls
from .sources.child_runs import ChildRuns
from .sources.folders import Folders
from .sources.log_files import LogFiles, is_log_file
from .sources.printed import Matches, Printed
from .sources.tensorboard import TensorBoard, is_event_file
from .track import Track, portable_key

PLACES = {
    "wandb": "its wandb calls",
    "mlflow": "its MLflow calls",
    "files": "its CSV and JSON-lines files",
    "tensorboard": "its TensorBoard events",
    "stdout": "its output",
    "summary": "wandb's summary",
}
"""The sources in order of preference. TensorBoard keeps the fewest digits."""

_SPARE = ("summary", "stdout")
"""Where the metric of a program that uses wandb is looked for, if it never logs it."""

_CHOOSING_SHARE = 0.05
"""The share of the time that may go into comparing curves."""


class MetricReader:
    """Follows one run of a program. Make it just before the program starts.

    `folders` are where the program writes. `source` is what the attribute of that name was in an
    earlier trial. Each reading has the metric, but for a last one from `finish`, which holds the
    numbers that came after the last report. An ambiguous name raises `Unreadable`.
    """

    def __init__(
        self,
        settings: Settings,
        metric: str,
        steps: int,
        folders: Sequence[Path],
        clock: Clock,
        source: str | None = None,
        start: int = 0,
    ) -> None:
        self.metric, self._steps = metric, None if steps == ENDLESS else steps
        self._clock, self._step = clock, start
        self.source: str | None = source
        """The kind of source and, after a tab, which curve. It is set before the first report."""
        kind, glob, self._known = _asked(settings, metric, source)
        self.is_sweep = bool(settings.wandb) or settings.metric_from == "wandb"
        self._calls = {name: Calls(name) for name in ("wandb", "mlflow", "summary")}
        self._children = ChildRuns(metric)
        self._matches = Matches(settings.pattern, metric) if settings.pattern else None
        self._others = others = _other_metrics(settings, metric)
        self._constants: dict[str, float] | None = None
        self._printed = Printed(metric, others)

        def wanted(name: str) -> bool:
            return is_event_file(name) or is_log_file(name, glob)

        sources: dict[str, Source] = {**self._calls, "stdout": self._printed}
        reads_files = bool(others) or kind in ("auto", "files", "tensorboard")
        self._folders = Folders(folders if reads_files else [], wanted, clock)
        self._board = TensorBoard(self._folders)
        if reads_files:
            sources["files"] = LogFiles(self._folders, glob, [metric, *others])
            sources["tensorboard"] = self._board
        self._every_track = {
            name: Track(sources[name], place, metric, others, self._steps, clock)
            for name, place in PLACES.items()
            if name in sources
        }
        self.tracks = {
            name: track
            for name, track in self._every_track.items()
            if kind in ("auto", name) or (kind == "wandb" and name in _SPARE)
        }
        """Those that may still turn out to have the metric."""
        self._kind = kind
        live = {n: t for n, t in self.tracks.items() if n != "summary" and kind in ("auto", n)}
        self._decider = Decider(live, self._steps, clock)
        self._chosen: str | None = None
        self._next_choice_at, self._verified_records = 0.0, 0
        if self._matches:
            self.source, self.tracks = source or "stdout", {}

    def take(self, event: Event) -> None:
        """Takes an event of the hook, before anything else has acted on it."""
        now, path = self._clock.now, Path(event.get("path") or "")
        is_held = self._children.holds(event, now)
        match event["kind"]:
            case "logged" if not is_held:
                self._calls[event["source"]].take(event["values"], event["step"], now)
            case "tensorboard":
                content = bytes.fromhex(event["event"])
                self._board.take(Path(event["folder"]), event["writer"], content, now)
            case "grew" if file := self._folders.tell(path):
                self._folders.grown = {file: event["size"]}
                self._read_files()
                self._folders.grown = {}
        if waits(event):  # the rows so far precede what the program is about to do
            self._folders.stands_still = True
            self._read_files()
        if event["kind"] in ("writing", "appending", "moving"):
            self._folders.tell(path)

    def _read_files(self) -> None:
        if track := self._followed().get("files"):
            track.read()

    def feed(self, text: str, at: Moment) -> list[Reading]:
        """Reads any piece of output, which was printed at that moment. Returns the new reports."""
        if self._matches:
            return self._with_extras(self._matches.feed(text, at))
        if track := self._followed().get("stdout"):
            self._printed.feed(text, at)
            track.read()
        return self._release(ended=False)

    def poll(self) -> list[Reading]:
        """Returns the reports that have come from elsewhere, or that were held back."""
        self._clock.move_on()
        for track in self._followed().values():
            track.read()
        is_due = (started := time.monotonic()) >= self._next_choice_at
        if (is_due or self._folders.stands_still) and not self._clock.is_before_training:
            self._choose_source(ended=False)
            self._next_choice_at = started + (time.monotonic() - started) / _CHOOSING_SHARE
        self._folders.stands_still = False
        return self._release(ended=False)

    def held_back(self) -> list[Moment]:
        """Returns the moments of the values that may yet be returned as reports."""
        moments = [moment for track in self.tracks.values() for moment in track.held_back()]
        return moments + [at for _, at in self._children.of_only_child()]

    def finish(self, succeeded: bool = True) -> list[Reading]:
        """Returns all that is left, once the program has ended.

        What a program gave before it crashed is too little to fix the `source` of a study.
        """
        source = self.source
        self._clock.move_on()
        for event, at in self._children.of_only_child():
            self._calls[event["source"]].take(event["values"], event["step"], at)
        readings = self.feed("\n", self._clock.now)
        for track in self._followed().values():
            track.read(ended=True)
        self._choose_source(ended=True)
        readings += self._release(ended=True)
        readings += self._blank_as_nan()
        if not succeeded:
            self.source = source
        late = self.tracks[self._chosen].left_over() if self._chosen else {}
        late = self._extras_until(None) | late
        if late and (self._chosen or self._matches):
            readings.append(Reading(late, at=self._clock.now))
        return readings

    def advice(self) -> str:
        """Says what to do about a program that never gave the metric."""
        if self._matches:
            return "No line matched the `pattern:`. Fix it to fit the lines below."
        return advice_for(self.metric, self.tracks, self._kind)

    def sample(self) -> str | None:
        """Returns a line, row or call that had the metric."""
        return self.tracks[self._chosen].sample() if self._chosen else None

    def _blank_as_nan(self) -> list[Reading]:
        """A blank where the metric stood is NaN, if no value follows and the trial ends short."""
        name = self._chosen or (self._kind if self._known else "")
        blank = self.tracks[name].collector.blanks.unanswered if name in self.tracks else None
        if blank and self._steps and self._step < self._steps:
            return [Reading({self.metric: math.nan}, at=blank.at)]
        return []

    def _choose_source(self, ended: bool) -> None:
        self._recognise()
        if self._chosen:
            track = self.tracks[self._chosen]
            if track.collector.records != self._verified_records or ended:
                self._verified_records = track.collector.records
                track.verify()
        elif self.tracks and (choice := self._best_curve(ended)):
            self._follow(*choice)

    def _best_curve(self, ended: bool) -> tuple[str, Curve] | None:
        # Calls hold one series of a name, so there is nothing to wait for if they are the source.
        # As at W&B, they are in a sweep, unless `steps` says that another source fits better.
        calls = "wandb" if self.is_sweep and self._steps is None else self._kind
        if has_folds := self._children.source in self.tracks:
            calls = str(self._children.source)
        track = self.tracks.get(calls) if calls in self._calls else None
        if track and (logged := track.candidates()):
            return calls, logged[0]
        if has_folds:  # what the program prints is likely to be of its folds too
            return self._summary_of_parent() if ended else None
        if not ended or "summary" not in self.tracks:
            return self._decider.decide(ended)
        summary = self._last_of_summary()
        if summary and self.is_sweep and not self.tracks["wandb"].candidates():
            return summary
        spare = Decider({"stdout": self.tracks["stdout"]}, self._steps, self._clock)
        return self._decider.decide(ended) or summary or spare.decide(ended)

    def _summary_of_parent(self) -> tuple[str, Curve]:
        if "summary" in self.tracks and (summary := self._last_of_summary()):
            return summary
        raise Unreadable(
            f"{len(self._children.held)} child runs logged '{self.metric}', and their parent run "
            "did not. The best of them would win by luck, so log their mean in the parent run. "
            "If the program prints that, set `metric_from: stdout`."
        )

    def _last_of_summary(self) -> tuple[str, Curve] | None:
        if not (curves := self.tracks["summary"].candidates()):
            return None
        series = curves[0].series
        return "summary", Curve(series, Selection(series.key, skip=len(series.points) - 1), False)

    def _follow(self, name: str, curve: Curve) -> None:
        self._chosen = name
        self.tracks[name].follow(curve)
        self.tracks = {name: self.tracks[name]}
        if name == "summary":
            self.source = self.source or "wandb"
        selection = replace(curve.selection, key=portable_key(curve.series))
        known = json.dumps({"metric": self.metric, **asdict(selection)})
        self.source = self.source or f"{name}\t{known}"

    def _recognise(self) -> None:
        track = self.tracks.get(self._kind)
        if not self._chosen and self._known and track and track.recognise(self._known):
            self._chosen, self.tracks = self._kind, {self._kind: track}

    def _release(self, ended: bool) -> list[Reading]:
        self._recognise()
        return self._with_extras(self.tracks[self._chosen].release(ended) if self._chosen else [])

    def _with_extras(self, readings: list[Reading]) -> list[Reading]:
        """Adds what other sources gave, and other metrics that were given only at the start."""
        self._step += len(readings)
        for reading in readings:
            reading.metrics = self._extras_until(reading.at) | reading.metrics
            if self._constants is None:
                self._constants = {n: v for n, v in reading.metrics.items() if n in self._others}
            else:
                constants = self._constants.items()
                self._constants = {n: v for n, v in constants if n not in reading.metrics}
            reading.metrics |= self._constants
        return readings

    def _extras_until(self, at: Moment | None) -> dict[str, float]:
        numbers: dict[str, float] = {}
        for name, track in self._every_track.items():
            if name in self._calls:
                track.read()
            timed = self._calls[name].latest if name in self._calls else []
            given = take_until(timed, at) | take_until(track.collector.others.given, at)
            if name != self._chosen:
                numbers |= given
        numbers.pop(self.metric, None)
        return numbers

    def _followed(self) -> dict[str, Track]:
        """Returns the tracks to keep reading. Any source may give the other metrics."""
        return {
            name: track
            for name, track in self._every_track.items()
            if name in self.tracks or name in self._calls or (self._others and not self._matches)
        }


def describe_source(source: str) -> str:
    """Says in words what a reader's `source` stands for."""
    kind, _, known = source.partition("\t")
    path = "/".join(json.loads(json.loads(known)["key"])[0]) if known else ""
    places = PLACES | {"report": "its calls of raysearch.report", "evaluate": "those commands"}
    return f"{kind}: {places[kind]}" + (f", in {path}" if path else "")


def _asked(
    settings: Settings, metric: str, source: str | None
) -> tuple[str, str | None, Selection | None]:
    """Returns the kind of source, the glob of its files, and the curve that was found in it."""
    glob = None if settings.metric_from in METRIC_SOURCES else settings.metric_from
    decided, _, known = (source or "auto").partition("\t")
    kind = "files" if glob else settings.metric_from
    kind = decided if kind == "auto" else kind
    found = json.loads(known) if known else {}
    if kind != decided or found.pop("metric", None) != metric:
        return kind, glob, None
    heading = None if found["heading"] is None else tuple(found["heading"])
    return kind, glob, Selection(**found | {"heading": heading})


def _other_metrics(settings: Settings, metric: str) -> list[str]:
    """Returns the other names that the search needs: further objectives, and constraints."""
    keys = settings.model_dump(include={"metric", "constraints"})
    blocks = [block for block in keys.values() if isinstance(block, dict)]
    return [name for block in blocks for name in block if name not in (metric, *MEASURED)]
