"""From a checked space to a running study. Bad input is found here, before Ray starts."""

import logging
import math
import os
import time
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal

from ._engine.resources import Machine, plan_slots, this_machine
from ._environment import quiet_libraries
from ._errors import InputError
from ._kit.user_code import describe, find_trainable, in_file
from ._search.confirmation import count_finalists
from ._search.halving import plan_rungs
from ._space.document import to_yaml
from ._space.space import Space
from ._space.tree import searched
from ._study.disk import estimate_bytes
from ._study.folder import Manifest, StudyFolder, without_password
from ._study.identity import identify, short_hash
from ._terminal.logs import terminal_log
from ._terminal.text import duration, say, shown

if TYPE_CHECKING:
    from ._study.view import Study

log = logging.getLogger("raysearch")


def launch(
    space: Space,
    command: str,
    out: str | os.PathLike[str] | None,
    address: str | None = None,
    retry_failed: bool = False,
) -> "Study":
    began = time.monotonic()
    with quiet_libraries(), terminal_log():
        folder, manifest, machine = _prepare(space, command, out, address)
        with folder.locked():
            from ._engine.session import Session
            from ._terminal.summary import print_study

            study = Session(space, folder, manifest, began).run(machine, address, retry_failed)
        print_study(study)
    return study


def rehearse(space: Space, out: Path | None, address: str | None) -> None:
    """Check and print all that `launch` would, and write nothing."""
    with quiet_libraries(), terminal_log():
        _prepare(space, "tune", out, address)
        say(f"\n{space.to_yaml()}")
        if space.defaults is not None:
            defaults = space.example.model_dump(mode="json", exclude_none=True, fallback=str)
            say(to_yaml({"defaults": defaults}))
        if size := estimate_bytes(space):
            say(f"Disk: about {decimal(size)} of checkpoints, when the study is at its fullest.")
        say("The file and the data are in order. Nothing was started.")


def describe_study(
    space: Space, command: str, out: str | os.PathLike[str] | None
) -> tuple[StudyFolder, Manifest]:
    """The folder that `space` belongs in, and its manifest as of this run."""
    server = os.environ.get("MLFLOW_TRACKING_URI") or None
    manifest = Manifest(
        name=space.name,
        command=command,
        identity=identify(space),
        defaults=space.defaults,
        searched=[
            list(path) for path in dict.fromkeys(leaf.path for leaf, _ in searched(space.tree))
        ],
        folder=str(space.folder),
        tracking_server=server and without_password(server),
    )
    if command == "train":  # other parameters are another run, not more of this one
        settings = {"params": short_hash(space.defaults), "search.seed": space.settings.search.seed}
        manifest = replace(manifest, identity=manifest.identity | settings)
    name = f"{space.name}{'-train' * (command == 'train')}-{short_hash(manifest.identity)}"
    folder = StudyFolder(Path(out) if out else Path("studies", name))
    if found := folder.existing(manifest):
        manifest = replace(manifest, id=found.id, name=found.name)
    return folder, manifest


def _prepare(
    space: Space, command: str, out: str | os.PathLike[str] | None, address: str | None
) -> tuple[StudyFolder, Manifest, Machine]:
    folder, manifest = describe_study(space, command, out)
    log.info("Study: %s", shown(folder.path))
    for line in _check_data(space, space.metric if command == "tune" else None):
        log.info("%s", line)
    if command == "tune":
        _describe_search(space)
    machine = this_machine()
    if not address:
        log.info("Slots: %s", plan_slots(space.settings, [machine]))
    return folder, manifest, machine


def _check_data(space: Space, metric: str | None) -> list[str]:
    trainable = find_trainable(space.settings.trainable)
    try:
        with chdir(space.folder):
            return list(trainable.check(space.example, metric) or ())
    except InputError:
        raise
    except Exception as error:
        file = place[0] if (place := in_file(space.settings.trainable)) else Path()
        raise InputError(f"{trainable.__name__}.check raised {describe(error, file)}") from error


def _describe_search(space: Space) -> None:
    budget, search = space.settings.budget, space.settings.search
    limits = [f"{budget.trials} trials"] if budget.trials else []
    limits += [f"{budget.trainings:g} full trainings"] if budget.trainings else []
    limits += [duration(budget.time)] if budget.time else []
    *early, _ = plan_rungs(space.steps, space.report_every, search.early_stopping)
    stops = (
        f"the best third go on at steps {' and '.join(map(str, early))}"
        if early
        else "none is stopped early"
    )
    log.info("Budget: %s. A trial has %d steps; %s.", " or ".join(limits), space.steps, stops)
    baseline = space.defaults is not None
    if not baseline:
        log.info("There is no baseline: some searched parameters have no default.")
    if search.confirm and not count_finalists(
        search.confirm, baseline, budget.trainings or math.inf
    ):
        needed = 3 * search.confirm * (1 + baseline)
        log.warning(
            "Confirmation is skipped: it needs a budget of %d trainings.",
            needed,
        )
