"""The numbers that are reported beside the metric."""

from collections.abc import Sequence

from ..clock import Moment
from ..reading import Unreadable
from .query import Query, has_words
from .records import Field, Record
from .words import ANNOUNCING, SETTING, is_role, role_of

Timed = list[tuple[Moment, dict[str, float]]]
"""Numbers, with the moment at which they were given."""


class OtherMetrics:
    """Finds the further objectives and the constrained metrics in the records of one source."""

    def __init__(self, names: Sequence[str]) -> None:
        self._queries = {name: Query.of(name) for name in names}
        self._first: dict[str, tuple[str, str]] = {}
        """The role with which each was first given, and a sample."""
        self.given: Timed = []

    def read(self, record: Record) -> dict[str, float]:
        numbers: dict[str, float] = {}
        for name, query in self._queries.items():
            for field in record.fields:
                words = query.words_for(field.name)
                tags = (*record.origin, *field.tags)
                if words is None or field.value is None or not has_words(tags, words):
                    continue
                if not (ANNOUNCING | SETTING).intersection(field.tags) - {*words, "final"}:
                    self._check_role(name, role_of(tags), record)
                    numbers.setdefault(name, value_of(field, record))
        if numbers:
            self.given.append((record.at, numbers))
        return numbers

    def _check_role(self, name: str, role: str | None, record: Record) -> None:
        if role is None:
            return
        first, sample = self._first.setdefault(name, (role, record.sample))
        if role != first:
            samples = "\n  ".join(dict.fromkeys((sample, record.sample)))
            raise Unreadable(
                f"'{name}' is given both for {first} and for {role}. Put the word that tells them "
                f"apart before its name, as it is printed here:\n  {samples}"
            )


def value_of(field: Field, record: Record) -> float:
    """Returns a field's value or, in a line of progress, its running mean."""
    assert field.value is not None
    return field.mean if field.mean is not None and record.position else field.value


def numbers_of(record: Record, without: Field | None = None) -> dict[str, float]:
    """Returns what is worth logging of a record."""
    numbers: dict[str, float] = {}
    for field in record.fields:
        if field.logged and field is not without and field.value is not None:
            name = label_of(field) if record.prose else field.name
            numbers.setdefault(name, value_of(field, record))
    return numbers


def label_of(field: Field) -> str:
    """Returns the number's name, after its role if the name itself has none."""
    roles = [] if role_of([field.name.lower()]) else [tag for tag in field.tags if is_role(tag)]
    return " ".join([*roles[-1:], field.name])


def take_until(timed: Timed, at: Moment | None) -> dict[str, float]:
    """Removes the numbers that were given by then, and returns the latest of each name."""
    due = [numbers for given_at, numbers in timed if not (at and given_at.is_after(at))]
    timed[:] = [entry for entry in timed if at and entry[0].is_after(at)]
    return {name: value for numbers in due for name, value in numbers.items()}
