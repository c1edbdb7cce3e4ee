"""Runs inside a trial's program, and passes its calls to logging libraries on to raysearch.

The program may run in any Python from 3.8 on, so the files of this folder use the standard library
alone, and import nothing of raysearch. Nothing is done until the program imports such a library.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

FOLDER = Path(os.environ["RAYSEARCH_HOOKS"])
WANDB_VERSION = "0.22.0"


@functools.lru_cache
def given() -> dict[str, Any]:
    """Returns what the trial was given: `config`, `files` and `replace_wandb`."""
    return json.loads((FOLDER / "run.json").read_text())


def send(kind: str, values: Mapping[Any, Any], step: Any = None, at: float | None = None) -> None:
    """Appends one call to the file that raysearch follows. Only the first rank is heard."""
    if os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) not in ("0", "-1"):
        return
    line = json.dumps([at or time.time(), step, dict(values)], default=number, skipkeys=True)
    with suppress(OSError), (FOLDER / f"{kind}.jsonl").open("ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def number(value: Any) -> float | None:
    """Returns a scalar of any library as a float."""
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except Exception:  # a picture, a table, or a tensor of many values
        return None


def set_trace() -> None:
    """Serves `breakpoint()` under `raysearch check`, which sends what is typed through a pipe."""
    import pdb

    pdb.Pdb(stdin=_typed(), stdout=sys.stdout).set_trace(sys._getframe(1))


@functools.lru_cache
def _typed() -> Any:
    return Path(os.environ["RAYSEARCH_TYPED"]).open()


def _flush_soon(module: ModuleType) -> None:
    """Has TensorBoard's writer flush every second, and not every two minutes."""
    original = module.EventFileWriter.__init__

    @functools.wraps(original)
    def start(self: Any, logdir: Any, max_queue_size: int = 10, *args: Any, **options: Any) -> None:
        options.pop("flush_secs", None)
        original(self, logdir, max_queue_size, 1, *args[1:], **options)

    module.EventFileWriter.__init__ = start


def _redirect_mlflow(module: ModuleType) -> None:
    import raysearch_mlflow

    raysearch_mlflow.redirect(module)


def _listen_to_wandb(module: ModuleType) -> None:
    """Leaves the real wandb at work, and copies what is logged to it."""
    real_init = module.init

    @functools.wraps(real_init)
    def init(*args: Any, **options: Any) -> Any:
        run = real_init(*args, **options)
        send("wandb", {})
        if not getattr(run.log, "copied", False):
            real_log = run.log

            def log(data: Mapping[str, Any], step: Any = None, *rest: Any, **more: Any) -> Any:
                send("wandb", data, step)
                return real_log(data, step, *rest, **more)

            vars(log)["copied"] = True
            run.log = vars(module)["log"] = log
        return run

    vars(module)["init"] = init


_PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "tensorboardX.event_file_writer": _flush_soon,
    "tensorboard.summary.writer.event_file_writer": _flush_soon,
    "mlflow.tracking._tracking_service.registry": _redirect_mlflow,
    "mlflow.tracking._model_registry.registry": _redirect_mlflow,
    "wandb": _listen_to_wandb,
}


class _Finder:
    """Patches the modules above once they are loaded, and supplies the stand-in for wandb."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _PATCHES or not FOLDER.is_dir():
            return None
        others = (f for f in sys.meta_path if hasattr(f, "find_spec") and f is not self)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if name == "wandb":
            installed = spec is not None and spec.origin is not None
            if given()["replace_wandb"] or (not installed and _imported_by_user()):
                stand_in = Path(__file__).with_name("raysearch_wandb.py")
                return importlib.util.spec_from_file_location(name, stand_in)
        if spec and spec.origin and spec.loader and type(spec.loader).__name__.endswith("Loader"):
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _PATCHES[name](module)

            vars(spec.loader)["exec_module"] = execute_and_patch
        return spec

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Libraries such as Lightning ask for wandb's version before they import it."""
        if getattr(context, "name", None) != "wandb" or not FOLDER.is_dir():
            return
        if given()["replace_wandb"] or getattr(sys.modules.get("wandb"), "IS_STAND_IN", False):
            from importlib.metadata import PathDistribution

            folder = FOLDER / f"wandb-{WANDB_VERSION}.dist-info"
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                (folder / "METADATA").write_text(f"Name: wandb\nVersion: {WANDB_VERSION}\n")
            yield PathDistribution(folder)

    def invalidate_caches(self) -> None:
        """Has nothing to forget. The import system calls it on every finder."""


def _imported_by_user() -> bool:
    """Whether the program's own code wants wandb, and not a library that can do without it."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else ""
    return not any(part in file for part in ("site-packages", "dist-packages", "importlib"))


def install() -> None:
    """Puts the finder ahead of Python's own."""
    finder: Any = _Finder()
    sys.meta_path.insert(0, finder)
