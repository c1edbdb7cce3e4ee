"""Chooses the number that ranks trials: a validation score before a validation loss."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..._hook.patches.hydra_main import RETURNED
from ..._worker.clock import Moment
from ..._worker.metrics.records import Field
from ..._worker.metrics.sources.prose import parse_line
from ..._worker.metrics.words import ANNOUNCING, is_role, role_of, words_in
from .code import NUMBER, Code, Text, role_of_function
from .names import kind_of_metric
from .settings import Found
from .survey import Survey

_LONGEST_LABEL = 300


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A number that the script gives, or seems about to give."""

    name: str
    role: str | None = None
    """`train`, `val` or `test`, if that is known."""
    role_word: str = ""
    """The word beside it that says so."""
    is_shown: bool = True
    """False for a string that may never be printed or logged."""
    is_seen: bool = False
    """Whether the run has given it."""
    text: Text | None = None
    ordinal: str = ""

    @property
    def mode(self) -> str:
        return "max" if kind_of_metric(self.name) == "higher" else "min"

    @property
    def written(self) -> str:
        return f"{self.role_word} {self.name}{self.ordinal}".strip()

    @property
    def says_held_out(self) -> bool:
        """Whether its own words say so, and not only the function that it stands in."""
        return role_of([self.role_word.lower(), self.name.lower()]) in ("val", "test")

    @property
    def is_held_out(self) -> bool:
        return self.role in ("val", "test")


def choose_metric(survey: Survey, found: Found, code: Code) -> Metric | None:
    answer = survey.answer
    seen = [
        replace(metric, is_seen=True)
        for record in answer.records
        for field in record.fields
        if (metric := _metric_of(field))
    ]
    has_reported = bool(answer.has_ended or answer.has_trained) and not answer.calls
    labels = [] if has_reported and answer.has_ended else [*_named(found, code), *_labels(code)]
    if not (candidates := (seen if has_reported else []) + labels):
        return Metric(name=RETURNED, is_seen=True) if RETURNED in answer.returned else None
    best = max(candidates, key=lambda metric: _merit(metric, code))
    if RETURNED in answer.returned and not best.is_held_out:
        return Metric(name=RETURNED, is_seen=True)
    return _told_apart(best, candidates, code)


def _merit(metric: Metric, code: Code) -> tuple[bool, ...]:
    is_score = kind_of_metric(metric.name) != "loss"
    return (
        metric.role != "train",
        metric.is_shown or metric.is_held_out,
        not (metric.text and code.is_after_training(metric.text)),
        is_score,
        metric.is_held_out,
        metric.is_seen,
        metric.is_shown,
        role_of([metric.role_word.lower(), metric.name.lower()]) != "test",
        not re.search(r"(?<![\d.])5$", metric.name),  # top-1 before top-5
    )


def _told_apart(best: Metric, candidates: list[Metric], code: Code) -> Metric:
    """Where training gives a number of the same name, say which is meant. Training comes first."""
    twins = [m for m in candidates if m.name.lower() == best.name.lower() and m.role == "train"]
    if not (twins and best.is_held_out and best.text) or best.role_word:
        return best
    beside = (text for text in code.texts if text.function is best.text.function)
    words = [word for text in beside for word in words_in(text.text) if is_role(word)]
    if held_out := [word for word in words if role_of([word]) != "train"]:
        return replace(best, role_word=held_out[0])
    return replace(best, ordinal="[2]")


def _metric_of(field: Field) -> Metric | None:
    if not kind_of_metric(field.name) or ANNOUNCING.intersection(field.tags):
        return None
    own, words = role_of([field.name.lower()]), [tag for tag in field.tags if is_role(tag)]
    word = "" if own or not words else words[-1]
    return Metric(name=field.name, role=own or role_of([word]), role_word=word)


def _labels(code: Code) -> Iterator[Metric]:
    for text in code.texts:
        if len(text.text) > _LONGEST_LABEL or not any(map(kind_of_metric, text.text.split())):
            continue
        for field, is_shown in _fields_in(text):
            if metric := _metric_of(field):
                role = metric.role or role_of_function(text.function)
                role = role or ("train" if code.is_among_batches(text) else None)
                yield replace(metric, role=role, is_shown=is_shown, text=text)


def _fields_in(text: Text) -> Iterator[tuple[Field, bool]]:
    """Reads a label as its line would be read. A single word may be a logger's key."""
    label = text.text.strip()
    if re.fullmatch(r"[A-Za-z][\w/@.:+-]*\w", label) and not label.endswith(f":{NUMBER}"):
        yield Field(label, None), text.is_shown or "/" in label
        return
    is_open = label.endswith((":", "=")) or (text.is_shown and len(label.split()) <= 2)
    for line in (f"{label} {NUMBER}" if is_open else label).splitlines():
        fields = parse_line(line, Moment())[0].fields
        yield from ((field, True) for field in fields if field.value == float(NUMBER))


def _named(found: Found, code: Code) -> Iterator[Metric]:
    """Yields the metrics that a config names, and those that a library is told to compute."""
    for setting in found.settings:
        *blocks, key = setting.name.split(".")
        if isinstance(setting.value, str) and re.search("monitor|metric", key):
            if " " not in setting.value and (metric := _metric_of(Field(setting.value, None))):
                yield metric
        elif "metrics" in blocks[:-1] and kind_of_metric(blocks[-1]):
            yield Metric(name=blocks[-1], role=role_of(blocks))
        elif key == "eval_strategy":  # Hugging Face's Trainer
            yield Metric(name="eval_loss", role="val")
    if code.imports("COCOeval"):  # pycocotools prints a summary
        yield Metric(name="AP", role="val")
    if code.has_keyword("validation_data", "validation_split"):  # Keras
        names = [text.text for text in code.texts if text.text in ("accuracy", "acc")]
        yield Metric(name=f"val_{[*names, 'loss'][0]}", role="val")
