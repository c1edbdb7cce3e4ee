"""Trials that break, hang or lose their workers, files or checkpoints."""

from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest
from optuna.trial import TrialState

import raysearch
from raysearch._driver.guards.watchdog import Watchdog
from raysearch._space.loading import load_space
from raysearch._worker.messages import Beat, Failed
from support import assert_unbroken, drive, driver_of, runner_for, segment_of

pytestmark = pytest.mark.usefixtures("toy")


def held_against_it(driver, number):
    return driver.scheduler._searcher._study.storage.past[number].state == TrialState.FAIL


@pytest.mark.parametrize(
    ("fault", "state", "reason"),
    [
        ("raise", "failed", "ValueError"),
        ("nan", "diverged", "became nan"),
        ("memory", "failed", "can't allocate memory"),
        ("cuda", "failed", "CUDA error"),
        ("exit", "failed", "SystemExit: 3"),
    ],
)
def test_a_broken_trial_ends_alone_with_its_reason(fault, state, reason):
    faults = f"params.fault={{choice: [none], default: {fault}}}"
    first, *others = drive(faults, "params.fault_at=2", "budget.trials=3", "steps=4").trials
    assert (first.state, first.steps) == (state, 2)
    assert reason in first.error
    assert [trial.error for trial in others] == [None, None]
    assert held_against_it(driver_of("steps=4"), 0)


def test_only_a_cuda_error_costs_the_worker():
    runner = runner_for(load_space("line.yml"))
    for fault in ("raise", "memory", "cuda"):
        (end,) = runner.run(segment_of({"fault": fault}, 2))
        assert end.needs_restart == (fault == "cuda")


def test_the_search_moves_away_from_settings_that_break():
    faults = "params.fault={choice: [none, raise, nan, exit], default: none}"
    trials = drive(faults, "budget.trials=40", "steps=2").trials
    assert sum(bool(trial.error) for trial in trials[20:]) <= 7  # of 15 by chance


@pytest.mark.parametrize(
    ("with_node", "most", "error"),
    [(False, 2, "its worker died 3 times"), (True, 4, "its node was lost")],
)
def test_a_trial_outlives_a_bounded_number_of_workers_at_each_report(with_node, most, error):
    driver = driver_of()
    runner, reason = runner_for(driver.space), "the actor died"
    for _ in range(2):
        for _ in range(most):
            assert driver.next_segment().trial == "trial-0000"
            driver.lose("trial-0000", reason, with_node)
        driver.record("trial-0000", next(runner.run(driver.next_segment())))
        driver.requeue("trial-0000")
    for _ in range(most + 1):
        assert driver.next_segment().start == 4
        driver.lose("trial-0000", reason, with_node)
    assert error in driver.store.trial(0).error
    assert held_against_it(driver, 0) != with_node


def test_missing_files_are_not_held_against_settings_and_do_not_burn_the_budget(toy):
    study = ("params.fault=read", "steps=4", "budget.trials=20")
    (toy / "needed.txt").touch()
    drive(*study, reports=3)
    (toy / "needed.txt").unlink()
    with pytest.raises(raysearch.StudyError, match=r"(?s)5 trials in a row.*needed\.txt.*--retry"):
        drive(*study)
    driver = driver_of(*study)
    failed = [trial.number for trial in driver.store.trials.values() if trial.broken]
    assert len(failed) == 5
    assert not any(held_against_it(driver, number) for number in failed)
    (toy / "needed.txt").touch()
    assert Counter(bool(t.error) for t in drive(*study, retry=True).trials) == {False: 20}


def test_data_that_is_gone_is_named_whatever_the_error_says(toy):
    (toy / "cats").mkdir()
    driver = driver_of("params.data=cats")
    (toy / "cats").rmdir()
    driver.end(driver.next_segment().trial, Failed("ValueError: no images"))
    assert str(toy / "cats") in driver.store.trial(0).error
    assert not held_against_it(driver, 0)


def test_quick_failures_do_not_end_a_study_whose_first_trial_is_still_at_work():
    driver = driver_of("budget.trials=20")
    driver.next_segment()
    for _ in range(7):
        driver.end(driver.next_segment().trial, Failed("ValueError: bad setting"))
    with pytest.raises(raysearch.StudyError, match="first 8 trials all failed"):
        driver.end("trial-0000", Failed("ValueError: this one too"))


def test_a_passing_read_error_costs_no_checkpoint(monkeypatch):
    drive("budget.trials=1", reports=3)
    driver = driver_of()
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"Stale.*trial-0000"):
        patch.setattr(
            "raysearch._trainable.readers.checksum.holds",
            Mock(side_effect=OSError(116, "Stale file handle")),
        )
        driver.next_segment()
    assert driver.next_segment().start == 6


