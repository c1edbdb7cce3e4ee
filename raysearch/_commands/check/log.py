"""`raysearch check --log`: reads saved output as a first trial's would be read."""

import math
import shutil
from pathlib import Path

from ..._base.console import counted
from ..._base.errors import InputError
from ..._space.space import Space
from ..._worker.clock import Clock, Moment
from ..._worker.metrics import MetricReader
from ..._worker.metrics.sources.log_files import TABLES
from ..._worker.metrics.sources.tensorboard import is_event_file
from ..._worker.reading import Reading, Unreadable
from .findings import Findings

_CHUNK = 2**16


def read_log(space: Space, log: Path, scratch: Path) -> Findings:
    """Reads a file as a first trial's output or, by its name, as a file that the trial wrote."""
    is_written = is_event_file(log.name) or log.suffix.lower() in (*TABLES, ".jsonl")
    keys = {"metric_from": "auto", "pattern": None} if is_written else {"metric_from": "stdout"}
    settings = space.settings.model_copy(update=keys)
    reader = MetricReader(settings, space.scored_by[0], space.steps, [scratch], Clock())
    found, readings = Findings(), []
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
        return Findings(error=InputError(str(error)))
    found.reports = _reports_of(readings, space)
    found.late = readings[-1].metrics if readings else {}
    found.source, found.sample = reader.source, reader.sample()
    if not found.reports:
        found.error = InputError(f"{log} never gives '{space.scored_by[0]}'. {reader.advice()}")
    elif not space.endless and len(found.reports) != space.steps:
        found.notes.append(
            f"It has {counted(len(found.reports), 'report')}, and `steps` is {space.steps}. "
            "A trial that makes more reports than `steps` is stopped."
        )
    return found


def _reports_of(readings: list[Reading], space: Space) -> list[dict[str, float]]:
    """As in a trial, the last or the best value is no report if it comes again after `steps`."""
    reports = [reading.metrics for reading in readings if space.scored_by[0] in reading.metrics]
    within, further = reports[: space.steps], reports[space.steps :]
    values = [report[space.scored_by[0]] for report in within] or [math.nan]
    summaries = (values[-1], min(values) if space.scored_by[1] == "min" else max(values))
    return within + [report for report in further if report[space.scored_by[0]] not in summaries]
