"""CSV and JSON-lines files as a source of metrics."""

import ast
import csv
import fnmatch
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from ...._base.errors import brief
from ...reading import Unreadable
from ..query import Query
from ..records import LONGEST_SAMPLE, Record, parse_number, record_of
from ..words import EPOCH, STEP
from .folders import Folders, GrowingFile

TABLES = (".csv", ".tsv")
_OTHERS = (".jsonl", ".ndjson", ".json", ".log", ".txt")
_LONGEST_LINE = 2**20
_DELIMITERS = ",\t;|"
_DECIMAL_COMMA = re.compile(r" *[-+]?\d+,\d+(?:e[-+]?\d+)? *%? *", re.I)


def is_log_file(name: str, glob: str | None) -> bool:
    """Whether a file may hold metrics. A glob may match at any depth."""
    if glob is None:
        return name.lower().endswith(TABLES + _OTHERS)
    glob = glob.removeprefix("${trial_dir}/").removeprefix("./")
    forms = {glob, glob.replace("**/", "")}
    return any(fnmatch.fnmatch(f"/{name}", f"*/{form}") for form in forms)


class LogFiles:
    """Follows each file that the program writes, whether it appends or writes it all again."""

    def __init__(self, folders: Folders, glob: str | None, metrics: Sequence[str]) -> None:
        self._folders, self._glob, self._queries = folders, glob, [*map(Query.of, metrics)]
        self._logs: dict[str, _Log] = {}
        self.active = False

    def read(self, ended: bool) -> Iterator[Record]:
        for file in self._folders.written(ended):
            if not is_log_file(file.name, self._glob):
                continue
            if file.name not in self._logs:
                suffix = PurePosixPath(file.name).suffix.lower()
                may_be_table = suffix in TABLES or self._glob is not None
                self._logs[file.name] = _Log(file, may_be_table, self._queries)
                self.active = self.active or suffix in (*TABLES, ".jsonl")
            with suppress(OSError):  # it may be replaced or deleted at any moment
                for record in self._logs[file.name].read(ended):
                    self.active = True
                    yield record


class _Log:
    """One CSV or JSON-lines file, read as it grows."""

    def __init__(self, file: GrowingFile, may_be_table: bool, queries: list[Query]) -> None:
        self._file, self._may_be_table, self._queries = file, may_be_table, queries
        self._origin = PurePosixPath(file.name.lower()).with_suffix("").parts
        self._header: list[str] = []
        self._telling: set[str] = set()
        """The columns by which a row is known again."""
        self._delimiter = ","
        self._is_json = False
        self._given: list[int] = []
        """A hash of each row that was given, so that a file written anew repeats none."""
        self._row = 0

    def read(self, ended: bool) -> Iterator[Record]:
        file = self._file
        if not file.changed(ended):
            return
        with file.path.open("rb") as stream:
            if file.offset == 0:
                self._row, self._header = 0, []
            elif not self._header and not self._is_json:  # it appends to an older file
                self._values(stream.readline(_LONGEST_LINE))
            stream.seek(file.offset)
            while (line := stream.readline(_LONGEST_LINE)) and (ended or _is_whole(line)):
                if stream.tell() > file.limit:
                    return
                # A quoted cell may hold line breaks.
                while self._header and line.count(b'"') % 2 and len(line) < _LONGEST_LINE:
                    if not (more := stream.readline(_LONGEST_LINE)).endswith(b"\n") and not ended:
                        return
                    if not more:
                        break
                    line += more
                file.advance(line)
                if (values := self._values(line)) and self._is_new(values):
                    yield self._record(values)

    def _values(self, line: bytes) -> dict[str, Any] | None:
        text = line.decode("utf-8-sig", errors="replace").strip("\r\n")
        if text.lstrip().startswith("{"):
            self._is_json = True
            return _object_in(text.strip().rstrip(","))
        if self._is_json or not self._may_be_table or text.startswith("#"):
            return None
        # A table without the metric may be a large one of predictions. One row names its columns.
        if self._row and not self._names_metric(self._header):
            return None
        known = self._names_metric(self._header)
        delimiter = self._delimiter if known else max(_DELIMITERS, key=text.count)
        try:
            cells = [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter), [])]
        except csv.Error:
            return None
        if self._names_metric(cells) or (not self._row and _is_header(cells, self._header)):
            self._header, self._delimiter = cells, delimiter
            counters = {cell for cell in cells if cell.lower() in EPOCH | STEP}
            self._telling = counters | {cell for cell in cells if self._names_metric([cell])}
            return None
        return self._cells(cells) if self._header and (known or any(cells)) else None

    def _cells(self, cells: list[str]) -> dict[str, str]:
        if self._names_metric(self._header) and any(cells[len(self._header) :]):
            raise Unreadable(
                f"{self._file.name} has a row of {len(cells)} cells under a header of "
                f"{len(self._header)}, so its columns are not known: {brief(','.join(cells))}\n"
                "Have the program write every column's name, or set `metric_from`."
            )
        if self._delimiter == ";":
            cells = [c.replace(",", ".") if _DECIMAL_COMMA.fullmatch(c) else c for c in cells]
        return {name: cell for name, cell in zip(self._header, cells, strict=False) if name}

    def _names_metric(self, cells: list[str]) -> bool:
        meant = (query.words_for(cell) is not None for query in self._queries for cell in cells)
        return any(meant) and _is_header(cells, [])

    def _is_new(self, values: dict[str, Any]) -> bool:
        """A table may be written anew, with more columns, or with other cells in its earlier rows.

        So its row is known by its place, and by the numbers of its counters and its metrics.
        """
        if self._header:
            values = {n: parse_number(cell) for n, cell in values.items() if n in self._telling}
        fingerprint = hash(frozenset(repr(item) for item in values.items() if item[1] is not None))
        self._row += 1
        if self._given[self._row - 1 : self._row] == [fingerprint]:
            return False
        self._given[self._row - 1 :] = [fingerprint]
        return True

    def _record(self, values: dict[str, Any]) -> Record:
        record = record_of(values, self._file.at)
        shown = ", ".join(
            f"{name}={value}" for name, value in list(values.items())[:12] if value != ""
        )
        record.origin, record.sample = self._origin, f"{self._file.name}: {shown}"[:LONGEST_SAMPLE]
        return record


def _object_in(text: str) -> dict[str, Any] | None:
    """Reads a line of JSON, or a dictionary as Python prints it."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(values := parse(text), dict):
                return values
    return None


def _is_whole(line: bytes) -> bool:
    return line.endswith(b"\n") or len(line) == _LONGEST_LINE


def _is_header(cells: list[str], earlier: list[str]) -> bool:
    """Whether the cells are names, and more of them than the line that was taken for the header."""
    names = [cell for cell in cells if cell]
    return len(names) > len(earlier) and all(parse_number(name) is None for name in names)
