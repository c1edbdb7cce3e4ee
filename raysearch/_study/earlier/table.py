"""Reads a CSV file with a row for each run, as Optuna, W&B, MLflow, Ray and raysearch write it."""

import csv
import io
import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..._base.files import read_text
from ..._base.nested import dotted
from ..._space.code_kind import CodeKind
from ..._space.params.tree import Choice, Range, searched
from ..._space.space import Space
from .runs import ForeignRun, Unusable

log = logging.getLogger("raysearch")

_OF_A_PARAMETER = re.compile(r"^(params[._]|config[./])", re.IGNORECASE)
"""The prefixes that those tools give to a parameter's column."""
_SCORES = ("value", "values_0", "score")
"""What Optuna and raysearch call the first objective, whatever it measures."""
_FINISHED, _PRUNED = ("complete", "finished", "terminated", "diverged"), "pruned"
_BLANKS = ("", "-", "n/a", "na")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def read_table(file: str, space: Space, notify: bool = False) -> list[ForeignRun]:
    """With `notify`, a warning names the states whose rows are left out though they have scores."""
    delimiter, header, rows = _rows(read_text(file), space.metric)
    score = _score_column(header, space.metric)
    assert score is not None
    state = _column(header, ["state", "status"])
    parameters, runs = _parameter_columns(header, space, {score, state}), []
    left_out = Counter[str]()
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise Unusable(
                f"has {len(cells)} cells in line {line}, and {len(header)} in its header. Put "
                f"quotes around a value that holds '{delimiter}'."
            )
        cells += [""] * len(header)
        ended = _FINISHED[0] if state is None else cells[state].lower().removeprefix("trialstate.")
        has_score = ended in _FINISHED and cells[score].lower() not in _BLANKS
        if cells[: len(header)] == header:
            continue
        if not (has_score or ended == _PRUNED):
            left_out[ended] += cells[score].lower() not in _BLANKS
            continue
        values = {
            name: _value(cells[column], leaf, delimiter, f"{name} in line {line}")
            for column, name, leaf in parameters
            if cells[column].lower() not in _BLANKS
        }
        where = f"{header[score]} in line {line}"
        runs.append(
            ForeignRun(values, _number(cells[score], delimiter, where) if has_score else None)
        )
    if notify and +left_out:
        counts = ", ".join(f"{count} '{name}'" for name, count in (+left_out).items())
        log.warning("Runs in %s are left out, since their state is not finished: %s.", file, counts)
    return runs


def _rows(text: str, metric: str) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """Return the delimiter, the header and the rows below it. The header names the score."""
    widest: list[str] = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = []
        with suppress(csv.Error):  # another delimiter may read it
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        for index, (_, cells) in enumerate(rows):
            if len(cells) > 1 and _score_column(cells, metric) is not None:
                return delimiter, cells, rows[index + 1 :]
        widest = max([widest, *(cells for _, cells in rows[:1])], key=len)
    raise Unusable(
        f"is no study, no Optuna storage, and no CSV file with a column '{metric}'. Its first row "
        f"has: {', '.join(widest)[:200]!r}. Give the scores' column that name."
    )


def _score_column(header: Sequence[str], metric: str) -> int | None:
    names = [metric, f"metrics.{metric}", f"values_{metric}", f"value_{metric}"]
    is_ours_or_optunas = any(map(_OF_A_PARAMETER.match, header)) and "number" in map(
        str.lower, header
    )
    return _column(header, [*names, *(_SCORES if is_ours_or_optunas else ())])


def _column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """Find the first of these names, as it is spelt or else in another case."""
    for name in names:
        found = [i for i, title in enumerate(header) if title == name]
        found = found or [i for i, title in enumerate(header) if title.lower() == name.lower()]
        if len(found) > 1:
            raise Unusable(f"has two columns '{name}'. Remove one.")
        if found:
            return found[0]
    return None


def _parameter_columns(
    header: list[str], space: Space, others: set[int | None]
) -> list[tuple[int, str, Range | Choice | None]]:
    """List each parameter's column and name, with its distribution if that is known."""
    has_prefixes = any(map(_OF_A_PARAMETER.match, header))
    names = [
        _OF_A_PARAMETER.sub("", title) if _OF_A_PARAMETER.match(title) or not has_prefixes else ""
        for title in header
    ]
    if space.kind is CodeKind.OBJECTIVE:
        return [(i, name, None) for i, name in enumerate(names) if name and i not in others]
    # Ray Tune joins nested names with a slash.
    names = [
        n.replace("/", ".") if t.startswith("config/") else n
        for n, t in zip(names, header, strict=True)
    ]
    found = [
        (_column(names, [leaf.name, dotted(leaf.path)]), leaf) for leaf, _ in searched(space.tree)
    ]
    return [(column, leaf.name, leaf) for column, leaf in found if column is not None]


def _value(text: str, leaf: Range | Choice | None, delimiter: str, where: str) -> Any:
    """Read a parameter. Only a range's value must be a number."""
    options = leaf.values if isinstance(leaf, Choice) else [leaf.otherwise] if leaf else []
    for option in options:
        if text.lower() in (str(option).lower(), json.dumps(option, default=str).lower()):
            return option
    try:
        number = _number(text, delimiter, where)
    except Unusable:
        if isinstance(leaf, Range):
            raise
        return _WORDS.get(text.lower(), text)
    return int(number) if number.is_integer() else number


def _number(text: str, delimiter: str, where: str) -> float:
    """Where commas do not part the cells, one is a decimal mark."""
    plain = text.removeprefix("'").removesuffix("%").replace("\N{MINUS SIGN}", "-")
    try:
        number = float(plain if delimiter == "," else plain.replace(",", "."))
    except ValueError:
        raise Unusable(f"has '{text}' for {where}. Write a plain number, such as 0.5.") from None
    return number / 100 if text.endswith("%") else number
