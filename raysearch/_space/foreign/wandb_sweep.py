"""Reads a W&B sweep file as a search space, and names what it cannot honour."""

import difflib
import math
import os
import re
from pathlib import Path
from typing import Any

from ..._base.errors import InputError, suggest
from ..._base.nested import Keys, dotted
from ..yaml.document import Document, decimal_comma_hint, scalar
from ..yaml.macros import macros_in

_KEYS = ("program", "command", "method", "metric", "parameters", "run_cap", "early_terminate")
_LABELS = ("name", "description")
_HOSTED = ("entity", "project", "controller", "job", "scheduler", "launch", "launch_scheduler")
_SAMPLERS = {"bayes": "raysearch", "random": "random", "grid": "grid", "custom": "raysearch"}
_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_BOUNDED = (
    *("uniform", "int_uniform", "q_uniform"),
    *("log_uniform_values", "q_log_uniform_values", "inv_log_uniform_values"),
    *("log_uniform", "q_log_uniform", "inv_log_uniform"),
)
_UNBOUNDED = ("normal", "q_normal", "log_normal", "q_log_normal", "beta", "q_beta")
_LISTED = ("constant", "categorical", "categorical_w_probabilities")
_PARAMETER_KEYS = (
    *("distribution", "value", "values", "probabilities", "parameters"),
    *("min", "max", "q", "mu", "sigma", "a", "b"),
)
_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
_ETA, _SIGMAS = 3, 2


def is_sweep(document: Document) -> bool:
    keys = document.data.keys()
    return bool(keys & {"parameters", "program", "method"}) and not keys & {"params", "trainable"}


def read_sweep(document: Document) -> tuple[Document, list[str]]:
    """Gives the search space, whose errors point at the sweep's lines, and the notices."""
    sweep = _Sweep(document)
    return sweep.translate(), sweep.notices


def read_parameter(document: Document, at: Keys, given: Any) -> tuple[Any, list[str]]:
    """Translates one parameter that is written in a sweep's way, and gives the notices."""
    sweep = _Sweep(document)
    return sweep.parameter(at, given), sweep.notices


