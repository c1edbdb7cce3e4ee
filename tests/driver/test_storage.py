"""The record in the trials' folders."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import raysearch
from raysearch._study.objective import Objective
from raysearch._study.results.study import read_study
from raysearch._study.trial import Model, Report, TrialRecord
from support import drive, own_metrics

pytestmark = pytest.mark.usefixtures("toy")

STUDY = ("budget.trials=3", "steps=6", "search.early_stopping=false")


def test_a_line_that_a_kill_cut_off_loses_nothing_before_or_after_it():
    drive(*STUDY, reports=1)
    with Path("out/trials/trial-0000/record.jsonl").open("a") as record:
        record.write('\n{"number": 0, "params": {"sched')
    assert raysearch.load("out").trials[0].steps == 2
    assert drive(*STUDY).to_dict() == raysearch.load("out").to_dict()
    assert [report.step for report in read_study("out").records[0].reports] == [2, 4, 6]


def test_without_the_copy_a_damaged_line_loses_only_its_own_report():
    before = drive(*STUDY).trials[0]
    record = Path("out/trials/trial-0000/record.jsonl")
    record.with_name(".record.jsonl.copy").unlink()
    lines = record.read_bytes().split(b"\n")
    lines[1], lines[2] = bytes(len(lines[1])), b"\xff" + lines[2]
    record.write_bytes(b"\n".join(lines))
    after = raysearch.load("out").trials[0]
    assert replace(after, metrics=own_metrics(after)) == replace(
        before, metrics=own_metrics(before)
    )


def test_a_deleted_trial_keeps_its_number_and_harms_no_other():
    before = drive(*STUDY)
    shutil.rmtree("out/trials/trial-0001")
    study = drive(*STUDY)
    assert [trial.competes for trial in study.trials] == [True, False, True, True]
    assert "record.jsonl is missing" in study.trials[1].error
    assert study.trials[2] == before.trials[2]


@pytest.mark.parametrize("use", ["best", "last"])
def test_the_running_score_equals_one_worked_out_afresh(use):
    rng, objective = random.Random(0), Objective("loss", "min", use)
    for _ in range(100):
        trial = TrialRecord(number=0, params={}, seed=0, target=9)
        for step in range(1, 9):
            report = Report(step=step, metrics={"loss": rng.randint(0, 3)})
            trial = objective.with_report(trial, report)
            if rng.random() < 0.3:
                saved = replace(rng.choice(trial.reports), model=Model("file"))
                trial = objective.with_report(trial, saved)
            assert objective.report(trial) == objective.report(replace(trial))
        held = [r for r in trial.reports if r.model] or trial.reports
        expected = min(r.metrics["loss"] for r in (held if use == "best" else trial.reports[-1:]))
        assert objective.score(trial) == expected
