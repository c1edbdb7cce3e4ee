"""Has the experiment made, once for each problem, and words its outcome for the user."""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cloudpickle

from .. import __version__
from .._base.environment import cache_folder
from .._base.errors import InputError
from .._base.files import write_whole
from .._base.nested import dotted
from .._driver.jobs import job_for
from .._space.code_kind import CodeKind
from .._space.loss_weights import is_score, suspects
from .._space.settings import ImposeSchedule
from .._space.space import Space
from .._space.yaml.macros import macros_in
from .._study.fingerprints.hashes import digest
from .._study.problem.description import describe_code
from .._worker.metrics.words import role_of
from .experiment import Outcome, Weight
from .runs import Answer, Order, main

_PATIENCE_S = 1800
_ASSUMED_UPDATES = 1000
_NOT_OF_THE_MODEL = re.compile(r"(?<![a-z])(lr|rate|time|sec\w*|eta|epoch|step|iter|mem)(?![a-z])")
_MOST_OFFERED = 5


def announce_experiment(space: Space) -> str | None:
    """Return a line that says what would be tested, or None if nothing is suspected."""
    metrics, weights = suspects(space)
    names = dict.fromkeys(dotted(weight.path) for weight in weights)
    if not names:
        return None
    return f"Short runs with no updates test whether {_either(metrics)} holds {_either(names)}."


def check_metric(space: Space, tell: Callable[[str], None]) -> list[str]:
    """Raise `InputError` if a metric holds a searched weight. Return a warning for each doubt."""
    metrics, weights = suspects(space)
    if not weights:
        return []
    kept = cache_folder() / "metric_checks" / f"{_key(space, metrics)}.json"
    try:
        undecided = json.loads(kept.read_bytes())
    except (OSError, ValueError):
        tell(announce_experiment(space) or "")
        answer = _ask(space, metrics, weights)
        if answer.outcome.held:  # never kept, since its cure may lie in a file that we do not know
            raise InputError(_refusal(space, answer.outcome)) from None
        undecided = answer.outcome.undecided
        if answer.is_lasting:
            with suppress(OSError):
                write_whole(kept, json.dumps(undecided).encode())
    doubts = {name: why for name, why in undecided.items() if _reaches_the_scorer(space, name)}
    return [
        f"It could not be tested whether {_either(metrics)} holds "
        f"{_either(name for name in doubts if doubts[name] == why)}: {why.rstrip('.')}. If it "
        "does, the least weight wins whatever the model is, so rank by a metric without it. If it "
        "does not, set search.trust_metric=true."
        for why in dict.fromkeys(doubts.values())
    ]


def _key(space: Space, metrics: list[str]) -> str:
    """Fingerprint all that the outcome depends on. The budget and the search are no part of it."""
    settings = space.settings
    given = settings.model_dump(exclude={"budget", "search", "resources", "checkpoints"})
    given["trainable"] = settings.trainable.rpartition("/")[2]  # a notebook's lies in a new folder
    config = settings.config and (space.folder / settings.config).read_bytes()
    code = sorted(describe_code(space).items())
    return digest([__version__, str(space.folder), metrics, repr(given), repr(config), code])


def _ask(space: Space, metrics: list[str], weights: list[Weight]) -> Answer:
    settings = space.settings
    if settings.impose_schedule and not settings.impose_schedule.updates:  # no rate is applied
        imposed = {"impose_schedule": ImposeSchedule(updates=_ASSUMED_UPDATES)}
        space = replace(space, settings=settings.model_copy(update=imposed))
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    if settings.resources.gpus == 0:
        environment |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    path = [*map(os.path.abspath, sys.path)]
    code = f"import sys; sys.path[:] = {path!r}; from {main.__module__} import main; main()"
    with (
        tempfile.TemporaryDirectory(prefix="raysearch-check-", ignore_cleanup_errors=True) as name,
        job_for(space, True, scratch := Path(name).resolve()) as job,
    ):
        order = Order(
            job=job,
            tree=space.tree,
            defaults=space.defaults,
            metrics=metrics,
            weights=weights,
            patience_s=settings.resources.max_silence or _PATIENCE_S,
            scratch=scratch,
        )
        (file := scratch / "order.pkl").write_bytes(cloudpickle.dumps(order))
        with (
            (scratch / "output.txt").open("w+", errors="replace") as output,
            subprocess.Popen(
                [sys.executable, "-c", code, file],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=space.folder,
                env=environment,
            ) as process,
        ):
            if not (status := process.wait()):
                return pickle.loads(file.read_bytes())
            output.seek(0)
            last = output.read().strip().rpartition("\n")[2][:300]
    reason = f"the experiment's process ended with status {status}. {last}".strip()
    return Answer(Outcome(undecided={dotted(w.path): reason for w in weights}), is_lasting=False)


def _reaches_the_scorer(space: Space, parameter: str) -> bool:
    """A command of `evaluate` that is never given a parameter gives no cause for a warning."""
    macros = macros_in(space.settings.evaluate)
    return not space.settings.evaluate or any(
        macro == "config" or macro.startswith("args") or f"params.{parameter}".startswith(macro)
        for macro in macros
    )


def _refusal(space: Space, outcome: Outcome) -> str:
    unmoved = [name for name in outcome.unmoved if not _NOT_OF_THE_MODEL.search(name.lower())]
    unmoved = [name for name in unmoved if name not in space.objectives]
    unmoved.sort(key=lambda name: (role_of([name.lower()]) in (None, "train"), not is_score(name)))
    other = "Have the code report a number without the weight, and name that as `metric`."
    if unmoved:
        other = f"Name as `metric` one that did not move: {', '.join(unmoved[:_MOST_OFFERED])}."
    scorer = "Score the saved model by another command, with `evaluate`."
    if space.settings.evaluate:
        scorer = "Have `evaluate` score every trial with the same weights in its loss."
    elif space.kind is not CodeKind.PROGRAM:
        scorer = "Run it as a `command`, and score its saved model with `evaluate`."
    return "\n".join(
        [
            f"The metric holds {' and '.join(outcome.held)}, which the space searches. A trial "
            "would win by its way of measuring, and not by its model.",
            *outcome.held.values(),
            "There are three ways out:",
            f"- {other}",
            f"- {scorer}",
            "- If no searched weight is part of the metric, set search.trust_metric=true.",
        ]
    )


def _either(names: Iterable[str]) -> str:
    return " or ".join(names)