class _Sweep:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._data = {key: value for key, value in document.data.items() if value is not None}
        self.notices: list[str] = []

    def translate(self) -> Document:
        for key in self._data:
            if key in (known := (*_KEYS, *_LABELS, *_HOSTED)):
                continue
            if difflib.get_close_matches(str(key).lower(), _KEYS, cutoff=0.8):
                raise self._error((key,), f"a sweep has no such key. {suggest(key, known)}")
            advice = ". To limit the trials, write run_cap" if key == "count" else ""
            self._note((key,), f"not used, since a sweep has no such key{advice}")
        if hosted := [key for key in self._data if key in _HOSTED]:
            self._note((hosted[0],), "not used, since nothing goes to W&B", " and ".join(hosted))
        space = {
            "command": self._command(),
            "wandb": True,
            "search": {"sampler": self._sampler()},
            "budget": {"trials": self._data.get("run_cap")},
            "params": self._parameters(("parameters",), self._data.get("parameters")),
        }
        # An agent runs where it is started, so a sweep in configs/ often names a program above it.
        program, folder = self._program(), self._document.place(()).folder
        if not os.path.exists(folder / program) and os.path.exists(program):  # noqa: PTH110
            space["folder"] = str(Path.cwd())
        self._metric(space)
        self._early_terminate(space)
        places = self._document.places
        moved = {
            ("params", *(key for key in keys if key != "parameters")): place
            for keys, place in places.items()
            if keys[:1] == ("parameters",)
        }
        renamed = {"run_cap": "budget", "method": "search", "program": "command"}
        moved |= {(new,): places[old,] for old, new in renamed.items() if (old,) in places}
        return Document(space, moved | places)

    def _program(self) -> str:
        """Gives the program's path, which may have been written on Windows."""
        return str(self._data.get("program", "")).replace("\\", "/")

    def _command(self) -> Any:
        command, program = self._data.get("command", _COMMAND), self._program()
        if not isinstance(command, list):
            raise self._error(("command",), "should be a list of words.")
        if not program and any("${program}" in str(word) for word in command):
            raise self._error((), "this sweep names nothing to run. Add `program: train.py`.")
        words = [w.replace("${program}", program) if isinstance(w, str) else w for w in command]
        # W&B's agent adds no flags to a command that asks for none.
        places_them = any(name.startswith(("args", "params.")) for name in macros_in(words))
        return words if places_them else [*words, "${no_args}"]

    def _sampler(self) -> str:
        method = self._one_of(("method",), self._data.get("method", "bayes"), tuple(_SAMPLERS))
        if method == "custom":
            self._note(("method",), "a custom controller is not run; raysearch's sampler proposes")
        return _SAMPLERS[method]

    def _metric(self, space: dict[str, Any]) -> None:
        at, given = ("metric",), self._data.get("metric", {})
        given = {"name": given} if isinstance(given, str) else given
        block = self._block(at, given, ("name", "goal", "target", "impute", "impute_while_running"))
        if "name" not in block:
            self._note(at, "none is named, so trials are ranked by loss. To change it: metric=NAME")
        goals = ("minimize", "maximize")
        space["metric"] = block.get("name", "loss")
        space["mode"] = self._one_of((*at, "goal"), block.get("goal", goals[0]), goals)
        space["budget"]["target"] = block.get("target")
        if block.get("impute", "worst") != "worst" or block.get("impute_while_running"):
            self._note((*at, "impute"), "a failed trial always counts as the worst")

    def _early_terminate(self, space: dict[str, Any]) -> None:
        at = ("early_terminate",)
        if at[0] not in self._data:
            return
        keys = ("type", "min_iter", "max_iter", "s", "eta", "strict")
        block = self._block(at, self._data[at[0]], keys)
        self._one_of((*at, "type"), block.get("type", "hyperband"), ("hyperband",))
        eta = self._number(at, block, "eta", _ETA, above=1)
        if "max_iter" in block and "min_iter" not in block:
            most, brackets = (self._number(at, block, key, above=0) for key in ("max_iter", "s"))
            first = math.exp(math.log(most) - brackets * math.log(eta)) + 1e-9
        else:
            first = self._number(at, block, "min_iter", above=0)
        space["report_every"] = max(1, int(first))
        space["search"]["early_stopping"] = True
        if eta != _ETA:
            self._note((*at, "eta"), f"is taken as {_ETA}: a third is promoted from each bracket")
        if block.get("strict"):
            self._note((*at, "strict"), "not used: a trial is judged once at each bracket")

    def _parameters(self, at: Keys, block: Any) -> dict[str, Any]:
        if not isinstance(block, dict) or not block:
            raise self._error(at, "needs a block of parameters, as in lr: {min: 0.01, max: 0.1}.")
        return {name: self.parameter((*at, name), given) for name, given in block.items()}

    def parameter(self, at: Keys, given: Any) -> Any:
        if not isinstance(given, dict):
            raise self._error(at, f"should be a block, as in {{value: {given}}}.")
        self._block(at, given, _PARAMETER_KEYS)
        if "parameters" in given:
            return self._parameters((*at, "parameters"), given["parameters"])
        kind = given.get("distribution")
        if kind is not None:
            kind = self._one_of((*at, "distribution"), kind, (*_LISTED, *_BOUNDED, *_UNBOUNDED))
        if "value" in given and kind in (None, "constant"):
            return self._value((*at, "value"), given["value"])
        if "values" in given and kind in (None, *_LISTED):
            return self._choice(at, given)
        if kind in _LISTED or not (kind or given.keys() & {"min", "max"}):
            raise self._error(at, "needs `value`, `values`, or `min` and `max`.")
        if kind is None:
            whole = all(type(self._number(at, given, key)) is int for key in ("min", "max"))
            kind = "int_uniform" if whole else "uniform"
        try:
            return self._range(at, given, kind)
        except OverflowError:
            advice = (
                f"For plain bounds, write {kind}_values." if kind in _BOUNDED else "Lower them."
            )
            raise self._error(
                at, f"{kind} takes natural logs, and these are huge. {advice}"
            ) from None

    def _value(self, at: Keys, given: Any) -> Any:
        """Reads a value as W&B does, to which an unquoted `no` or `on` is a boolean."""
        if isinstance(given, list):
            return [self._value((*at, index), item) for index, item in enumerate(given)]
        return _BOOLEANS.get(self._document.place(at).spelling.lower(), given)

    def _choice(self, at: Keys, given: dict[str, Any]) -> dict[str, Any]:
        values, chances = given["values"], given.get("probabilities")
        if not isinstance(values, list) or not values:
            raise self._error((*at, "values"), "needs a list of values, as in [a, b].")
        values = self._value((*at, "values"), values)
        if chances is None:
            return {"choice": values}
        if not isinstance(chances, list) or len(chances) != len(values):
            raise self._error(
                (*at, "probabilities"), f"needs one for each of {len(values)} values."
            )
        if any(chance != chances[0] for chance in chances):
            self._note((*at, "probabilities"), "not used: every value above 0 is as likely")
        return {"choice": [value for value, p in zip(values, chances, strict=True) if p]}

    def _range(self, at: Keys, given: dict[str, Any], kind: str) -> dict[str, Any]:
        low, high = self._bounds(at, given, kind)
        log = "log_" in kind
        if log and low <= 0:
            raise self._error(at, f"a log range must begin above 0, not at {low:g}. Raise min.")
        if kind == "int_uniform":
            return {"randint": [low, high]}
        q = self._number(at, given, "q", 1, above=0) if kind.startswith("q_") else None
        if q:
            q = int(q) if q % 1 == 0 else q
            counts = (round(end / q) for end in (low, high))
            low, high = (round((max(n, 1) if log else n) * q, 12) for n in counts)
        if kind in _UNBOUNDED:
            self._note(at, f"{kind} is searched as a flat range from {low:.4g} to {high:.4g}")
        if not q:
            return {"loguniform" if log else "uniform": [float(low), float(high)]}
        if log and q == 1:
            return {"lograndint": [low, high]}
        if log and kind in _BOUNDED:
            self._note(at, f"the multiples of {q:g} are searched evenly, not on a log scale")
        return {"quniform": [low, high, q]}

    def _bounds(self, at: Keys, given: dict[str, Any], kind: str) -> tuple[float, float]:
        if kind in _UNBOUNDED:
            usual = dict(zip(("min", "max"), self._likely(at, given, kind), strict=True))
            given = usual | {key: value for key, value in given.items() if value is not None}
        low, high = (self._number(at, given, key) for key in ("min", "max"))
        if low > high:
            raise self._error(at, f"min is above max. Write min: {high:g}, max: {low:g}.")
        if "log_" not in kind or kind.endswith("_values") or kind in _UNBOUNDED:
            return low, high
        if low > 0 and high <= 1:
            self._note(at, f"{kind} takes natural logs. For plain bounds, write {kind}_values")
        low, high = (-high, -low) if kind.startswith("inv_") else (low, high)
        return math.exp(low), math.exp(high)

    def _likely(self, at: Keys, given: dict[str, Any], kind: str) -> tuple[float, float]:
        """Gives the range in which a distribution that has no bounds of its own mostly falls."""
        if kind.endswith("beta"):
            return 0.0, 1.0
        mu, sigma = self._number(at, given, "mu", 0), self._number(at, given, "sigma", 1, 0)
        low, high = mu - _SIGMAS * sigma, mu + _SIGMAS * sigma
        return (math.exp(low), math.exp(high)) if "log_" in kind else (low, high)

    def _block(self, at: Keys, given: Any, keys: tuple[str, ...]) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise self._error(at, f"should be a block of keys, but is {given!r}.")
        for key in given:
            if key not in keys:
                raise self._error((*at, key), f"a sweep has no such key. {suggest(key, keys)}")
        return {key: value for key, value in given.items() if value is not None}

    def _one_of(self, at: Keys, given: Any, names: tuple[str, ...]) -> str:
        name = re.sub("^(min|max)(imi[sz]e|imum)?$", r"\1imize", str(given).lower())
        if name not in names:
            raise self._error(at, f"there is no '{given}'. {suggest(given, names)}")
        return name

    def _number(
        self, at: Keys, block: dict[str, Any], key: str, default: Any = None, above: float = -1e300
    ) -> float:
        given = block.get(key, default)
        value = scalar(given) if isinstance(given, str) else given  # W&B takes "1e-4" in quotes
        if value is None:
            raise self._error(at, f"`{key}` is missing. Add it.")
        if isinstance(value, str) and isinstance(scalar(value.replace(",", ".")), float):
            raise self._error((*at, key), decimal_comma_hint(value))
        if type(value) not in (int, float) or not above < value < 1e300:
            rule = f" above {above:g}" if above > -1e300 else ""
            raise self._error((*at, key), f"should be a number{rule}, but is {given!r}.")
        return value

    def _error(self, at: Keys, message: str) -> InputError:
        return self._document.error(at, message)

    def _note(self, at: Keys, message: str, subject: str | None = None) -> None:
        label = self._document.place(at).label
        self.notices.append(f"{label}: {subject or dotted(at)}: {message}.")
