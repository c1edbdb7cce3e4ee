"""Reads the rows of printed tables, under whichever header they belong to."""

import re

from ...clock import Moment
from ..records import Field, Record, parse_count, parse_number, rounding_of
from ..words import EPOCH, STEP, words_in

_RULE = re.compile(r"[\W_]*")
_PIPE = re.compile(r"[|│┃║]")
_BAR = re.compile(r"(?:^|: ) *\d+%(?:\||\s+[━─╸#\d]).*")
_LOGGER = re.compile(r"^.{0,80}?\d\d:\d\d:\d\d.{0,60}?(?:INFO|DEBUG)\W*?(?=[ |])|^\w+: (?=\S+,\S)")
_UNIT = re.compile(r" ?\((?:%|s|db)\)", re.I)

# pycocotools prints a table without a header. These are the names that papers give to its rows.
_COCO = re.compile(
    r"\((A[PR])\) @\[ *IoU=0\.(\d+)(:[\d.]+)? *\| *area= *(\w+) *\| *maxDets= *(\d+) *\] *= *(\S+)"
)

Layout = tuple[str, int]
"""How a line is cut into cells, and into how many."""


class Tables:
    """Reads printed tables. A header is a line of words above as many cells, mostly numbers."""

    def __init__(self) -> None:
        self._candidates: dict[Layout, list[str]] = {}
        self._headers: dict[Layout, list[str]] = {}
        self._known: set[tuple[str, ...]] = set()
        self._aligned: dict[Layout, list[str]] = {}
        """Lines that look like headers, whose first row may follow a progress bar."""

    @property
    def has_header(self) -> bool:
        """Whether the last line may be a header."""
        return bool(self._candidates)

    def skip(self) -> None:
        """Takes a line that is known to be neither a header nor a row."""
        self._candidates = {}

    def read(self, text: str, at: Moment) -> Record | None:
        """Returns the line's record, if it is a row."""
        if coco := _COCO.search(text):
            return _coco_row(coco, at)
        text = _UNIT.sub("", _LOGGER.sub("", _BAR.sub("", text)))
        if _RULE.fullmatch(text):
            return None
        cuts = _cuts(text)
        candidates, self._candidates = self._candidates, {}
        for layout, cells in cuts.items():
            header = (
                candidates.get(layout) or self._headers.get(layout) or self._aligned.get(layout)
            )
            if header and _is_row(layout, cells):
                self._headers[layout] = header
                self._known.add(tuple(header))
                return _row(header, cells, at)
        # A sentence between two rows must not take the place of their header.
        aligned = bool(re.search(r"\S(?:  |\t|,\S)", text)) or bool(_PIPE.search(text))
        for layout, cells in cuts.items():
            if _is_header(cells) and (aligned or layout not in self._headers):
                self._candidates[layout] = cells
                if tuple(cells) in self._known:  # two tables of one width may take turns
                    self._headers[layout] = cells
        if aligned and not any(map(str.isdigit, text.split())):
            self._aligned |= self._candidates
        return None


def _cuts(text: str) -> dict[Layout, list[str]]:
    if _PIPE.search(text):
        cuts = [("pipes", _PIPE.split(text.strip().strip("|│┃║")))]
    else:
        cuts = [("spaces", re.split(r"\s{2,}|\t", text.strip())), ("spaces", text.split())]
        cuts.append(("commas", text.split(",")))
    return {
        (kind, len(cells)): [cell.strip() for cell in cells]
        for kind, cells in cuts
        if 1 < len(cells) < 100
    }


def _is_value(cell: str) -> bool:
    """Times, sizes and counts, as 00:05, 2.1G and 3/10, are values too."""
    return bool(re.fullmatch(r"(?i)[-+]?(?:\.?\d\S*(?: ?/ ?\d+| ?%| ± ?\S+)?|nan|inf)|-+", cell))


def _is_header(cells: list[str]) -> bool:
    return not any(_is_value(cell) or re.search(r"[:=] *-?[\d.]+$|:$", cell) for cell in cells)


def _is_row(layout: Layout, cells: list[str]) -> bool:
    words = [cell for cell in cells if cell and not _is_value(cell)]
    values = sum(map(_is_value, cells))
    if any(re.search(r"[:=]", cell) for cell in words):
        return False
    if layout[0] == "pipes":
        return values > 0
    return values > max(1, len(words))


def _row(header: list[str], cells: list[str], at: Moment) -> Record:
    record = Record(fields=[], at=at, layout=" ".join(header[:3]), prose=True)
    labels = [cell for cell in cells if cell and not _is_value(cell)]
    tags = words_in(" ".join(labels))
    for title, cell in zip(header, cells, strict=True):
        count, value = parse_count(cell), parse_number(cell.partition("±")[0])
        number = count.done if count else value
        if number is None:
            continue
        if title.lower() in EPOCH:
            record.epoch, record.epochs = number, count.total if count else None
        elif title.lower() in STEP:
            record.step += (number,)
        if title.lower() in EPOCH | STEP:
            record.counters += (title.lower(),)
        if value is None:
            continue
        rounding = rounding_of(cell.partition("±")[0])
        if title:
            record.fields.append(_field(title, value, tags, rounding))
        if labels:  # the metrics may be the rows, and not the columns
            across = _field(labels[0], value, words_in(title), rounding)
            record.fields.append(across._replace(logged=len(cells) == 2))
    return record


def _field(title: str, value: float, tags: tuple[str, ...], rounding: float) -> Field:
    *before, name = title.split() or [""]
    if name.count("(") != name.count(")"):  # a bracket around several columns: Box(P  R  mAP50)
        name = name.rpartition("(")[2].rstrip(")")
    return Field(name, value, (*tags, *words_in(" ".join(before))), rounding=rounding)


def _coco_row(found: re.Match[str], at: Moment) -> Record:
    kind, threshold, mean_of_thresholds, area, most, number = found.groups()
    if area != "all":
        name = kind + area[0]
    elif not mean_of_thresholds:
        name = kind + threshold
    else:
        name = kind if kind == "AP" else kind + most
    value = parse_number(number)
    fields = [] if value is None else [Field(name, value, rounding=rounding_of(number))]
    return Record(fields=fields, at=at, layout="coco", prose=True)
