"""Programs whose metrics go through the real main loop."""

from pathlib import Path

import pytest

import raysearch
from scripts import write
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

GRID = "steps: 3\nsearch: {sampler: grid, early_stopping: false}\nparams: {x: {choice: [1, 2]}}"


def test_an_ambiguous_name_stops_the_study_before_the_first_trial_ends():
    source = write(
        'echo "Train Acc: 9$1, Test Acc: 5"; sleep 600', f"metric: acc\nmode: max\n{GRID}"
    )
    with pytest.raises(raysearch.StudyError, match=r"(?s)metric: Train Acc.*metric: Test Acc"):
        drive(source=source)
    assert len(raysearch.load("out").trials) == 1


def test_the_study_keeps_to_the_source_that_its_first_trial_found():
    Path("log.csv").write_text("epoch,loss\n1,0\n2,0\n3,0\n")  # of an earlier run by hand
    script = """echo epoch,loss > log.csv
    for e in 1 2 3; do echo "epoch $e loss 7"; echo "$e,$1.$e" >> log.csv; done"""
    study = drive(source=write(script, GRID))
    assert sorted(trial.score for trial in study.trials) == [1.1, 2.1]
    assert [trial.steps for trial in study.trials] == [3, 3]
