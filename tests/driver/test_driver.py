"""Whole studies, with the real record, files and training loop but no Ray."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

import raysearch
from raysearch import Study
from raysearch._space.loading import load_space
from raysearch._study.earlier.warm_start import read_earlier
from raysearch._study.folder import StudyFolder
from support import drive

pytestmark = pytest.mark.usefixtures("toy")


def results(study):
    return [(t.params, t.state, t.steps, t.score) for t in study.trials]


def stored(trial, folder="checkpoints"):
    return sorted(
        path.name for path in Path(f"out/trials/trial-{trial.number:04d}", folder).glob("*")
    )


def test_a_study_runs_the_defaults_first_and_beats_them():
    study = drive(slots=2)
    assert len(study.trials) == 9
    assert study.baseline is study.trials[0]
    assert study.baseline.params == {"schedule": {"base_lr": 0.01, "policy": "fixed"}}
    assert study.baseline.steps == study.best.steps == 18
    assert study.best.score < study.baseline.score
    assert {t.state for t in study.trials} == {"complete", "pruned"}
    assert raysearch.load("out").to_dict() == study.to_dict()

    record = Study(study).to_optuna()
    assert [t.state.name.lower() for t in record.trials] == [t.state for t in study.trials]
    assert record.best_value == study.best.score


def test_what_is_kept():
    for trial in drive().trials:
        weights = raysearch.load_checkpoint(trial.checkpoint)
        assert list(weights) == ["w"]
        assert (weights["w"] - 1).square().item() == trial.score
        last = [f"step_{trial.steps:06d}.safetensors"] if trial.state == "pruned" else []
        assert stored(trial, "resume") == last
        assert set(stored(trial)) == {trial.checkpoint.name, *last}


def test_keep_all():
    assert all(len(stored(t)) == t.steps // 2 for t in drive("checkpoints.keep=all").trials)


def test_keep_trials():
    study = drive("checkpoints.keep_trials=1")
    assert (
        [t for t in study.trials if stored(t)]
        == [t for t in study.trials if t.checkpoint]
        == [study.best]
    )


def test_the_score_is_the_best_report_or_the_last():
    best = drive("mode=max", "budget.trials=1").best
    shutil.rmtree("out")
    last = drive("mode=max", "budget.trials=1", "search.score=last").best
    assert best.score > last.score
    assert (best.checkpoint.stem, last.checkpoint.stem) == ("step_000002", "step_000018")


@pytest.mark.parametrize("reports", [1, 8, 9, 14])
def test_a_study_cut_short_ends_as_an_unbroken_one(reports):
    whole = drive()
    shutil.rmtree("out")
    drive(reports=reports)
    assert "running" not in {t.state for t in raysearch.load("out").trials}
    assert results(drive()) == results(whole)


def test_the_same_budget_changes_nothing_and_a_larger_one_extends():
    first = drive()
    assert drive().to_dict() == first.to_dict()
    more = drive("budget.trials=20", "params.schedule.base_lr={loguniform: [1e-5, 1e-4]}")
    assert len(more.trials) == 20
    assert [t.params for t in more.trials[:9]] == [t.params for t in first.trials]
    assert any(
        old.state == "pruned" and new.steps > old.steps
        for old, new in zip(first.trials, more.trials, strict=False)
    )
    assert results(raysearch.load("out")) == results(more)


def test_trainings_bound_the_steps():
    study = drive("budget={trainings: 4}", slots=3)
    assert 3 * 18 < sum(t.steps for t in study.trials) <= 4 * 18
    assert sum(t.state == "complete" for t in study.trials) >= 2


def test_without_early_stopping_every_trial_is_complete():
    study = drive("budget={trainings: 3}", "search.early_stopping=false")
    assert [t.state for t in study.trials] == ["complete"] * 3


def test_spent_time_still_lets_one_trial_finish():
    assert [t.state for t in drive("budget={time: 1e-6}").trials] == ["complete"]


def test_a_study_whose_first_trials_all_fail_stops_and_can_be_retried(toy):
    source = (toy / "line.py").read_text()
    (toy / "line.py").write_text(source.replace('return {"loss": loss}', 'return {"loss": los}'))
    with pytest.raises(
        raysearch.StudyError, match=r"(?s)first 5 trials all failed.*NameError.*line\.py"
    ):
        drive()
    (toy / "line.py").write_text(source)
    study = drive(retry=True)
    assert Counter(t.state for t in study.trials).keys() == {"complete", "pruned"}
    assert len(study.trials) == 9
    assert len(list(Path("out/setup/source").glob("*/line.py"))) == 2


def test_an_edited_file_carries_on():
    drive("params.label={choice: [a, b]}")
    study = drive(
        "params.label={choice: [c, b]}",
        "params.schedule.base_lr={uniform: [0.1, 0.3]}",
        "budget.trials=16",
    )
    assert {"c"} <= {t.params["label"] for t in study.trials[9:]} <= {"b", "c"}
    assert all(t.params["schedule"]["base_lr"] >= 0.1 for t in study.trials[9:])


def test_confirmation_chooses_on_fresh_seeds_within_the_budget():
    study = drive("budget={trainings: 27}", "search.confirm=3", slots=2)
    runs = Counter(run.confirms for run in study.confirmations)
    assert (len(runs), runs[0], runs[study.best.number]) == (3, 3, 3)
    assert not {run.seed for run in study.confirmations} & {t.seed for t in study.trials}
    assert sum(t.steps for t in study.trials + study.confirmations) <= 27 * 18
    totals = {n: sum(r.score for r in study.confirmations if r.confirms == n) for n in runs}
    totals = {number: total for number, total in totals.items() if runs[number] == 3}
    assert study.best.number == min(totals, key=totals.get)
    verdict = study.to_dict()["verdict"]
    assert verdict["gain"] > verdict["margin"] > 0
    assert drive("budget={trainings: 27}", "search.confirm=3").to_dict() == study.to_dict()


def trainings(study):
    return sum(t.steps for t in study.trials + study.confirmations) / study.steps


def test_turning_early_stopping_off_keeps_to_the_budget():
    drive("budget={trainings: 4}")
    assert 4 < trainings(drive("budget={trainings: 5}", "search.early_stopping=false")) <= 5


def test_an_extension_searches_on_after_confirmation_and_a_verdict_outlives_its_setting():
    first = drive("budget={trainings: 12}", "search.confirm=2")
    assert (
        drive("budget={trainings: 12}", "budget.trials=1").to_dict()["verdict"]
        == first.to_dict()["verdict"]
        is not None
    )
    more = drive("budget={trainings: 16}", "search.confirm=2")
    assert sum(t.steps for t in more.trials) > sum(t.steps for t in first.trials) + more.steps
    assert more.to_dict()["verdict"]
    assert trainings(more) <= 16


def test_a_late_winner_whose_weights_were_dropped_stays_as_it_is():
    flat = (
        "params.schedule={policy: fixed}",
        "params.noise=3",
        "params.label={choice: [a]}",
        "search.score=last",
    )
    flat += ("search.early_stopping=false", "budget.trials=3", "checkpoints.keep_trials=1")
    first = drive(*flat)
    study = drive(*flat, "search.confirm=2")  # the finalists tie, so the first of them wins
    assert study.best.number != first.best.number
    assert study.best.score == first.trials[study.best.number].score
    with pytest.raises(raysearch.InputError, match="raysearch train STUDY"):
        raysearch.load_model("out")


def test_new_defaults_that_were_pruned_are_finished():
    space = (
        "params.schedule={policy: fixed, base_lr: {choice: [0.1, 0.05, 0.001], default: 0.1}}",
        "budget.trials=3",
    )
    assert "pruned" in [t.state for t in drive(*space).trials]
    baseline = drive(*space, "params.schedule.base_lr.default=0.001").baseline
    assert (baseline.state, baseline.params["schedule"]["base_lr"]) == ("complete", 0.001)


def test_a_study_learns_from_an_earlier_one_of_another_length():
    old = drive("budget.trials=4", "steps=4")
    Path("out").rename("old")
    new = drive(
        "budget.trials=4",
        "steps=2",
        "search.learn_from=old",
        "search.try_first=[{schedule.base_lr: 0.5}]",
    )
    assert new.trials[1].params["schedule"]["base_lr"] == 0.5
    assert new.trials[2].params == old.best.params != old.baseline.params
    Path("old").rename("moved")
    assert (
        raysearch.load_model("out").w.item() == raysearch.load_checkpoint(new.best.checkpoint)["w"]
    )

    for overrides, reason in (
        (["search.learn_from=old"], "is not a study"),
        (["search.learn_from=out"], "is this very study"),
        (["search.learn_from=moved", "mode=max"], "same metric"),
        (["search.learn_from=moved", "params={noise: {uniform: [0, 1]}}"], "sets none of the"),
    ):
        with pytest.raises(raysearch.InputError, match=reason):
            read_earlier(load_space("line.yml", overrides), StudyFolder(Path("out")))
