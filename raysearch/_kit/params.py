"""The base of every block of settings."""

from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, model_validator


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

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = cls._respell(given)
        for name, field in cls.model_fields.items():
            value = given.get(name)
            if isinstance(value, dict) and isinstance(field.default, Params):
                given[name] = field.default._changed_by(value)
            elif isinstance(value, str) and get_origin(field.annotation) is Literal:
                options = get_args(field.annotation)
                if value not in options:
                    given[name] = {str(o).lower(): o for o in options}.get(value.lower(), value)
        return given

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
