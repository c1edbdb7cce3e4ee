"""`raysearch check`: shows what is read of one short trial in the foreground, or of a log."""

import json
import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ._base.console import counted, number, say
from ._base.errors import InputError, StudyError
from ._base.nested import flatten
from ._foreground import showing_output
from ._jobs import job_for
from ._space.macros import expand
from ._space.objectives import MEASURED
from ._space.points import complete_point
from ._space.space import Space
from ._study.inputs import inputs_of
from ._study.reads import FilesRead
from ._trainable import gpus
from ._worker.clock import Clock, Moment
from ._worker.messages import (
    Cause,
    Completed,
    Decided,
    Device,
    Failed,
    Notice,
    Reported,
    Result,
    Segment,
    StartOver,
)
from ._worker.metrics import MetricReader, describe_source
from ._worker.metrics.log_files import TABLES
from ._worker.metrics.tensorboard import is_event_file
from ._worker.program.imposed import UPDATES
from ._worker.reading import Reading, Unreadable
from ._worker.runners import make_runner

_REPORTS, _MOST_SHOWN = 2, 20
_ASSUMED_UPDATES = 1000
_CHUNK = 2**16


@dataclass
class _Findings:
    params: dict[str, Any] | None = None
    command: str | None = None
    source: str | None = None
    """As `MetricReader.source` gives it."""
    sample: str | None = None
    reports: list[dict[str, float]] = field(default_factory=list)
    late: dict[str, float] = field(default_factory=dict)
    """The numbers that came after the last report."""
    notes: list[str] = field(default_factory=list)
    read: FilesRead = field(default_factory=FilesRead)
    error: InputError | StudyError | None = None


def run_check(space: Space, log: Path | None, as_json: bool) -> int:
    """Prints what was read, and returns 0.

    Raises `InputError` if the metric is missing or ambiguous, and `StudyError` if the code fails.
    """
    with tempfile.TemporaryDirectory(prefix="raysearch-check-") as scratch:
        folder = Path(scratch).resolve()
        found = _read_log(space, log, folder) if log else _run_trial(space, folder, as_json)
    found.notes[:0] = space.notices
    needed = [*space.objectives, *(constraint.metric for constraint in space.constraints)]
    given = {*MEASURED, *found.late, *(name for report in found.reports for name in report)}
    if found.reports and (missing := [name for name in needed if name not in given]):
        found.notes.append(f"Not given so far, though the search needs it: {', '.join(missing)}.")
    if as_json:
        print(json.dumps(_as_json(space, found), indent=2, default=str))
    else:
        _show(space, found)
    if found.error:
        raise found.error
    return 0


def _metric(space: Space) -> str:
    """Returns the metric that the code must report. The first objective may be a measured one."""
    return space.scored_by[0]


def _read_log(space: Space, log: Path, scratch: Path) -> _Findings:
    """Reads a file as a first trial's output or, by its name, as a file that the trial wrote."""
    is_written = is_event_file(log.name) or log.suffix.lower() in (*TABLES, ".jsonl")
    keys = {"metric_from": "auto", "pattern": None} if is_written else {"metric_from": "stdout"}
    settings = space.settings.model_copy(update=keys)
    reader = MetricReader(settings, _metric(space), space.steps, [scratch], Clock())
    found, readings = _Findings(), []
    try:
        if is_written:
            shutil.copyfile(log, scratch / log.name)
        else:
            with log.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                while text := file.read(_CHUNK):
                    readings += reader.feed(text, Moment())
        readings += reader.finish()
    except OSError as error:
        raise InputError(f"Cannot read {log}: {error.strerror}. Check the path.") from None
    except Unreadable as error:
        return _Findings(error=InputError(str(error)))
    found.reports = _reports_of(readings, space)
    found.late = readings[-1].metrics if readings else {}
    found.source, found.sample = reader.source, reader.sample()
    if not found.reports:
        found.error = InputError(f"{log} never gives '{_metric(space)}'. {reader.advice()}")
    elif not space.endless and len(found.reports) != space.steps:
        found.notes.append(
            f"It has {counted(len(found.reports), 'report')}, and `steps` is {space.steps}. "
            "A trial that makes more reports than `steps` is stopped."
        )
    return found


def _reports_of(readings: list[Reading], space: Space) -> list[dict[str, float]]:
    """As in a trial, the last or the best value is no report if it comes again after `steps`."""
    reports = [reading.metrics for reading in readings if _metric(space) in reading.metrics]
    within, further = reports[: space.steps], reports[space.steps :]
    values = [report[_metric(space)] for report in within] or [math.nan]
    summaries = (values[-1], min(values) if space.scored_by[1] == "min" else max(values))
    return within + [report for report in further if report[_metric(space)] not in summaries]


