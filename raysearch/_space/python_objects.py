"""Turns what Python code passes to `tune` into what a search-space file would hold."""

import atexit
import base64
import hashlib
import inspect
import math
import pickletools
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from .._base.errors import InputError
from .._base.nested import Keys, dotted, within
from .._hook.libraries import is_library
from .._trainable.optuna_code.objectives import defining_file
from .foreign.earlier_runs import source_of
from .program.imports import uses_ray_train

_SCRATCH = "raysearch-code-"
_SOURCES: dict[Path, Path] = {}
# A traceback quotes the line that failed, so the pickle, which may be private, has its own line.
_MODULE = '''"""An object that was given to raysearch in Python, with all that it refers to."""

{source}
import base64
import sys

import cloudpickle

sys.path += [folder for folder in {path!r} if folder not in sys.path]
_pickled = base64.b64decode({pickled!r})
{name} = cloudpickle.loads(_pickled)
'''


def plain_space(space: Mapping[str, Any]) -> dict[str, Any]:
    keys = dict(space)
    if callable(keys.get("trainable")):
        keys["trainable"] = _as_file(keys["trainable"])

    if isinstance(search := keys.get("search"), Mapping):  # a sampler or a scheduler
        objects = {key: search.get(key) for key in ("sampler", "scheduler")}
        objects = {k: v for k, v in objects.items() if not isinstance(v, str | Mapping | None)}
        keys["search"] = {**search, **{key: _as_file(v, key) for key, v in objects.items()}}
        if not isinstance(earlier := search.get("learn_from"), str | None):
            keys["search"]["learn_from"] = source_of(earlier)

    def plain(value: Any, at: Keys) -> Any:
        if isinstance(value, Mapping):
            return {key: plain(item, (*at, key)) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [plain(item, at) for item in value]
        if type(value).__module__ == "ray.tune.search.sample":
            return plain(_distribution(value, at), at)
        if type(value).__module__ == "numpy":
            return plain(value.tolist(), at)
        if hasattr(value, "model_dump"):
            return plain(value.model_dump(exclude_none=True), at)
        if not isinstance(value, str | int | float | Path | Enum | None):
            raise InputError(
                f"{dotted(at)} holds a {type(value).__name__}, and a parameter must be a number, "
                "text or a list. Pass a name for it, and look that up in your code."
            )
        return value

    if "params" in keys:
        keys["params"] = plain(keys["params"], ("params",))
    return keys


def _distribution(domain: Any, at: Keys) -> dict[str, Any]:
    """Translates a distribution of Ray's, whose whole numbers leave out their upper bound."""
    sample = sys.modules[type(domain).__module__]
    if isinstance(domain, sample.Categorical):
        return {"choice": domain.categories}
    sampler, q = domain.get_sampler(), None
    if isinstance(sampler, sample.Quantized):
        sampler, q = sampler.sampler, sampler.q
    if not isinstance(sampler, sample.Uniform | sample.LogUniform):
        raise InputError(
            f"{dotted(at)}: a search needs bounds, which randn and sample_from do not have. Use "
            "uniform, loguniform or choice, and work out what depends on them in your code."
        )
    log, low, high = isinstance(sampler, sample.LogUniform), domain.lower, domain.upper
    if isinstance(domain, sample.Integer) and q in (None, 1):
        return {"lograndint" if log else "randint": [low, high - 1]}
    if q is None:
        return {"loguniform" if log else "uniform": [low, high]}
    ends = math.ceil(low / q - 1e-9), math.floor(high / q + 1e-9)
    return {"quniform": [*(round(end * q, 12) for end in ends), q]}


def _as_file(code: Any, unnamed: str = "train") -> str:
    """Pickles an object into a Python file, since workers and later commands find code by file."""
    import cloudpickle

    given = getattr(code, "__name__", None) or getattr(getattr(code, "func", None), "__name__", "")
    name = re.sub(r"\W", "_", given) or unnamed
    try:
        pickled = cloudpickle.dumps(code)
    except Exception as error:
        raise InputError(
            f"{name} cannot be sent to a worker: {error}. Create that object inside it."
        ) from error
    source = ""
    with suppress(OSError, TypeError):
        source = "".join(f"# {line}\n" for line in inspect.getsource(code).splitlines())
    path = [str(Path(entry).resolve()) for entry in sys.path if not is_library(entry)]
    path = [entry for entry in path if not entry.startswith(str(_scratch()))]
    text = _MODULE.format(source=source, path=path, name=name, pickled=base64.b64encode(pickled))
    if _uses_ray_train(pickled):
        text += "import ray.train\n"
    file = _scratch() / hashlib.sha256(text.encode()).hexdigest()[:8] / f"given_{name}.py"
    file.parent.mkdir(exist_ok=True)
    file.touch(0o600)  # it holds the globals that the object uses, which may be keys
    file.write_text(text, "utf-8")
    if source_file := defining_file(code):
        _SOURCES[file] = Path(source_file)
    return f"{file}:{name}"


def written_in(file: Path) -> Path:
    """Returns the user's own file, for one that holds an object pickled by this process."""
    return _SOURCES.get(file, file)


def _uses_ray_train(pickled: bytes) -> bool:
    """Whether the object uses `ray.train`, which the file that holds its pickle then says too."""
    words = {word for _, word, _ in pickletools.genops(pickled) if isinstance(word, str)}
    if any(within(word, ["ray.train"]) for word in words):
        return True
    # A module of the user's is pickled by its name, and a function that is defined in it too.
    names = {word for word in words if not within(word, ["__main__", "raysearch"])}
    files = [getattr(sys.modules.get(name), "__file__", None) for name in names]
    return any(uses_ray_train(Path(file)) for file in files if file and not is_library(file))


def will_last(file: Path) -> bool:
    """Whether a file exists and is no pickled object, which is removed when its process ends."""
    return file.exists() and not file.parent.parent.name.startswith(_SCRATCH)


@cache
def _scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix=_SCRATCH)).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