def test_a_report_at_the_step_of_a_stop_does_not_spoil_the_stops_checkpoint(monkeypatch):
    driver = driver_of("budget.trials=1")
    stopping = runner_for(driver.space, lambda step: step == 2)
    driver.end("trial-0000", *stopping.run(driver.next_segment()))
    report = next(runner_for(driver.space).run(driver.next_segment()))
    monkeypatch.setattr(driver.store.storage, "save", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        driver.record("trial-0000", report)
    assert_unbroken(drive("budget.trials=1"), driver.space)


def test_a_checkpoint_that_edited_code_cannot_load_is_kept_until_a_retry(toy):
    drive("budget.trials=1", reports=3)
    source = (toy / "line.py").read_text()
    (toy / "line.py").write_text(source.replace('"w"', '"weight"'))
    (failed,) = drive("budget.trials=1", keep_scores=True).trials
    assert (failed.state, failed.steps) == ("failed", 6)
    assert "does not fit the code: KeyError" in failed.error
    assert not held_against_it(driver_of(), 0)
    assert drive("budget.trials=1", retry=True).best.steps == 18


DAMAGE = {
    "cut short": lambda content: content[:-5],
    "emptied": lambda content: b"",
    "one bit of a tensor": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    "zeroed header": lambda content: bytes(64) + content[64:],
}


@pytest.mark.parametrize("folder", ["checkpoints", "resume"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(caplog, folder, damage):
    drive("budget.trials=1", "steps=8", reports=3)
    driver_of("steps=8").end_run(finished=False)  # as a run that is stopped before it trains
    newest = Path(f"out/trials/trial-0000/{folder}/step_000006.safetensors")
    newest.write_bytes(DAMAGE[damage](newest.read_bytes()))
    study = drive("budget.trials=1", "steps=8")
    assert "resumes from step 4" in caplog.text
    assert study.best.steps == 8
    assert_unbroken(study, load_space("line.yml", ["steps=8"]))


def test_damaged_weights_are_never_handed_out():
    weights = drive("budget.trials=1", "steps=2").best.checkpoint
    whole = weights.read_bytes()
    for damage in DAMAGE.values():
        weights.write_bytes(damage(whole))
        with pytest.raises(raysearch.InputError, match=r"is damaged.*raysearch train"):
            raysearch.load_model("out")


def seconds_until_hung(watchdog, busy, limit=100_000):
    for second in range(0, limit, 5):
        if watchdog.look({"slot": Beat("trial-0001", 7, work=second * busy)}, 1e6 + second):
            return second
    return None


def after_a_silence(seconds, max_silence=None):
    watchdog = Watchdog(max_silence, 18)
    for second in range(0, seconds + 1, 5):
        watchdog.look({"slot": Beat("trial-0000", 1, work=second)}, second)
    watchdog.look({"slot": Beat(None, 0)}, seconds + 1)
    watchdog.note_report()
    return watchdog


@pytest.mark.parametrize(
    ("longest", "idle", "busy"), [(0, 125, 1805), (60, 605, 3005), (1000, 10_005, 50_005)]
)
def test_patience_follows_the_longest_silence_that_ended_well(longest, idle, busy):
    assert seconds_until_hung(after_a_silence(longest), busy=False) == idle
    assert seconds_until_hung(after_a_silence(longest), busy=True) == busy


def test_before_any_report_a_computing_trial_has_a_day():
    assert seconds_until_hung(Watchdog(None, 18), busy=True) == 86_405
    assert seconds_until_hung(Watchdog(None, 18), busy=False) == 1805


def test_a_trial_that_has_made_its_last_step_may_wait_as_if_it_computed():
    (watchdog := Watchdog(None, steps=7)).note_report()
    assert seconds_until_hung(watchdog, busy=False) == 1805


def test_max_silence_alone_decides():
    assert (
        load_space("line.yml", ["resources.max_silence=1h"]).settings.resources.max_silence == 3600
    )
    for busy in (False, True):
        assert seconds_until_hung(after_a_silence(0, max_silence=3600), busy) == 3605


def test_a_suspended_driver_and_a_free_slot_are_no_hang():
    watchdog = after_a_silence(0)
    pulses = {"busy": Beat("trial-0001", 7), "free": Beat(None, 0)}
    assert [watchdog.look(pulses, now) for now in (10, 90_000)] == [{}, {}]
    for now in range(90_000, 90_200, 5):
        hung = watchdog.look(pulses, now)
    assert list(hung) == ["busy"]