def _run_trial(space: Space, scratch: Path, as_json: bool) -> _Findings:
    params = space.first[0] if space.first else complete_point(space.tree, None, {})
    found, every = _Findings(), 1 if space.own_loop else space.report_every
    segment = Segment(
        trial="trial-0000",
        params=params,
        seed=space.settings.search.seed,
        stop=min(space.steps, _REPORTS * every),
        folder=scratch / "trials" / "trial-0000",
    ).following(space.recipe)
    params = segment.params
    segment.folder.mkdir(parents=True)
    trial = {"seed": segment.seed, "steps": space.steps, "trial_dir": str(segment.files.saved)}
    found.params = expand(params, trial) if space.own_loop else params
    imposed = space.settings.impose_schedule
    if imposed and not imposed.updates and space.steps > _REPORTS:
        segment.decided[UPDATES] = _ASSUMED_UPDATES
        found.notes.append(
            f"The schedule was laid over {_ASSUMED_UPDATES} updates. A study counts them first."
        )
    is_program = bool(space.settings.command)
    with (
        job_for(space, True, scratch) as job,
        showing_output(segment.files.output, is_program, to_stderr=as_json),
    ):
        runner = make_runner(replace(job, report_every=every, compile=False), _device(space))
        try:
            while isinstance(end := _take(runner.run(segment), segment, found), StartOver):
                found.reports.clear()
        finally:
            runner.close()
    found.source = segment.decided.get("metric_from")
    if is_program:
        _add_from_output(space, segment.files.output, found, scratch)
    if isinstance(end, Failed):
        found.error = _error_of(end, segment, is_program)
    elif isinstance(end, Completed):
        found.notes += end.warnings
        found.late = end.metrics
    return found


def _take(results: Iterator[Result], segment: Segment, found: _Findings) -> Result:
    """Notes what a run gives, and returns how it ended."""
    for result in results:
        if isinstance(result, Reported):
            found.reports.append(result.report.metrics)
        elif isinstance(result, Decided):
            segment.decided[result.key] = result.value
        elif isinstance(result, FilesRead):
            found.read = result
        elif isinstance(result, Notice):
            found.notes.append(result.text)
    return result


def _device(space: Space) -> Device:
    if space.settings.resources.gpus == 0:
        return Device()
    count = gpus.visible_count() if space.settings.command else gpus.usable_count()
    return Device("cuda:0") if count else Device()


def _add_from_output(space: Space, output: Path, found: _Findings, scratch: Path) -> None:
    """Adds the command, with which a program's output begins, and a line that had the metric."""
    if not output.exists():
        return
    with output.open(encoding="utf-8", errors="replace") as file:
        found.command = file.readline().removeprefix("$ ").strip()
    if found.source and found.source.startswith("stdout"):
        (scratch / "again").mkdir()
        found.sample = _read_log(space, output, scratch / "again").sample


def _error_of(end: Failed, segment: Segment, is_program: bool) -> InputError | StudyError:
    if end.cause == Cause.SETUP:
        return InputError(end.error)
    lines = [] if is_program else segment.files.last_lines(count=500, most_bytes=_CHUNK)
    start = next((i for i, line in enumerate(lines) if line.startswith("Traceback")), len(lines))
    return StudyError("\n".join([f"the trial failed: {end.error}", *lines[start:]]))


def _as_json(space: Space, found: _Findings) -> dict[str, Any]:
    def finite(value: float | None) -> float | None:
        return value if value is not None and math.isfinite(value) else None

    last = found.reports[-1] if found.reports else {}
    return {
        "metric": _metric(space),
        "mode": space.scored_by[1],
        "params": found.params,
        "command": found.command,
        "source": found.source and found.source.split()[0],
        "sample": found.sample,
        "reports": [finite(report.get(_metric(space))) for report in found.reports],
        "others": {name: finite(value) for name, value in last.items() if name != _metric(space)},
        "inputs": inputs_of(found.read, space),
        "notes": found.notes,
        "error": found.error and str(found.error),
    }


def _show(space: Space, found: _Findings) -> None:
    values = [number(report.get(_metric(space))) for report in found.reports]
    if len(values) > _MOST_SHOWN:
        values[_MOST_SHOWN - 3 : -3] = [f"... ({len(values)} in all) ..."]
    last = found.reports[-1] if found.reports else {}
    inputs = sorted(inputs_of(found.read, space), key=lambda name: name.endswith(".py"))
    if len(inputs) > _MOST_SHOWN:
        inputs[_MOST_SHOWN:] = [f"... ({len(inputs)} in all)"]
    rows = {
        "Parameters": "  ".join(f"{k}={number(v)}" for k, v in flatten(found.params or {}).items()),
        "Command": found.command,
        "Source": found.source and describe_source(found.source),
        "Read in": found.sample,
        "Reports": values and f"{_metric(space)} ({space.scored_by[1]}): {', '.join(values)}",
        "Inputs": ", ".join(inputs),
        "Also logged": ", ".join(name for name in last if name != _metric(space)),
    }
    if found.params is not None:
        say()
    for title, text in rows.items():
        if text:
            say(f"{title:<12} {text}")
    for note in found.notes:
        say(f"Note: {note}", "yellow")
