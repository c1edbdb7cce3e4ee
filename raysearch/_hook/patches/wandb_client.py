"""Listens to the real wandb client. In a sweep, it also keeps that client offline."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

from .. import observer
from .calls import WandbRun, given
from .inert import Inert, agent

_OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    # It would print each run's summary, and that would be read as the program's own output.
    "WANDB_SILENT": "true",
    "WANDB_CONSOLE": "off",
    # Its monitor asks a cloud's metadata service what machine this is.
    "WANDB__DISABLE_STATS": "true",
    "WANDB__DISABLE_META": "true",
    "WANDB__DISABLE_MACHINE_INFO": "true",
    "WANDB__SAVE_REQUIREMENTS": "false",
}
_OF_ANOTHER_RUN = ("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")
_NEED_THE_SERVER = ("use_artifact", "use_model", "link_artifact", "link_model")


def prepare_sweep() -> None:
    """Set the variables that the client reads, before the program imports it."""
    scratch = _scratch()
    if os.environ.get("WANDB_DATA_DIR") == scratch:  # the program may have set some for its child
        return
    for name in _OF_ANOTHER_RUN:
        os.environ.pop(name, None)
    os.makedirs(scratch, exist_ok=True)
    # Its logs are no files of the program's, and its copies of artifacts would fill the disk.
    os.environ.update(_OFFLINE, WANDB_DIR=scratch, WANDB_DATA_DIR=scratch, WANDB_CACHE_DIR=scratch)


def listen(module: Any) -> None:
    """Leave wandb at work, and copy what is logged to it."""
    real_init, is_sweep = module.init, given()["replace_wandb"]

    @functools.wraps(real_init)
    def init(*args: Any, **options: Any) -> Any:
        if is_sweep:
            os.environ.update(_OFFLINE)
            options.update(mode="offline", dir=_scratch())
        run = real_init(*args, **options)
        if not getattr(run.log, "is_heard", False):
            _listen_to_run(run, module)
        return run

    module.init = init
    if is_sweep:
        _act_as_the_agent(module)


def _act_as_the_agent(module: Any) -> None:
    """Hand over the trial's parameters in a file, as W&B's agent does."""
    import yaml

    file = os.path.join(_scratch(), f"sweep-{os.getpid()}.yaml")
    with open(file, "w", encoding="utf-8") as opened:
        yaml.safe_dump({name: {"value": v} for name, v in given()["config"].items()}, opened)
    os.environ["WANDB_SWEEP_PARAM_PATH"] = file
    module.agent, module.Api = agent, Inert
    module.sweep, module.login = lambda *_, **__: "raysearch", lambda *_, **__: True
    module.Artifact.wait = lambda artifact, *_, **__: artifact
    run = module.sdk.wandb_run.Run
    run.dir = given()["files"]  # a model that is saved there is the trial's
    for name in _NEED_THE_SERVER:
        setattr(run, name, Inert)


def _scratch() -> str:
    assert observer.active
    return os.path.join(observer.active.folder, "wandb")


def _listen_to_run(run: Any, module: Any) -> None:
    heard = WandbRun(str(getattr(run, "id", "")), getattr(run, "group", None))

    def log(data: Mapping[str, Any], step: Any = None, *_: Any, **__: Any) -> None:
        if isinstance(data, Mapping):  # else the client has its own message
            heard.log(data, step)

    def define_metric(name: str, *_: Any, summary: str | None = None, **__: Any) -> None:
        heard.define_metric(name, summary)

    def set_summary(record: Any) -> None:
        heard.set_summary({".".join(item.key): item.value for item in record.update})

    listeners = {
        "log": log,
        "define_metric": define_metric,
        "finish": lambda *_, **__: heard.finish(),
    }
    for name, listener in listeners.items():
        if hasattr(run, name):
            setattr(run, name, _preceded(getattr(run, name), listener))
            if name != "finish" and getattr(module, "run", run) is run:
                setattr(module, name, getattr(run, name))
    summary = getattr(run, "summary", None)
    if hasattr(type(summary), "_set_update_callback"):
        callback = vars(summary)["_update_callback"]
        summary._set_update_callback(_preceded(callback, set_summary))  # type: ignore[union-attr]


def _preceded(method: Any, listener: Any) -> Any:
    @functools.wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        listener(*args, **options)
        return method(*args, **options)

    vars(call)["is_heard"] = True
    return call
