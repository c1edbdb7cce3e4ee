"""The program's own `mlflow` and `wandb` calls as sources of metrics.

The code in `hooks/` runs inside the program, and appends each call to a file in a scratch folder.
"""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .records import Record, record_of

_HOOKS = Path(__file__).with_name("hooks")


class Hooks:
    """Sets a program up so that its calls reach us."""

    def __init__(self, params: Mapping[str, Any], files: Path, replace_wandb: bool) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="raysearch-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        run = {"config": params, "files": str(files.absolute()), "replace_wandb": replace_wandb}
        (self.folder / "run.json").write_text(json.dumps(run, default=str))

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        # These would send the program's MLflow to a run or an experiment of another store.
        foreign = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")
        return {name: value for name, value in base.items() if name not in foreign} | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_HOOKS), base.get("PYTHONPATH")])),
            "RAYSEARCH_HOOKS": str(self.folder),
        }

    def close(self) -> None:
        self._scratch.cleanup()


class Calls:
    """Follows the calls of one kind: `mlflow`, `wandb` or `summary`, which is wandb's."""

    def __init__(self, hooks: Hooks, kind: str) -> None:
        self._path, self._kind = hooks.folder / f"{kind}.jsonl", kind
        self._offset = 0
        self._given = Counter[str]()
        self.active = False
        self.latest: list[tuple[float, dict[str, float]]] = []
        """The time and the numbers of each call, until the reader takes them."""

    def read(self, ended: bool) -> Iterator[Record]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            self.active = True
            file.seek(self._offset)
            while (line := file.readline()).endswith(b"\n"):
                self._offset += len(line)
                with suppress(ValueError):
                    yield self._record(*json.loads(line))

    def _record(self, at: float, step: float | None, values: dict[str, Any]) -> Record:
        record = record_of({k: v for k, v in values.items() if not isinstance(v, str)}, at)
        numbers = {field.name: field.value for field in record.fields if field.value is not None}
        self.latest.append((at, numbers))
        # Each call is a report. One with no step of its own is numbered among those of its name,
        # below zero, where no real step is.
        self._given.update(numbers.keys())
        count = max((self._given[name] for name in numbers), default=0)
        record.step, record.counters = (-count if step is None else step,), ()
        record.fields = [field._replace(tags=()) for field in record.fields]
        record.sample, record.deliberate = f"{self._kind}: {json.dumps(numbers)}"[:400], True
        return record
