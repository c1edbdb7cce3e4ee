"""`raysearch confirm`: runs a study's finalists and its defaults again, outside its budget."""

import logging
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from .._asking import with_parsers
from .._base.console import counted, duration, shown
from .._base.environment import quiet_libraries
from .._base.errors import InputError
from .._base.logs import terminal_log
from .._base.nested import flatten
from .._driver.standings import Standings
from .._export.saved import pick_trial, stored_document, trial_space
from .._launch import alone_in_process, describe_study, prepare, run_session
from .._ray.job import job_address
from .._search.confirmation import Confirmation, fresh_seeds, run_key
from .._search.leaders import pick_finalists
from .._search.state import TrialState
from .._session.confirm_session import ConfirmSession
from .._session.workers import on_ray
from .._space.loading import resolve_space
from .._space.space import Space
from .._space.yaml.macros import UNSEEDED, is_seeded
from .._study.fingerprints.hashes import short_hash
from .._study.folder import StudyFolder, is_study
from .._study.results.study import StudyResults, read_study
from .._study.storage import must_be_migrated
from .._study.trial import TrialRecord
from .._terminal.finalists import conditions
from .._terminal.outcome import print_outcome

log = logging.getLogger("raysearch")

_USUAL_SEEDS = 3


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the command was given. The command's help describes each."""

    top: int = 3
    seeds: int | None = None
    over: str | None = None
    overrides: Sequence[str] = ()
    out: Path | None = None
    address: str | None = None
    dry_run: bool = False
    retry_failed: bool = False
    keep_scores: bool = False


def confirm(path: Path, options: Options) -> StudyResults:
    """Run or resume a confirmation, and return the study that holds it."""
    began, address = time.monotonic(), options.address or job_address()
    with alone_in_process(), quiet_libraries(), terminal_log():
        study = read_study(path)
        if StudyFolder(path).is_running():
            raise InputError(f"{shown(study.path)} is running. Confirm it when it has ended.")
        space, plan, trials = _lay_out(study, options)
        beside = study.path.with_name(f"{study.path.name}-confirm-{plan.made_from}")
        out = (options.out or beside) if trials else study.path
        folder, manifest = describe_study(space, "tune", out)
        space = with_parsers(space)
        machine = prepare(space, "confirm", folder, address)
        held = read_study(folder.path) if is_study(folder.path) else None
        made_from = held.notes.get("confirmation", {}).get("made_from") if held else None
        if trials and held and held.trials and made_from != plan.made_from:
            raise InputError(f"{shown(folder.path)} holds other trials. Give --out a new folder.")
        _say_cost(study, held, plan, space)
        if options.dry_run:
            return held or study
        with folder.locked():
            stored = held.manifest if held and not must_be_migrated(held.manifest) else manifest
            workers = on_ray(space, machine, address)
            session = ConfirmSession(space, folder, stored, began, workers, plan, trials)
            arguments = (options.retry_failed, options.keep_scores)
            study = run_session(folder, lambda: session.run(*arguments))
        print_outcome(study)
    return study


def to_dict(study: StudyResults) -> dict[str, Any]:
    """Return what `--json` prints. Trials have their numbers in the study that was searched."""
    shown = study.to_dict()
    if not study.confirmed:  # it was stopped from another terminal
        return {"study": shown["path"], "winner": None, "rows": []}
    numbers = dict(enumerate(study.confirmed.plan.origins))
    rows = [row | {"trial": numbers.get(row["trial"], row["trial"])} for row in shown["finalists"]]
    return {"study": shown["path"], **shown["verdict"], "winner": rows[0]["trial"], "rows": rows}


def _lay_out(
    study: StudyResults, options: Options
) -> tuple[Space, Confirmation, list[TrialRecord]]:
    """Return the space, the plan and, for a study of its own, the trials that it begins with."""
    winner = pick_trial(study, None)
    for word in options.overrides:
        if word.startswith(("budget.", "budget=")):
            raise InputError(f"{word}: confirm has no budget. --top and --seeds set its cost.")
    changes = _changes(options)
    if options.out and not changes:
        raise InputError("Without KEY=VALUE, the runs join the study itself. Leave out --out.")
    document = stored_document(study, winner)
    if changes:  # its trials are given, so nothing of the search is left to check
        for key in ("scheduler", "confirm", "try_first", "learn_from"):
            document.data["search"].pop(key, None)
    if any(word.startswith(("steps=", "epochs=")) for word in changes):
        del document.data["report_every"]
    space = resolve_space(study.manifest.name, document, options.overrides)
    space = replace(space, scheduler="halving")
    varied = _varied(study, options)
    count = options.seeds or (1 if varied or changes else _USUAL_SEEDS)
    if (
        space.kind.has_own_loop
        and not is_seeded(space.settings)
        and (count > 1 or not (varied or changes))
    ):
        raise InputError(f"This study cannot be confirmed on seeds: {UNSEEDED}.")
    baseline = study.complete_baseline
    finalists = _finalists(study, options.top)
    plan = Confirmation(
        trials=[baseline.number, *finalists] if baseline else finalists,
        baseline=baseline.number if baseline else None,
        seeds=fresh_seeds(space.settings.search.seed, count * max(1, len(varied))),
        varied=varied * count,
        among=sum(trial.competes and trial.state == "complete" for trial in study.trials),
        constraints=[str(constraint) for constraint in space.constraints],
        asked=True,
    )
    return _as_own_study(study, space, plan, options) if changes else (space, plan, [])


