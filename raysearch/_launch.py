"""Takes a checked space to a running study. Bad input is found here, before Ray starts."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from ._asking import with_parsers
from ._base.console import say, shown
from ._base.environment import quiet_libraries
from ._base.errors import InputError, StudyError
from ._base.logs import study_log, terminal_log
from ._base.passwords import hide_password
from ._driver.slots.resources import Machine, plan_slots, this_machine
from ._metric_check import announce_experiment, check_metric
from ._ray.job import job_address, refuse_client, refuse_temporary
from ._search.schedulers.plan import plan_search
from ._space.code_kind import CodeKind
from ._space.forks import FORKING, why_not
from ._space.params.tree import searched
from ._space.program.command import example_command
from ._space.space import Space
from ._space.yaml.document import parse, to_yaml
from ._study import requests
from ._study.disk import estimate_bytes
from ._study.folder import Manifest, StudyFolder, is_study
from ._study.location import find_study
from ._study.origin import Origin
from ._study.problem.inputs import refuse_missing_inputs
from ._terminal.plan import print_plan
from ._trainable.user_code import describe, find_trainable, in_file

if TYPE_CHECKING:
    from ._study.results.study import StudyResults

log = logging.getLogger("raysearch")

_launched = threading.Lock()


def launch(
    space: Space,
    command: str,
    out: str | os.PathLike[str] | None,
    address: str | None = None,
    retry_failed: bool = False,
    keep_scores: bool = False,
    origin: Origin | None = None,
) -> "StudyResults":
    began, address = time.monotonic(), address or job_address()
    with alone_in_process(), quiet_libraries(), terminal_log():
        folder, manifest = describe_study(space, command, out)
        space = replace(space, scheduler=manifest.scheduler)
        if is_study(folder.path):
            if folder.is_running() and _pass_budget_on(space, folder):
                from ._study.results.study import read_study

                return read_study(folder.path)
            with folder.locked():  # so that a second run is refused before its data is checked
                pass
        space = with_parsers(space)
        machine = prepare(space, command, folder, address)
        for warning in check_metric(space, log.info) if command == "tune" else ():
            log.warning("%s", warning)
        with folder.locked():
            manifest = _as_found(folder, manifest)  # another run may have begun it meanwhile
            from ._session.session import Session
            from ._session.workers import on_ray
            from ._terminal.outcome import print_outcome

            session = Session(space, folder, manifest, began, on_ray(space, machine, address))
            study = run_session(folder, lambda: session.run(retry_failed, keep_scores, origin))
        print_outcome(study)
    return study


def _pass_budget_on(space: Space, folder: StudyFolder) -> bool:
    """Hand a running study the budget of a second `tune`, if nothing else in it differs."""
    if not folder.has_space:
        return False
    stored = folder.read_space().data
    wanted = _as_stored(space)
    if stored.pop("budget") == wanted.pop("budget") or stored != wanted:
        return False
    requests.post(folder, "budget", space.settings.budget.model_dump())
    say(f"The study in {shown(folder.path)} is running, and takes up the new budget in a moment.")
    return True


def _as_stored(space: Space) -> dict[str, Any]:
    return parse(space.to_yaml(), lambda line: "the search space", space.folder)[0]


def run_session(folder: StudyFolder, run: Callable[[], "StudyResults"]) -> "StudyResults":
    """Call `run`, and leave a report however it ends."""
    try:
        study = run()
    except StudyError:
        _leave_report(folder)
        raise
    except KeyboardInterrupt:
        _end_live_report(folder)
        raise
    _leave_report(folder)
    return study


@contextmanager
def alone_in_process() -> Iterator[None]:
    """Allow one study at a time: Ray, the environment and the output belong to the process."""
    if not _launched.acquire(blocking=False):
        raise InputError("This process is running a study. Start the second in another process.")
    try:
        yield
    finally:
        _launched.release()


def _leave_report(folder: StudyFolder) -> None:
    """Write the report. The study is whole without it, so a failure here ends nothing."""
    from ._report.page import write_report
    from ._study.views.mlflow_runs import log_report

    with study_log(folder.log):
        try:
            log_report(folder, write_report(folder.path, running=False))
        except Exception as error:
            log.debug("The report failed", exc_info=True)
            log.warning(
                "The HTML report was not written, or not sent to MLflow: %s", str(error)[:200]
            )


def _end_live_report(folder: StudyFolder) -> None:
    """Rewrite a report that says that the study is running. MLflow is not waited for."""
    from ._report.page import REPORT, write_report

    with suppress(Exception):
        if (folder.path / REPORT).exists():
            write_report(folder.path, running=False, check_ranges=False)


def dry_run(space: Space, out: Path | None, address: str | None) -> None:
    """Check and print all that `launch` would, and write nothing."""
    with quiet_libraries(), terminal_log():
        folder, manifest = describe_study(space, "tune", out)
        space = with_parsers(replace(space, scheduler=manifest.scheduler))
        prepare(space, "tune", folder, address or job_address())
        if space.settings.resources.slurm:
            from ._ray.slurm.queue import try_a_job

            say(f"SLURM would take each job, with {try_a_job(space.settings.resources)}")
        say(f"\n{space.to_yaml()}")
        if space.defaults is not None:
            defaults = space.example.model_dump(mode="json", exclude_none=True, fallback=str)
            say(to_yaml({"defaults": defaults}))
        if words := example_command(space):
            say(f"The first trial runs: {words}")
        if experiment := announce_experiment(space):
            say(f"{experiment} They come before the first trial.")
        if size := estimate_bytes(space):
            say(f"Disk: about {decimal(size)} of checkpoints, when the study is at its fullest.")
        verdict = "can run, but search nothing" if space.searches_nothing else "are in order"
        say(f"The file and the data {verdict}. Nothing was started.")


def describe_study(
    space: Space, command: str, out: str | os.PathLike[str] | None
) -> tuple[StudyFolder, Manifest]:
    """Return the folder that `space` belongs in, and its manifest as of this run."""
    server = os.environ.get("MLFLOW_TRACKING_URI") or None
    path, identity = find_study(space, command, out)
    folder = StudyFolder(path)
    manifest = Manifest(
        name=space.name,
        command=command,
        identity=identity,
        defaults=space.defaults,
        searched=[
            list(path) for path in dict.fromkeys(leaf.path for leaf, _ in searched(space.tree))
        ],
        folder=str(space.folder),
        path=str(folder.path),
        tracking_server=server and hide_password(server),
        other_objectives=dict(list(space.objectives.items())[1:]),
        constraints=[asdict(constraint) for constraint in space.constraints],
        scheduler=_scheduler(space, folder),
    )
    return folder, _as_found(folder, manifest)


def _scheduler(space: Space, folder: StudyFolder) -> str:
    """Under `auto`, a study keeps the scheduler that it began with, for as long as that can run."""
    if space.settings.search.scheduler_name == "auto" and is_study(folder.path):
        before = folder.manifest().scheduler
        return "branching" if before == "branching" and not why_not(space, before) else "halving"
    return space.scheduler


def _as_found(folder: StudyFolder, manifest: Manifest) -> Manifest:
    found = folder.existing(manifest)
    return replace(manifest, id=found.id, name=found.name) if found else manifest


def prepare(space: Space, command: str, folder: StudyFolder, address: str | None) -> Machine:
    refuse_temporary(folder.path)
    refuse_client(address)
    if space.settings.resources.slurm:
        from ._ray.slurm.queue import require_slurm

        require_slurm(address)
    refuse_missing_inputs(space.settings, space.folder)
    log.info("Study: %s", shown(folder.path))
    for notice in space.notices:
        log.warning("%s", notice)
    for line in _check_data(space, space.scored_by[0] if command == "tune" else None):
        log.info("%s", line)
    on_a_cluster = bool(address or space.settings.resources.slurm)
    machine = this_machine(space.settings, on_a_cluster)
    slots = None if on_a_cluster else plan_slots(space.settings, [machine])
    if command == "tune":
        plan = plan_search(space)
        print_plan(space, plan, _check_search(space, folder), slots.count if slots else None)
    if slots:
        log.info("Slots: %s", slots)
    return machine


def _check_data(space: Space, metric: str | None) -> list[str]:
    trainable = find_trainable(space.settings.trainable)
    try:
        with chdir(space.folder):
            if (workers := space.settings.resources.workers) > 1 and space.kind is CodeKind.CLASS:
                trainable.check_workers(space.example, workers)
            return list(trainable.check(space.example, metric) or ())
    except InputError:
        raise
    except Exception as error:
        file = place[0] if (place := in_file(space.settings.trainable)) else Path()
        raise InputError(f"{trainable.__name__}.check raised {describe(error, file)}") from error


def _check_search(space: Space, folder: StudyFolder) -> int:
    """Try the options of the sampler and the scheduler, and count an earlier study's trials."""
    from ._search.samplers.optuna_samplers import try_sampler
    from ._session.schedulers import make_scheduler
    from ._study.earlier.warm_start import read_earlier

    try_sampler(space.settings.search)
    if space.settings.search.has_sampler_object or space.scheduler not in ("halving", *FORKING):
        make_scheduler(space)
    return len(read_earlier(space, folder, notify=True))
