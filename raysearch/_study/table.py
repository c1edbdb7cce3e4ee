"""A study's trials as one flat table, for CSV and pandas."""

import csv
import json
from typing import TYPE_CHECKING, Any, TextIO

from .._nested import flatten

if TYPE_CHECKING:
    from .view import Study

_FIRST = ("number", "state", "score", "steps", "seed")
_LAST = ("run_id", "checkpoint", "error")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def trial_table(study: "Study") -> tuple[list[str], list[dict[str, Any]]]:
    """The columns, and a row for each trial. A row lacks what its branch does not have."""
    trials = study.to_dict()["trials"]
    params = [flatten(trial["params"], "params.") for trial in trials]
    metrics = [flatten(trial["metrics"], "metrics.") for trial in trials]
    names = dict.fromkeys(name for row in (*params, *metrics) for name in row)
    rows = [
        {key: trial[key] for key in (*_FIRST, *_LAST)} | given | measured
        for trial, given, measured in zip(trials, params, metrics, strict=True)
    ]
    return [*_FIRST, *names, *_LAST], rows


def write_csv(study: "Study", file: TextIO) -> None:
    columns, rows = trial_table(study)
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula, unless an apostrophe leads it."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
