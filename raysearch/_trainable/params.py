"""The base of every block of settings."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, model_validator

from .._base.links import link

_SWITCHES = {"on": True, "yes": True, "off": False, "no": False}


class FieldError(ValueError):
    """Raised by a check across fields, so that the message can point at the line of one."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class Params(BaseModel):
    """A trainable's parameters: a frozen pydantic model in which an unknown key is an error.

    A field may be another `Params`. Keys left out of such a block come from the field's default.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        ser_json_inf_nan="constants",
    )

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Unpickle, with the default for each field that was added after the pickle was stored."""
        super().__setstate__(state)
        for name, field in type(self).model_fields.items():
            if name not in self.__dict__:
                self.__dict__[name] = field.get_default(call_default_factory=True)

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = cls._respell(link(given))
        for name, field in cls.model_fields.items():
            value = given.get(name)
            if isinstance(value, dict) and isinstance(field.default, Params):
                given[name] = field.default._changed_by(value)
            elif name in given:
                given[name] = cls._proper(name, value)
        return given

    @classmethod
    def _proper(cls, name: str, value: Any) -> Any:
        """A field's value, with an option such as `Poly` or `off` in its one proper form."""
        if type(value) is list:
            return [cls._proper(name, item) for item in value]
        if not isinstance(value, str):
            return value
        parts = list(mentioned(cls.model_fields[name].annotation))
        options = [part for part in parts if isinstance(part, str)]
        if value in options or str in parts:
            return value
        known = _SWITCHES if bool in parts else {}
        return (known | {option.lower(): option for option in options}).get(value.lower(), value)

    @classmethod
    def _respell(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A copy of `given` with accepted aliases replaced by their proper spelling."""
        return dict(given)

    def _changed_by(self, given: dict[str, Any]) -> dict[str, Any]:
        """The fields of this block after `given` is laid over it."""
        fields = {name: getattr(self, name) for name in self.model_fields_set}
        for name, value in given.items():
            inner = fields.get(name)
            nested = isinstance(inner, Params) and isinstance(value, dict)
            fields[name] = inner._changed_by(value) if nested and inner else value
        return fields


def mentioned(annotation: Any) -> Iterator[Any]:
    """An annotation, and every type and literal inside it."""
    yield annotation
    if hasattr(annotation, "__metadata__"):
        yield from mentioned(annotation.__origin__)
    else:
        for argument in get_args(annotation):
            yield from mentioned(argument)
