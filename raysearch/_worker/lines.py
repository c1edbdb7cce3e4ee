"""Reads metrics from a program's output, a line at a time."""

import json
import re
from contextlib import suppress

from .._space.code_checks import unnamed_groups
from .reading import Reading, Unreadable, numbers_in

MARK = "\x1eraysearch "
"""Leads what the stand-in for wandb writes."""

# A number that goes on after a comma could be 1,234 or 0,3, so it is not read.
_VALUE = (
    r"""['"]? *[:=] *['"]?(?:(?:tensor|array|np\.float\d+)\()?"""
    r"([-+]?(?>(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?(?!,\d)|nan\b|inf\b))(?![\d.]*,\d)"
)
_START = r"(?<![\w/.@-])"
_PAIR = re.compile(rf"{_START}([a-z_][\w/.@-]{{0,80}}+){_VALUE}", re.I)
_SUMMARIES = ("best", "final", "test")
_KIND = "|".join(("train", "training", "val", "valid", "validation", "eval", *_SUMMARIES))
_COLOUR = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")


class Lines:
    def __init__(self, metric: str, pattern: str | None) -> None:
        self._metric, self._pattern = metric, re.compile(pattern) if pattern else None
        self._named = re.compile(rf"{_START}(?:({_KIND}) +)?{re.escape(metric)}{_VALUE}", re.I)
        self._kind: str | None = None
        self._structured = False
        self._printed: list[Reading] = []
        self._summary: list[Reading] = []
        self.others: dict[str, None] = {}
        """Names that were printed with a number, in lines that lack the metric."""

    @property
    def fallback(self) -> list[Reading]:
        """For a program that used wandb, but never logged the metric there."""
        return self._summary[-1:] or self._printed

    def read(self, line: str) -> tuple[str, Reading | None]:
        """The line as it is to be kept, and its numbers."""
        line, marked, message = line.partition(MARK)
        # A progress bar rewrites its line, and only its last state is seen.
        line = _COLOUR.sub("", line.rstrip("\r\n").rpartition("\r")[2])
        kept = f"{line}\n" if line or not marked else ""
        if self._pattern:
            return kept, self._match(self._pattern, line)
        if marked:
            return kept, self._from_wandb(message)
        with suppress(ValueError, RecursionError):
            if line.lstrip().startswith("{") and isinstance(values := json.loads(line), dict):
                reading = Reading(numbers_in(values))
                if self._metric not in reading.metrics:
                    return kept, reading
                return kept, self._unless_logged(reading)
        return kept, self._from_text(line)

    def _unless_logged(self, reading: Reading) -> Reading | None:
        """A program that logs to wandb often prints the same numbers, which must count once."""
        if not self._structured:
            return reading
        self._printed.append(reading)
        return None

    def _from_wandb(self, message: str) -> Reading | None:
        self._structured = True
        try:
            kind, values = json.loads(message)
        except ValueError:  # another process wrote into the middle of it
            return None
        reading = Reading(numbers_in(values))
        if kind == "summary":
            self._summary += [reading] * (self._metric in reading.metrics)
            return None
        return reading

    def _from_text(self, line: str) -> Reading | None:
        pairs = {name: float(value) for name, value in _PAIR.findall(line)}
        found = self._named.findall(line)
        kinds = [kind.lower() for kind, _ in found]
        if kinds and self._kind is None:
            self._kind = "" if "" in kinds else kinds[0]
        for kind in kinds if self._kind and not self._structured else ():
            if kind != self._kind and kind not in _SUMMARIES:
                one, other = (f"{k} {self._metric}".strip() for k in (self._kind, kind))
                raise Unreadable(
                    f"the program prints both '{one}' and '{other}'. Name one in full as the "
                    "metric, or give a `pattern:`."
                )
        if self._kind not in kinds:
            self.others |= dict.fromkeys(pairs)
            return None
        value = float(found[kinds.index(self._kind)][1])
        last_word = self._metric.rpartition(" ")[2].lower()
        pairs = {name: number for name, number in pairs.items() if name.lower() != last_word}
        return self._unless_logged(Reading(pairs | {self._metric: value}))

    def _match(self, pattern: re.Pattern[str], line: str) -> Reading | None:
        if not (found := pattern.search(line)):
            return None
        groups = found.groupdict()
        if self._metric not in groups:
            groups[self._metric] = found[unnamed_groups(pattern)[0]]
        try:
            return Reading({name: float(text) for name, text in groups.items() if text is not None})
        except ValueError as error:
            raise Unreadable(
                f"a group of the pattern is not a number ({error}). Mend it."
            ) from None