def _changes(options: Options) -> list[str]:
    """Return the overrides that may change a score."""
    return [word for word in options.overrides if not re.match(r"resources[.=]", word)]


def _finalists(study: StudyResults, count: int) -> list[int]:
    standings = Standings(study.manifest.objective, [study.manifest.steps])
    runs = [standings.of(r) for r in study.records if r.confirms is None and r.competes]
    baseline = study.baseline.number if study.baseline else None
    return pick_finalists(runs, study.mode, baseline, count)


def _varied(study: StudyResults, options: Options) -> list[dict[str, Any]]:
    """Read `--over`. Each value is checked, and its paths resolved, as an override's would be."""
    if options.over is None:
        return []
    name, _, text = options.over.removeprefix("params.").partition("=")
    words = [word.strip() for word in re.findall(r"\[[^\]]*\]|[^,]+", text)]
    if not name or len(words) < 2 or len(set(words)) < len(words):
        raise InputError(
            f"--over {options.over}: give a parameter and two or more different values, as in "
            "--over fold=0,1,2,3,4."
        )
    winner = pick_trial(study, None)
    names, varied = flatten(winner.params), []
    for word in words:
        space = trial_space(study, winner, [*options.overrides, f"params.{name}={word}"])
        values = flatten(space.defaults or {})
        if name not in values:
            raise InputError(f"--over {options.over}: {word} is not a single value of {name}.")
        varied.append({name: values[name]})
    # A class has already refused a name that it does not know.
    if space.kind.has_own_loop and name not in names:
        if close := get_close_matches(name, names, 1, cutoff=0.75):
            raise InputError(f"--over: there is no parameter '{name}'. Did you mean '{close[0]}'?")
        log.warning("%s is not among the study's params, so check that the code reads it.", name)
    return varied


def _as_own_study(
    study: StudyResults, space: Space, plan: Confirmation, options: Options
) -> tuple[Space, Confirmation, list[TrialRecord]]:
    """Make each finalist's first run, with the overrides, a trial of a new study."""
    trials = []
    for number, origin in enumerate(plan.trials):
        finalist = pick_trial(study, origin)
        single = trial_space(study, finalist, options.overrides, replay=True)
        if single.defaults is None or single.tree != single.defaults:
            raise InputError("confirm searches nothing. Give each KEY=VALUE a plain value.")
        record = TrialRecord(
            number=number,
            params=single.defaults,
            recipe=single.recipe,
            seed=plan.seeds[0],
            varied=plan.varied[0] if plan.varied else {},
            outside_budget=True,
            target=space.steps,
            state=TrialState.PAUSED,
            started=time.time(),
        )
        trials.append(record)
    has_defaults = plan.baseline is not None
    own = replace(
        plan,
        trials=list(range(len(trials))),
        baseline=0 if has_defaults else None,
        among=len(trials),
        made_from=short_hash([study.manifest.id, plan.trials, _changes(options), options.over]),
        origins=plan.trials,
    )
    return replace(space, defaults=trials[0].params if has_defaults else None), own, trials


def _say_cost(
    study: StudyResults, held: StudyResults | None, plan: Confirmation, space: Space
) -> None:
    """`held` is the study that the runs join, if it exists."""
    records = [record for record in held.records if record.competes] if held else []
    ended = {run_key(r) for r in records if r.state == TrialState.COMPLETE or r.broken}
    left = sum(key not in ended for number in plan.trials for key in plan.keys_of(number))
    numbers = [str(n) for n in (plan.origins or plan.trials)[plan.baseline is not None :]]
    who = ["the defaults"] if plan.baseline is not None else []
    who += [f"trial{'s' * (len(numbers) > 1)} {', '.join(numbers)}"] if numbers else []
    log.info("Confirming %s on %s.", " and ".join(who), conditions(plan))
    if held and held.confirmed and held.confirmed.plan == plan:
        log.info("Cost: nothing, since these runs have ended.")
        return
    seconds = sum(report.seconds for record in study.records for report in record.reports)
    steps = sum(max(0, record.step - record.inherited) for record in study.records)
    length = study.steps if space.endless else space.steps
    log.info(
        "Cost: up to %s, outside the budget: about %s of training at the search's pace.",
        counted(left, "full training"),
        duration(left * length * seconds / max(1, steps)),
    )
    if plan.origins:
        log.info("With overrides, they form a study of their own.")
