"""Reads a config for Hydra's Optuna sweeper as a search space, and names what it cannot honour."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._base.nested import Keys, dig, dotted
from ..._hook.patches.hydra_main import RETURNED
from ..settings import SAMPLERS
from ..yaml.document import Document
from .hydra_sweeps import read_sweep_value, stepped

_AT = ("hydra", "sweeper")
_USUAL_TRIALS = 20
_UNUSED = ("storage", "study_name", "max_failure_rate")
_MAIN = re.compile(r"^\s*@?(?:hydra\.)?main\(([^)]*config_(?:path|name)[^)]*)\)", re.MULTILINE)
_LEVELS = 3
"""How far above the file its script's folder may lie, as for `configs/search/optuna.yaml`."""


def is_sweeper_config(document: Document) -> bool:
    """Ours has no such key."""
    return isinstance(dig(document.data, _AT), dict)


def read_sweeper_config(
    document: Document, file: Path, overrides: Sequence[str]
) -> tuple[Document, list[str]]:
    """Gives the search space, whose errors point at the config's lines, and the notices."""
    sweeper = _Sweeper(document, file.resolve())
    has_command = any(word.startswith("command=") for word in overrides)
    return sweeper.translate(has_command), sweeper.notices


class _Sweeper:
    """The block `hydra.sweeper` of one file."""

    def __init__(self, document: Document, file: Path) -> None:
        self._document, self._file = document, file
        self._block = {k: v for k, v in dig(document.data, _AT).items() if v is not None}
        self.notices: list[str] = []

    def translate(self, has_command: bool) -> Document:
        block = self._block
        if "custom_search_space" in block:
            raise self._document.error(
                (*_AT, "custom_search_space"), "is not run. List its parameters under params."
            )
        for key in (key for key in _UNUSED if block.get(key)):
            self._note((*_AT, key), "not used, since the study's folder holds all of its trials")
        source = "params" if "params" in block else "search_space"
        space = {
            **({"folder": str(Path.cwd())} if has_command else self._command()),
            "metric": self._objectives(),
            "budget": {"trials": block.get("n_trials", _USUAL_TRIALS)},
            "resources": {"max_concurrent": block.get("n_jobs")},
            "search": self._search(),
            "params": self._params(source),
        }
        if len(space["metric"]) == 1:
            space["metric"], space["mode"] = space["metric"].popitem()
        places, inside = self._document.places, (*_AT, source)
        moved = {("params", *keys[3:]): at for keys, at in places.items() if keys[:3] == inside}
        renamed = {"n_trials": "budget", "n_jobs": "resources", "sampler": "search"}
        moved |= {(new,): self._document.place((*_AT, old)) for old, new in renamed.items()}
        return Document(space, {(): places[()], **moved})

    def _command(self) -> dict[str, Any]:
        """The file names no program, so it is the script whose `hydra.main` would load the file."""
        found = dict(self._scripts())
        trainers = {script: words for script, words in found.items() if "train" in script.stem}
        if len(found := trainers or found) != 1:
            named = f"{' and '.join(sorted(s.name for s in found))} all" if found else "no script"
            raise self._document.error(
                (),
                f"this file names no program, and {named} may load it. Add the command that "
                "selects it, as in: 'command=python train.py hparams_search=optuna hydra.mode=RUN'",
            )
        script, words = found.popitem()
        # Hydra's users run a script from the project's top, which holds its configs too.
        top = Path(os.path.commonpath([script.parent, self._file.parent]))
        top = Path.cwd().resolve() if top.is_relative_to(Path.cwd().resolve()) else top
        is_multirun = dig(self._document.data, ("hydra", "mode"), None)
        words += ["hydra.mode=RUN"] if is_multirun else []
        return {
            "command": ["python", script.relative_to(top).as_posix(), *words],
            "folder": str(top),
        }

    def _scripts(self) -> Iterator[tuple[Path, list[str]]]:
        """Yields each script near the file that has it among its configs, and how to select it."""
        tops = self._file.parents[:_LEVELS]
        for script in {s for top in tops for s in (*top.glob("*.py"), *top.glob("*/*.py"))}:
            with suppress(OSError):
                for call in _MAIN.findall(script.read_text(errors="replace"))[:1]:
                    folder = Path(os.path.normpath(script.parent / _argument(call, "config_path")))
                    primary = _argument(call, "config_name").removesuffix(".yaml")
                    if (words := self._selection(folder, primary)) is not None:
                        yield script, words

    def _selection(self, folder: Path, primary: str) -> list[str] | None:
        file = self._file
        if file.parent == folder:
            return [] if file.stem == primary else [f"--config-name={file.stem}"]
        if not file.is_relative_to(folder):
            return None
        group = file.parent.relative_to(folder).as_posix()
        defaults = (folder / f"{primary}.yaml").read_text(errors="replace")
        is_listed = re.search(rf"(?m)^[^#\n]*[-{{] *(optional )?/?{re.escape(group)} *:", defaults)
        return [f"{'' if is_listed else '+'}{group}={file.stem}"]

    def _objectives(self) -> dict[str, Any]:
        given = self._block.get("direction", "minimize")
        if not isinstance(given, list) or len(given) == 1:
            return {RETURNED: given[0] if isinstance(given, list) else given}
        return {f"{RETURNED}_{index}": mode for index, mode in enumerate(given)}

    def _search(self) -> dict[str, Any]:
        """TPE, the sweeper's default, gives way to ours, as W&B's `bayes` does."""
        options = dict(given) if isinstance(given := self._block.get("sampler"), dict) else {}
        listed = self._document.data.get("defaults")
        chosen = [
            str(value)
            for entry in (listed if isinstance(listed, list) else ())
            for key, value in (entry.items() if isinstance(entry, dict) else ())
            if str(key).endswith("hydra/sweeper/sampler")
        ]
        name = str(options.pop("_target_", None) or [*chosen, "tpe"][0])
        name = name.rpartition(".")[2].lower().removesuffix("sampler")
        seed = options.pop("seed", None)
        options = {k: v for k, v in options.items() if v is not None and k != "_partial_"}
        if name not in ("tpe", "motpe") and name in SAMPLERS:
            return {"sampler": {"name": name, **options}, "seed": seed}
        if options:
            message = f"{', '.join(options)}: not used, since raysearch's sampler proposes"
            self._note((*_AT, "sampler"), f"{message}. For Optuna's, add search.sampler=tpe")
        return {"sampler": "raysearch" if name in ("tpe", "motpe") else name, "seed": seed}

    def _params(self, source: str) -> dict[str, Any]:
        block, at = self._block.get(source), (*_AT, source)
        if not isinstance(block, dict) or not block:
            raise self._document.error(
                (*_AT, "params"), "needs a block of parameters, as in lr: interval(0.001, 0.1)."
            )
        params = {}
        for name, given in block.items():
            try:
                if isinstance(given, dict):
                    params[name] = _of_search_space(given)
                else:
                    params[name] = read_sweep_value(given) if isinstance(given, str) else given
            except (ValueError, TypeError) as error:
                raise self._document.error((*at, name), f"{error}.") from None
        return params

    def _note(self, at: Keys, message: str) -> None:
        self.notices.append(f"{self._document.place(at).label}: {dotted(at)}: {message}.")


def _argument(call: str, name: str) -> str:
    found = re.search(rf"""{name}\s*=\s*["']([^"']*)["']""", call)
    return found[1] if found else ""


def _of_search_space(given: dict[str, Any]) -> dict[str, Any]:
    """Reads the form that the sweeper had before Hydra 1.2."""
    kind, bounds = given.get("type"), [given.get("low"), given.get("high")]
    if kind == "categorical":
        return {"choice": given.get("choices")}
    if kind not in ("int", "float") or any(type(end) not in (int, float) for end in bounds):
        raise ValueError("needs `type: float` or `int` with low and high, or `categorical`")
    if given.get("log"):
        return {"lograndint" if kind == "int" else "loguniform": bounds}
    step = given.get("step") or (1 if kind == "int" else None)
    return stepped(given["low"], given["high"], step) if step else {"uniform": bounds}
