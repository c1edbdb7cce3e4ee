"""A study's trials as one flat table, for CSV and pandas."""

import json
from typing import Any, TextIO

from ..._base.csv import csv_text
from ..._base.nested import flatten

_FIRST = ("number", "state", "score", "steps", "seed")
_LAST = ("run_id", "checkpoint", "error", "competes", "cut_short")
_FORKS = ("parent", "forked_at")
_TRADE_OFFS = ("feasible", "on_front")


def trial_table(study: dict[str, Any]) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the columns, and a row for each trial. A row lacks what its branch does not have.

    `study` is what `Study.to_dict` returns.
    """
    trials = study["trials"]
    params = [flatten(trial["params"], "params.") for trial in trials]
    metrics = [flatten(trial["metrics"], "metrics.") for trial in trials]
    names = dict.fromkeys(name for row in (*params, *metrics) for name in row)
    rows = [
        {key: trial[key] for key in (*_FIRST, *_LAST)} | given | measured
        for trial, given, measured in zip(trials, params, metrics, strict=True)
    ]
    columns = [*_FIRST, *names, *_LAST]
    if any(trial["parent"] is not None for trial in trials):
        columns += _FORKS
        for row, shown in zip(rows, trials, strict=True):
            row |= {key: shown[key] for key in _FORKS}
    if len(study["objectives"]) == 1 and not study["constraints"]:
        return columns, rows
    for row, trial in zip(rows, trials, strict=True):
        row |= {"feasible": trial["feasible"], "on_front": trial["number"] in study["front"]}
    return [*columns, *_TRADE_OFFS], rows


def write_csv(study: dict[str, Any], file: TextIO) -> None:
    columns, rows = trial_table(study)
    file.write(csv_text([columns, *([_cell(row.get(name)) for name in columns] for row in rows)]))


def _cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
