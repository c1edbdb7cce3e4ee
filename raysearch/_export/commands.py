"""Runs `raysearch export`, `predict` and `evaluate`."""

import json
import logging
import math
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext, redirect_stdout
from pathlib import Path

from .._base.console import command, number, say, shown
from .._base.environment import quiet_libraries
from .._base.errors import InputError, StudyError, brief, suggest
from .._base.files import user_path
from .._base.logs import terminal_log
from .._study.folder import is_study
from .._study.problem.identity import identify
from .._study.results.study import StudyResults, read_study
from .._study.results.unseen import keep_evaluation
from .._trainable.trainable import Trainable
from .._trainable.user_code import describe
from .rescoring import is_scored_by_commands, rescore
from .saved import pick_trial, read_saved

log = logging.getLogger("raysearch")

_SPLITS = ("test", "validation")


def run_export(study: StudyResults, trial_number: int | None, to: Path) -> None:
    trial, folder = pick_trial(study, trial_number), user_path(to).resolve()
    score = f"{study.metric} {number(trial.score)}"
    with _running("export"):
        if study.notes.get("own_loop"):
            from .own_loop import write_own_export

            facts = write_own_export(study, trial, folder)
            say(f"Exported trial {trial.number} ({score}) to {shown(folder)}: {_listing(folder)}")
            if facts["model"]:
                say(f"The model is {shown(folder / facts['model'])}")
            for warning in facts["warnings"]:
                log.warning("%s", warning)
            return
        from .._study.views.mlflow_runs import log_model
        from .export import write_export

        trainable = write_export(study, trial, folder)
        say(f"Exported trial {trial.number} ({score}) to {shown(folder)}")
        for warning in trial.warnings:
            log.warning("%s", warning)
        try:
            if trial.run_id is None:
                raise LookupError("the trial has no run there yet")
            uri = log_model(study.folder, trial.run_id, folder)
            say(f"In MLflow: {uri} at {study.tracking_uri}")
        except Exception as error:
            log.warning("The export is whole, but was not logged to MLflow: %s", brief(error))
        say(f"Next: {_next_command(trainable, folder)}", "bold")


def _listing(folder: Path, most: int = 12) -> str:
    names = sorted(f"{path.name}/" if path.is_dir() else path.name for path in folder.glob("*"))
    return ", ".join(names if len(names) <= most else [*names[:most], "..."])


def _next_command(trainable: type[Trainable], export: Path) -> str:
    if trainable.predict is Trainable.predict:
        return command("evaluate", export)
    return command("predict", export, *trainable.predicts_on.split(), "--to", "predictions")


def _absolute(path: Path) -> Path:
    """Makes a path absolute. A link to a file keeps its name, which names the result."""
    path = user_path(path)
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def run_predict(source: Path, inputs: list[Path], overrides: Sequence[str], to: Path) -> None:
    inputs, folder = [_absolute(path) for path in inputs], user_path(to).resolve()
    for path in inputs:
        if not path.exists():
            raise InputError(
                f"There is no input {path}. Name a file, a folder or params.KEY=VALUE."
            )
        if path.is_relative_to(folder):
            raise InputError(
                f"{folder} holds the input {path.name}, which a result might replace. Give --to "
                "another folder."
            )
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give --to a folder.")
    with _running("predict"):
        saved = read_saved(source, overrides)
        model, is_new = saved.load(), not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with chdir(saved.space.folder):
                model.predict(inputs, folder)
        finally:
            if is_new and not any(folder.iterdir()):
                folder.rmdir()
        say(f"In {shown(folder)}: {_listing(folder)}")


def run_evaluate(source: Path, overrides: Sequence[str], split: str | None, as_json: bool) -> None:
    split = "validation" if split in ("val", "valid") else split
    if split not in (None, *_SPLITS):
        raise InputError(f"There is no split '{split}'. {suggest(split, _SPLITS)}")
    with redirect_stdout(sys.stderr) if as_json else nullcontext(), _running("evaluate"):
        if is_scored_by_commands(user_path(source)):
            if split:
                raise InputError("Name a program's test data in its own words, after `--`.")
            metric, metrics = rescore(user_path(source), overrides)
            used, unseen = "test" if overrides else "validation", bool(overrides)
        else:
            metric, metrics, used, unseen = _score_class(source, overrides, split)
        if unseen and is_study(user_path(source)):
            study = read_study(source)
            keep_evaluation(study, pick_trial(study, None), metrics, overrides)
        if not unseen:
            log.warning(
                "The search ranked trials on this very data, so the score is optimistic. For a "
                "fair one, name other data, with params.data=PATH or as your code takes it."
            )
    if as_json:
        finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        print(json.dumps({"split": used, "unseen": unseen, "metric": metric, "metrics": finite}))
        return
    say(f"Split: {used}")
    for name in sorted(metrics, key=lambda name: name != metric):
        say(f"{name}: {number(metrics[name])}")


def _score_class(
    source: Path, overrides: Sequence[str], split: str | None
) -> tuple[str, dict[str, float], str, bool]:
    """Returns the metric's name, the scores, the split, and whether the search never saw it."""
    saved = read_saved(source, overrides)
    model, space = saved.load(), saved.space
    # For a trainable with no splits of its own, other data as a whole serves as a test.
    no_splits = type(model).evaluate_split is Trainable.evaluate_split
    other_data = no_splits and identify(space).get("params.data") != saved.data
    tried = [split] if split == "validation" or (split and not other_data) else _SPLITS
    with chdir(space.folder):
        found = ((name, model.evaluate_split(name)) for name in tried)
        used, scores = next(((n, s) for n, s in found if s is not None), (None, None))
    if scores is None:
        raise InputError(
            "There is no data that the search never saw. Name some with params.data=PATH, or "
            "use --split validation."
        )
    metrics = {name: float(value) for name, value in scores.items()}
    return space.metric, metrics, str(used), used == "test" or other_data


@contextmanager
def _each_line_once() -> Iterator[None]:
    """Drops repeated log lines. `evaluate` may read the data once for each split."""
    said: Counter[str] = Counter()

    def is_new(record: logging.LogRecord) -> bool:
        said[record.getMessage()] += 1
        return said[record.getMessage()] == 1

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


@contextmanager
def _running(name: str) -> Iterator[None]:
    """Turns a trainable's own error into a message, with the place where it arose."""
    with quiet_libraries(), terminal_log(), _each_line_once():
        try:
            yield
        except (InputError, OSError):
            raise
        except Exception as error:
            place = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
            raise StudyError(f"Could not {name}: {describe(error, place)}") from error
