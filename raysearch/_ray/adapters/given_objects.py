"""Makes the scheduler or the sampler that a space names by its module or its file."""

import copy
from pkgutil import resolve_name
from typing import Any

from ..._base.errors import InputError
from ..._space.space import Space
from ..._trainable.user_code import find_function, in_file
from ..compat import metric_and_mode


def make_given(key: str, given: Any, options: dict[str, Any], space: Space) -> Any:
    """Return a new object, set to the study's metric.

    `given` is a class, or the name of a class or of an object, in a module or as `file.py:name`.
    """
    try:
        if isinstance(given, str):
            given = find_function(given) if in_file(given) else resolve_name(given)
        made = given(**options) if callable(given) else copy.deepcopy(given)
    except InputError:
        raise
    except Exception as error:
        name = getattr(given, "__name__", given)
        raise InputError(
            f"{key}: {name} cannot be made ({str(error).rstrip('.')}). Fix its name or its "
            "options, or install what it needs."
        ) from error
    for own, wanted in (("metric", space.metric), ("mode", space.mode)):
        if (found := metric_and_mode(made)[own]) not in (None, wanted):
            raise InputError(
                f"{key} has the {own} '{found}', and the study has '{wanted}'. Leave it unset."
            )
    return made
