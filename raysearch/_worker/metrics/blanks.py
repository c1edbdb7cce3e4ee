"""Notices an empty cell or a `null` where the metric stood, which is how many writers put NaN."""

from .query import Query
from .records import Record
from .words import Words


class Blanks:
    """Follows the rows of one source. A row that is of other numbers has no metric to miss."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._beside: dict[Words, set[str]] = {}
        """For each file, the names that have had a value in a row with the metric."""
        self._has_gaps: set[Words] = set()
        """The files in which a value has followed a blank, as where only some epochs are scored."""
        self._open: dict[Words, Record] = {}

    @property
    def unanswered(self) -> Record | None:
        """The first row with a blank metric that no value has followed."""
        return next((r for origin, r in self._open.items() if origin not in self._has_gaps), None)

    def take(self, record: Record) -> None:
        if record.prose:
            return
        names, origin = {field.name for field in record.fields}, record.origin
        if any(map(self._is_metric, names)):
            self._beside.setdefault(origin, set()).update(names)
            if (blank := self._open.pop(origin, None)) and self._fits(blank):
                self._has_gaps.add(origin)
        elif any(map(self._is_metric, record.blanks)) and self._fits(record):
            self._open.setdefault(origin, record)

    def _fits(self, record: Record) -> bool:
        beside = self._beside.get(record.origin)
        return beside is None or {field.name for field in record.fields} <= beside

    def _is_metric(self, name: str) -> bool:
        return self._query.words_for(name) is not None
