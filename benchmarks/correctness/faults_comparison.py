"""Compares a study that was killed many times with unbroken runs of its trials."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, redirect_stdout
from io import StringIO
from typing import Any

from alone import run_alone
from faults_part import REPORT_EVERY, TRAININGS, Part
from mlflow import MlflowClient

from raysearch import Study
from raysearch._driver.jobs import job_for
from raysearch._search.schedulers.plan import plan_search
from raysearch._space.loading import load_space
from raysearch._study.results.study import StudyResults, read_study
from raysearch._study.trial import Report
from raysearch._worker.messages import Device
from raysearch._worker.runners import make_runner


def compare(part: Part) -> dict[str, Any]:
    """Return the faults, the number of runs of each kind, and the steps redone at each setback."""
    study, redone, reached = read_study(part.study), [], dict[str, int]()
    inherited = {record.name: record.inherited for record in study.records}
    for step in part.steps_begun():
        if lost := reached.get(step.trial, inherited[step.trial]) - step.number:
            redone.append(lost)
        reached[step.trial] = step.number + 1
    client = MlflowClient(study.tracking_uri)
    checks = [
        *_about_study(part, study, client),
        *_about_trials(part, study, client),
        (all(0 < n <= REPORT_EVERY[part.kind] for n in redone), "steps were skipped or redone"),
    ]
    kinds = {
        record.name: "confirmations"
        if record.confirms is not None
        else ("trials" if record.parent is None else "forks")
        for record in study.records
    }
    return {
        "faults": [fault for holds, fault in checks if not holds],
        "runs": Counter(kinds.values()),
        "hit": Counter(kinds[kill["trial"]] for kill in part.kills if kill["trial"]),
        "redone": [steps / REPORT_EVERY[part.kind] for steps in redone],
    }


def _about_study(
    part: Part, study: StudyResults, client: MlflowClient
) -> Iterator[tuple[Any, str]]:
    records, runs = study.records, client.search_runs(["1"])
    spent = sum(record.step - record.inherited for record in records) / part.steps
    # What was set aside for a finalist stays unspent if too few trials are complete.
    unused = plan_search(load_space(part.space)).confirmations - len(study.confirmations)
    is_spent = TRAININGS - unused - 1 < spent <= TRAININGS
    yield is_spent, f"it spent {spent} trainings of {TRAININGS}"
    yield study.to_dict()["verdict"], "there is no verdict"
    yield all(t.state.is_finished() for t in Study(study).to_optuna().trials), "running in Optuna"
    yield len(runs) == 1 + len(records), f"{len(runs)} runs in MLflow"
    yield all(run.info.status != "RUNNING" for run in runs), "running in MLflow"
    yield len([*part.study.glob("trials/*")]) == len(records), "a half-made trial is left"
    forks = [[t.forked_at, t.parent, t.params] for t in records if t.parent is not None]
    yield forks, "no trial forked"
    for plan in part.generations.values():
        for parent, params in plan["forks"]:
            count = forks.count([plan["start"], parent, params])
            yield count == 1, f"a planned fork of trial {parent} was made {count} times"


def _about_trials(
    part: Part, study: StudyResults, client: MlflowClient
) -> Iterator[tuple[Any, str]]:
    """A fork is compared with a run of its recipe from step 0, which uses no file of the study."""
    with (
        job_for(load_space(part.space), True, part.study) as job,
        closing(make_runner(job, Device(threads=1))) as runner,
        redirect_stdout(StringIO()),
    ):
        for trial, record in zip(study.trials + study.confirmations, study.records, strict=True):
            reports, weights = [], {}
            for result in run_alone(
                runner, record.params, record.seed, record.target, record.recipe
            ):
                assert result.checkpoint
                reports.append(result.report)
                weights[result.report.step] = result.checkpoint.weights.read_bytes()
            name, history = record.name, client.get_metric_history(trial.run_id, "loss")
            best = min(reversed(reports), key=lambda report: report.metrics["loss"])
            kept = trial.checkpoint and trial.checkpoint.read_bytes()
            losses = [(report.step, report.metrics["loss"]) for report in reports]
            yield trial.state in ("complete", "pruned"), f"{name} is {trial.state}: {trial.error}"
            yield _curve(reports) == _curve(record.reports), f"{name} has another curve"
            yield kept == weights[best.step], f"{name} has other weights"
            yield sorted((m.step, m.value) for m in history) == losses, f"{name} differs in MLflow"


def _curve(reports: Iterable[Report]) -> list[Any]:
    return [
        (r.step, r.metrics, {name: [*map(tuple, points)] for name, points in r.curves.items()})
        for r in reports
    ]
