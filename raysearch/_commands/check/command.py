"""Runs `raysearch check`, and prints what it has found."""

import json
import sys
import tempfile
from pathlib import Path

from ..._asking import with_parsers
from ..._base.errors import InputError
from ..._metric_check import check_metric
from ..._space.objectives import MEASURED
from ..._space.space import Space
from .log import read_log
from .rehearsal import Rehearsal


def run_check(space: Space, log: Path | None, as_json: bool) -> int:
    """Prints what was read, and returns 0.

    Raises `InputError` if the metric is missing, ambiguous or holds a searched weight, and
    `StudyError` if the code fails.
    """
    space = space if log else with_parsers(space)
    with tempfile.TemporaryDirectory(prefix="raysearch-check-") as scratch:
        folder = Path(scratch).resolve()
        found = read_log(space, log, folder) if log else Rehearsal(space, folder).run(as_json)
    found.notes[:0] = space.notices
    if not (log or found.error):
        try:
            found.notes += check_metric(space, lambda line: print(line, file=sys.stderr))
        except InputError as refusal:
            found.error = refusal
    needed = [*space.objectives, *(constraint.metric for constraint in space.constraints)]
    given = {*MEASURED, *found.late, *(name for report in found.reports for name in report)}
    if found.reports and (missing := [name for name in needed if name not in given]):
        found.notes.append(f"Not given so far, though the search needs it: {', '.join(missing)}.")
    if as_json:
        print(json.dumps(found.as_json(space), indent=2, default=str))
    else:
        found.show(space)
    if found.error:
        raise found.error
    return 0
