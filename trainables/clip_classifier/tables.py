"""Reads a list of labelled clips from a CSV or JSON file."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import raysearch

from ..files import read_json

Row = dict[str, str]

SUFFIXES = (".csv", ".tsv", ".json")
_ALIASES = {
    **dict.fromkeys(("file_name", "filename", "path", "video", "clip"), "file"),
    "class": "label",
}


def read_table(path: Path, group: str | None) -> dict[str, Row]:
    """Each row by its place in the file, with `file`, `label`, `group` and `split` ("" if none)."""
    rows = _json_rows(path) if path.suffix.lower() == ".json" else _csv_rows(path)
    if not rows:
        raise raysearch.InputError(f"{path} lists no clips. Add a row for each.")
    needed = {"file": "file", "label": "label"} | ({"group": _plain(group)} if group else {})
    table = {}
    for place, row in rows.items():
        found = {"group": "", "split": row.get("split", "")}
        for role, name in needed.items():
            found[role] = row.get(_column(name, row), "")
            if not found[role]:
                way_out = "correct params.group" if role == "group" else "remove the row"
                raise raysearch.InputError(
                    f"{path}, {place}: there is no '{name}'. Fill it in, or {way_out}. The columns "
                    f"are: {', '.join(filter(None, row))}."
                )
        table[f"{path}, {place}"] = found
    return table


def cell(value: Any) -> str:
    """As text. A spreadsheet's 1.0 is the class 1."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", "" if value is None else str(value).strip())


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _column(name: str, columns: Row | list[str]) -> str:
    """The column of that name, or else the first that means the same."""
    aliases = (alias for alias, means in _ALIASES.items() if means == name and alias in columns)
    return name if name in columns else next(aliases, "")


def _csv_rows(path: Path) -> dict[str, Row]:
    """The header is the first line that names a file and a label, under whichever delimiter."""
    text = raysearch.read_text(path)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = {f"line {reader.line_num}": [*map(cell, cells)] for cells in reader}
        except csv.Error as error:
            raise raysearch.InputError(
                f"{path}, line {reader.line_num}: {error}. Look for a quote left open above it."
            ) from None
        header: list[str] = []
        rows, swallowed = {}, re.compile(f"\n.*{delimiter}")  # rows inside a quote left open
        for place, cells in lines.items():
            names = [*map(_plain, cells)]
            if _column("file", names) and _column("label", names):
                header = names
            elif header and any(cells):
                if any(cells[len(header) :]) or any(swallowed.search(value) for value in cells):
                    raise raysearch.InputError(
                        f"{path}, {place}: the row does not fit the header. Put a value that holds "
                        f"{delimiter!r} in quotes, and close them."
                    )
                rows[place] = dict(zip(header, cells + [""] * len(header), strict=False))
        if header:
            return rows
    raise raysearch.InputError(
        f"{path} has no header that names the columns 'file' and 'label'. Begin it with the line: "
        "file,label"
    )


def _json_rows(path: Path) -> dict[str, Row]:
    records = read_json(path)
    if not (isinstance(records, list) and all(isinstance(record, dict) for record in records)):
        raise raysearch.InputError(
            f'{path} must hold a list of records, such as [{{"file_name": "a", "label": 1}}].'
        )
    return {
        f"record {number}": {_plain(key): cell(value) for key, value in record.items()}
        for number, record in enumerate(records, 1)
    }
