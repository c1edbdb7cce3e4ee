"""Describes a search space to editors, and a trainable's parameters to people."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from .._base.nested import MISSING, Keys, dig, dotted
from .._trainable.policies import POLICIES
from .._trainable.schedule import Schedule
from .._trainable.spec import OwnLoop
from .._trainable.trainable import Trainable
from .._trainable.user_code import find_spec, in_file, registered_names
from .loading import find_space, shipped_spaces
from .models import own_defaults, types_at
from .params.distributions import KINDS
from .settings import METRIC_SOURCES, SAMPLERS, SCHEDULERS, Settings
from .yaml.document import read_document
from .yaml.values import absolute

_HELP = {
    "uniform": "[low, high]: a real number.",
    "loguniform": "[low, high]: a real number, on a log scale.",
    "quniform": "[low, high, q]: low plus a multiple of q.",
    "randint": "[low, high]: a whole number; both bounds are included.",
    "lograndint": "[low, high]: a whole number, on a log scale.",
}


class _Lenient(GenerateJsonSchema):
    ignored_warning_kinds = {"non-serializable-default", "skipped-choice"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


def spec_of(name: str) -> type[Trainable]:
    """Finds a trainable by its own name, or by that of a search space which names it."""
    folder = Path.cwd()
    is_space = name in shipped_spaces() or name.endswith((".yml", ".yaml"))
    if is_space and name not in registered_names():
        path = find_space(name)
        name, folder = str(read_document(path).data.get("trainable", "")), path.resolve().parent
    return find_spec(absolute(name, folder) if in_file(name) else name)


def list_params(spec: type[Trainable]) -> Iterator[tuple[str, str, Any, str]]:
    """Yields each parameter's dotted name, type, default (or MISSING) and help."""
    defaults = own_defaults(spec.Params)

    def walk(model: type[BaseModel], path: Keys) -> Iterator[tuple[str, str, Any, str]]:
        for name, field in model.model_fields.items():
            at, text = (*path, name), " ".join((field.description or "").split())
            if blocks := [t for t in types_at(model, (name,)) if issubclass(t, BaseModel)]:
                yield dotted(at), "block", MISSING, text
                yield from walk(blocks[0], at)
            else:
                default = dig(defaults, at, MISSING if field.is_required() else None)
                yield dotted(at), _type_name(field.annotation), default, text

    return walk(spec.Params, ())


def json_schema(trainable: str | None) -> dict[str, Any]:
    """Builds the schema for one trainable, or for whichever registered one a file names."""
    schema = Settings.model_json_schema(schema_generator=_Lenient)
    definitions, keys = schema["$defs"], schema["properties"]
    _offer(keys["trainable"], registered_names())
    _offer(keys["mode"], ["min", "max"])
    _offer(definitions["Search"]["properties"]["sampler"], ["raysearch", "grid", *SAMPLERS])
    _offer(definitions["Search"]["properties"]["scheduler"], list(SCHEDULERS))
    _also(definitions["Search"]["properties"]["forkable"], {"type": "string"})
    _also(definitions["Budget"]["properties"]["time"], {"type": "string"})
    _also(definitions["Resources"]["properties"]["max_silence"], {"type": "string"})
    for key in ("command", "resume", "shares", "inputs"):
        _also(keys[key], {"type": ["array", "string"]})
    _also(keys["evaluate"], {"type": ["array", "string"]})
    _also(keys["impose_schedule"], {"type": "boolean"})
    _offer(keys["metric_from"], list(METRIC_SOURCES))
    definitions["Distribution"] = _distribution()
    definitions["Value"] = {
        "anyOf": [
            {"$ref": "#/$defs/Distribution"},
            {"type": "object", "additionalProperties": {"$ref": "#/$defs/Value"}},
            {"not": {"type": "object"}},
        ]
    }
    keys["params"] |= {"additionalProperties": {"$ref": "#/$defs/Value"}}
    if trainable:
        keys["params"] |= _params(spec_of(trainable), "params", definitions)
    else:
        schema["allOf"] = [
            {
                "if": {"properties": {"trainable": {"const": name}}, "required": ["trainable"]},
                "then": {"properties": {"params": _params(find_spec(name), name, definitions)}},
            }
            for name in registered_names()
        ]
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | schema | {"title": "raysearch search space"}


def _params(spec: type[Trainable], prefix: str, definitions: dict[str, Any]) -> dict[str, Any]:
    """Builds the schema of `params`, in which any key may be left out or be a distribution."""
    if issubclass(spec, OwnLoop):
        return {}
    schema = spec.Params.model_json_schema(
        ref_template=f"#/$defs/{prefix}.{{model}}", schema_generator=_Lenient
    )
    blocks = schema.pop("$defs", {})
    if schedule := blocks.get(Schedule.__name__):
        _offer(schedule["properties"]["policy"], list(POLICIES))
        schedule["properties"] |= {"stepsize": {}, "stepvalue": {}}
    for block in (schema, *blocks.values()):
        block.pop("required", None)
        for value in block.get("properties", {}).values():
            # The items of a list may be distributions too.
            lists = [{"type": "array"}] if "'array'" in repr(value) else []
            _also(value, {"$ref": "#/$defs/Distribution"}, *lists)
    definitions |= {f"{prefix}.{name}": block for name, block in blocks.items()}
    return schema


def _distribution() -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for kind, text in _HELP.items():
        count = 3 if kind == "quniform" else 2
        # An editor that reads YAML 1.1 takes 1e-4 for text.
        numbers = {"items": {"type": ["number", "string"]}, "minItems": count, "maxItems": count}
        keys[kind] = {"type": "array", **numbers, "description": text}
    keys["choice"] = {
        "type": ["array", "object"],
        "description": "A list of values, or branches that bring their own parameters.",
    }
    keys["default"] = {"description": "The value in trial 0, the baseline."}
    keys["or"] = {"description": "A value that is tried in place of a draw, such as 0."}
    one_kind = [{"required": [kind]} for kind in KINDS]
    return {"type": "object", "properties": keys, "additionalProperties": False, "oneOf": one_kind}


def _offer(schema: dict[str, Any], values: list[str]) -> None:
    """Suggests values, and still takes other spellings."""
    _also(schema, {"enum": values}, {"type": "string"})


def _also(schema: dict[str, Any], *others: dict[str, Any]) -> None:
    rules = {key: schema.pop(key) for key in [*schema] if key not in ("description", "default")}
    rules.pop("title", None)
    schema["anyOf"] = [rules, *others]


def _type_name(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return " | ".join(map(str, parts))
    if origin in (list, tuple):
        return "list"
    if hasattr(annotation, "__metadata__"):
        return _type_name(parts[0])
    if parts and origin is not dict:
        return " | ".join(dict.fromkeys(_type_name(p) for p in parts if p is not type(None)))
    return getattr(annotation, "__name__", str(annotation)).lower()
