"""The program's own `mlflow` and `wandb` calls as sources of metrics. The hook tells of each."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...clock import Moment
from ..extras import Timed
from ..records import LONGEST_SAMPLE, Record, parse_number, record_of


class Calls:
    """Follows the calls of one kind: `mlflow`, `wandb` or `summary`, which is wandb's."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._given = Counter[str]()
        self._records: list[Record] = []
        self.active = False
        self.latest: Timed = []
        """The moment and the numbers of each call, until the reader takes them."""

    def take(self, values: dict[str, Any], step: float | None, at: Moment) -> None:
        self.active = True
        is_word = {k for k, v in values.items() if isinstance(v, str) and parse_number(v) is None}
        record = record_of(
            {k: v for k, v in values.items() if k not in is_word and v is not None}, at
        )
        numbers = {field.name: field.value for field in record.fields if field.value is not None}
        self.latest.append((at, numbers))
        # Each call is a report. One with no step of its own is numbered among those of its name,
        # below zero, where no real step is.
        self._given.update(numbers.keys())
        count = max((self._given[name] for name in numbers), default=0)
        record.step, record.counters = (-count if step is None else step,), ()
        record.fields = [field._replace(tags=()) for field in record.fields]
        record.sample, record.deliberate = (
            f"{self._kind}: {json.dumps(numbers)}"[:LONGEST_SAMPLE],
            True,
        )
        self._records.append(record)

    def read(self, ended: bool) -> Iterator[Record]:
        records, self._records = self._records, []
        yield from records
