"""Runs a script as a trial would be run, in a copy of its project, until it has answered."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._base.environment import NO_CALLS_HOME, environment
from .._base.reaper import reaped
from .._hook.asking.question import PARSER
from .._space.settings import Settings
from .._study.trial_files import TrialFiles
from .._worker.clock import Moment
from .._worker.events import Event
from .._worker.inputs import Inputs
from .._worker.messages import Device
from .._worker.metrics.records import Record, record_of
from .._worker.metrics.sources.printed import Printed
from .._worker.observation import Observation
from .._worker.output import OutputFile
from .._worker.program.launch import how_it_failed, launch
from .._worker.program.process import ProcessGroup
from .._worker.reading import Failure
from .._worker.workdir.project import take_copy
from .._worker.workdir.working_folder import WorkingFolder
from .answer import Answer

TIME_LIMIT_S = 120
"""Importing torch from a cluster's network disk can take a minute."""

_NO_RUN_ONLINE = {"WANDB_MODE": "disabled", "COMET_MODE": "disabled", "NEPTUNE_MODE": "debug"}
_MOST_RECORDS = 5000


@dataclass(frozen=True, kw_only=True)
class Question:
    """One run of a script, and what it is to find out."""

    words: Sequence[str]
    script: Path
    is_enough: Callable[[Answer], bool]
    """Ends the run from outside, as at the first report of a program that has no optimiser."""
    until: str = PARSER
    """What the hook waits for. It always ends the program at its first update."""
    added: Sequence[str] = ()
    """Those of the words that stand for parameters."""
    for_hydra: Sequence[str] = ()
    """What takes their place if the program turns out to use Hydra."""
    names: Sequence[str] = ()
    """All the parameters that a trial may pass as flags."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """What `wandb.config` holds in a sweep."""


@contextmanager
def working_folder(settings: Settings, home: Path) -> Iterator[WorkingFolder]:
    """Yield a working folder for one run, which shares nothing with the project."""
    scratch = Path(tempfile.mkdtemp(prefix="raysearch-ask-")).resolve()
    with reaped(scratch):
        unshared = settings.model_copy(update={"shares": None})
        (work := scratch / "work").mkdir()
        project = take_copy(unshared, home, work, scratch)
        with closing(project.gate):
            folder = WorkingFolder(project, TrialFiles(scratch / "trials" / "asked"))
            folder.lay_out()
            folder.note_training_began()  # or a cache, cut short, could land beside the user's data
            yield folder


def ask(question: Question, settings: Settings, folder: WorkingFolder) -> Answer:
    answer, seen = Answer(), Observation(folder, settings, Inputs(folder, settings, {}))
    for_hook = {
        "until": question.until,
        "script": question.script.name,
        "added": folder.relocate([*question.added]),
        "for_hydra": folder.relocate([*question.for_hydra]),
        "names": question.names,
    }
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if settings.resources.gpus == 0 else {}
    stream = seen.open_stream(
        files=str(folder.files),
        config=question.params,
        replace_wandb=bool(settings.wandb),
        question=for_hook,
    )
    with closing(stream), OutputFile(folder.scratch / "output.txt") as output:
        try:
            with environment(NO_CALLS_HOME | _NO_RUN_ONLINE | hidden):
                words = folder.relocate([*question.words])
                group = launch(words, settings.command or (), folder, Device(), output, stream)
        except Failure as error:
            return Answer(failure=f"could not be started: {error}")
        with closing(group):
            _follow(group, question, answer, folder, output)
    answer.calls = [(folder.original(file), line) for file, line in answer.calls]
    return answer


def _follow(
    group: ProcessGroup,
    question: Question,
    answer: Answer,
    folder: WorkingFolder,
    output: OutputFile,
) -> None:
    printed, deadline, error = Printed(), time.monotonic() + TIME_LIMIT_S, ""
    while (pieces := group.take()) is not None:
        for _, piece in pieces:
            if isinstance(piece, str):
                printed.feed(piece, Moment())
            elif isinstance(piece, dict):
                _take(piece, answer, folder)
                error = error or (piece["error"] if piece["kind"] == "raised" else "")
                if piece["kind"] == "asked_enough":
                    return
        _keep(answer, printed.read(ended=False))
        if question.is_enough(answer):
            return
        if time.monotonic() > deadline:
            answer.failure = f"had not begun to train after {TIME_LIMIT_S} s"
            return
    if status := group.status:
        output.last_line = error or output.last_line
        answer.failure = how_it_failed(status, output).replace(folder.tree, "")
    answer.has_ended = not status


def _take(event: Event, answer: Answer, folder: WorkingFolder) -> None:
    match event["kind"]:
        case "read":
            answer.read.append(folder.original(event["path"]))
        case "read_module":
            answer.modules.append(folder.original(event["path"]))
        case "logged" | "report":
            with suppress(KeyError):
                _keep(answer, iter([record_of(event.get("values") or event["metrics"], Moment())]))
        case "asked_parser" | "asked_parsed" | "asked_composed":
            answer.take(_unrelocated(event, folder.tree))
        case _:
            answer.take(event)


def _keep(answer: Answer, records: Iterator[Record]) -> None:
    answer.records += [record for record in records if record.fields]
    del answer.records[:-_MOST_RECORDS]


def _unrelocated(value: Any, tree: str) -> Any:
    """A default that is built from `__file__` names the copy, which is about to go."""
    if isinstance(value, dict):
        return {key: _unrelocated(item, tree) for key, item in value.items()}
    if isinstance(value, list):
        return [_unrelocated(item, tree) for item in value]
    return value.replace(tree, "") if isinstance(value, str) else value
