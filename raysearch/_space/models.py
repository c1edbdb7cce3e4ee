"""Questions put to a pydantic model: its fields, its defaults, and what is wrong with a value."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, to_jsonable_python

from .._base.errors import suggest
from .._base.nested import MISSING, Keys, dig
from .._trainable.params import FieldError, mentioned
from .._trainable.schedule import Schedule
from .params.distributions import KINDS
from .yaml.document import COMMA_NUMBER, decimal_comma_hint


@dataclass(frozen=True)
class Problem:
    path: Keys
    message: str
    across_fields: bool = False
    """Raised by a user's own validator of a whole block, so no one value is to blame."""


def types_at(model: type[BaseModel], path: Keys) -> list[type]:
    """Lists every class that the annotation of the field at `path` mentions."""
    found: list[type] = [model]
    for key in (key for key in path if not isinstance(key, int)):
        fields = [t.model_fields.get(key) for t in found if issubclass(t, BaseModel)]
        parts = [part for field in fields if field for part in mentioned(field.annotation)]
        found = [part for part in parts if isinstance(part, type)]
    return found


def own_defaults(model: type[BaseModel]) -> dict[str, Any]:
    """Gives the defaults of a model as nested plain values, as far as it has any."""
    defaults = {}
    for name, field in model.model_fields.items():
        if not field.is_required():
            value = field.get_default(call_default_factory=True, validated_data={})
            defaults[name] = to_jsonable_python(value, exclude_none=True, fallback=str)
        elif blocks := [t for t in types_at(model, (name,)) if issubclass(t, BaseModel)]:
            defaults[name] = own_defaults(blocks[0])
    return defaults


def problems(model: type[BaseModel], data: Any, steps: int | None = None) -> list[Problem]:
    """Lists what stops `data` from being a `model`, likeliest cause first."""
    try:
        instance = model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the news.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        return [_explain(model, data, detail) for detail in details]
    return list(_schedule_problems(instance, (), steps)) if steps else []


def _schedule_problems(block: BaseModel, path: Keys, steps: int) -> Iterator[Problem]:
    if isinstance(block, Schedule):
        try:
            block.lr(0, steps)
        except FieldError as error:
            yield Problem((*path, error.field), str(error))
    for name, value in block:
        if isinstance(value, BaseModel):
            yield from _schedule_problems(value, (*path, name), steps)


def _explain(model: type[BaseModel], data: Any, detail: ErrorDetails) -> Problem:
    kind, given, path = detail["type"], detail["input"], detail["loc"]
    if kind == "missing":
        return Problem(path, "this key is required. Add it.")
    if kind in ("extra_forbidden", "invalid_key"):
        blocks = [t for t in types_at(model, path[:-1]) if issubclass(t, BaseModel)]
        names = [name for block in blocks for name in block.model_fields]
        homes = [name for name in model.model_fields if types_at(model, (name, path[-1]))]
        if len(homes) == 1 and isinstance(path[-1], str):
            return Problem(path, f"no such key here. Did you mean '{homes[0]}.{path[-1]}'?")
        return Problem(path, f"no such key. {suggest(path[-1], names)}")
    while len(path) > 1 and not isinstance(dig(data, path[:-1], {}), dict | list):
        path = path[:-1]  # pydantic appends the name of a union's member
    if isinstance(cause := dig(detail, ["ctx", "error"]), FieldError):
        return Problem((*path, cause.field), str(cause))
    if cause is not MISSING:
        return Problem(
            path, re.sub(r"(?<![.?])$", ".", str(cause)), across_fields=isinstance(given, dict)
        )
    if isinstance(given, str) and COMMA_NUMBER.fullmatch(given):
        return Problem(path, decimal_comma_hint(given))
    if kind in ("model_type", "dict_type"):
        return Problem(path, f"should be a block of keys, but is {given!r}.")
    message = f"{detail['msg'].removeprefix('Input ').split(', unable')[0]}, but is {given!r}."
    if kind == "literal_error":
        message += f" {suggest(given, re.findall(r'''[']([^']*)[']''', detail['msg']))}"
    elif kind == "less_than":
        message = f"should be less than {detail['ctx']['lt']:,}, but is {given!r}."
    elif kind == "int_from_float":
        message = f"takes whole numbers, not {given:g}. To search it, use randint or lograndint."
    elif isinstance(given, dict) and given:
        message += f" If that is meant as a distribution: {suggest(next(iter(given)), KINDS)}"
    return Problem(path, message)
