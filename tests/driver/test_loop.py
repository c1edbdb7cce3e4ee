"""The main loop against backends that misbehave, and what it makes of a study's results."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import raysearch
from raysearch._driver.backend import Delivered, Lost, Place, Started
from raysearch._driver.guards.same_curves import _is_coarse
from raysearch._driver.local import LocalBackend
from raysearch._driver.loop import MainLoop
from raysearch._driver.slots.resources import SlotPlan
from raysearch._search.run import signed
from raysearch._study.results.study import read_study
from raysearch._terminal.summary import print_study
from raysearch._worker.job import Job
from raysearch._worker.messages import Decided, Reported
from support import assert_unbroken, drive, driver_of

pytestmark = pytest.mark.usefixtures("toy")


def run_on(kind, *overrides, slots=1, **options):
    driver = driver_of(*overrides, slots=slots)
    with closing(kind(Job.of(driver.space, True), slots)) as backend:
        MainLoop(driver, backend, **options).run(driver.next_segment())
    driver.end_run(finished=True)
    return driver, backend


class SharedGpu(LocalBackend):
    """Two slots on one GPU. The file `crowded` is there while both are open."""

    def plan(self):
        return SlotPlan(count=2, cpus=1, gpus=0.5)

    def start(self, slot, beside):
        super().start(slot, Place("node", "0"))
        Path("crowded").touch()

    def stop(self, slot):
        super().stop(slot)
        Path("crowded").unlink(missing_ok=True)


def run_out_of_memory(toy, when):
    source = (toy / "line.py").read_text()
    failing = (
        f"if step == 2 and {when}:\n            raise torch.OutOfMemoryError\n        commit(fault)"
    )
    (toy / "line.py").write_text(source.replace("  commit(fault)", f"  {failing}"))
    study = ("budget.trials=3", "steps=4", "search.early_stopping=false")
    return run_on(SharedGpu, *study, slots=2)[0]


def test_a_trial_that_runs_out_of_memory_beside_another_resumes_alone(toy, caplog):
    driver = run_out_of_memory(toy, "Path('crowded').exists()")
    study = driver.store.view()
    assert caplog.text.count("ran out of GPU memory") == 2
    assert [(trial.state, trial.steps) for trial in study.trials] == [("complete", 4)] * 3
    assert_unbroken(study, driver.space)


def test_it_fails_once_it_has_had_the_gpu_to_itself(toy):
    study = run_out_of_memory(toy, "self.params.schedule.base_lr == 0.01").store.view()
    assert [trial.state for trial in study.trials] == ["failed", "complete", "complete"]
    assert "OutOfMemoryError" in study.trials[0].error


def test_a_lost_worker_is_replaced_and_costs_no_report():
    class Dying(LocalBackend):
        seen = 0

        def receive(self, timeout_s):
            events = super().receive(timeout_s)
            self.seen += 1
            return [Lost(event.slot, "died") for event in events] if self.seen % 7 == 0 else events

    driver, _ = run_on(Dying, "budget.trials=3")
    study = driver.store.view()
    assert not any(trial.error for trial in study.trials)
    assert study.baseline.steps == 18
    assert_unbroken(study, driver.space)


def test_a_trial_that_decided_otherwise_starts_over_under_the_first_decision():
    class Deciding(LocalBackend):
        given = []

        def send(self, slot, segment):
            self.given.append((segment.trial, segment.start, segment.decided))
            if not segment.decided:
                self._starting.append(Delivered(slot, Decided("choice", segment.trial)))
            super().send(slot, segment)

    driver, backend = run_on(Deciding, "budget.trials=2", "steps=4", slots=2)
    first = {"choice": "trial-0000"}
    assert backend.given[:3] == [
        ("trial-0000", 0, {}),
        ("trial-0001", 0, {}),
        ("trial-0001", 0, first),
    ]
    assert driver.store.storage.notes["decided"] == first


def test_ctrl_c_saves_between_reports():
    class Interrupted(LocalBackend):
        pressed = False

        def receive(self, timeout_s):
            events = super().receive(timeout_s)
            type(self).pressed |= not isinstance(events[0], Started)
            return events

    driver = driver_of("budget.trials=1")
    backend = Interrupted(Job.of(driver.space, True))
    MainLoop(driver, backend, interrupted=lambda: Interrupted.pressed).run(driver.next_segment())
    trial = driver.store.trial(0)
    assert (trial.state, trial.step, trial.saved) == ("paused", 2, 3)
    assert_unbroken(drive("budget.trials=1"), driver.space)


def function_study(function, trials=12, **keys):
    params = {"x": {"uniform": [0.1, 0.9], "default": 0.5}}
    keys = {"steps": 4, "budget": {"trials": trials}, "params": params} | keys
    return drive(source={"trainable": function, **keys})


def test_complete_trials_rank_by_score_alone():
    def train(config):
        for _ in range(config["epochs"]):
            raysearch.report({"loss": config["epochs"]})

    params = {"epochs": {"choice": [1, 3, 4], "default": 4}}
    study = function_study(train, 3, params=params, search={"early_stopping": False})
    assert [trial.params["epochs"] for trial in study.ranking] == [1, 3, 4]
    assert study.best.score == 1


@pytest.mark.parametrize("resumes", [False, True])
def test_three_trials_with_one_curve_stop_the_study_once(resumes):
    def train(config):
        for epoch in range((raysearch.get_checkpoint() or 0) if resumes else 0, 4):
            raysearch.report({"loss": 0.9 - epoch / 8}, checkpoint=epoch + 1)

    with pytest.raises(raysearch.StudyError, match=r"(?s)Trials 0, 1, 2 .* differ in x.*continues"):
        function_study(train)
    assert len(function_study(train).trials) == 12


def test_a_parameter_that_matters_only_late_is_not_taken_for_lost():
    def train(config):
        for loss in (0.9, 0.7, 0.6, config["x"]):
            raysearch.report({"loss": loss})

    assert len(function_study(train).trials) == 12


@pytest.mark.parametrize(
    ("metric", "curve", "coarse"),
    [
        ("loss", [0.9, 0.5, 0.4], False),
        ("loss", [0.6931], False),
        ("loss", [1.0, 1.0, 1.0], True),
        ("accuracy", [0.9, 28 / 30, 1.0], True),
        ("val_acc", [0.8113, 0.9021, 0.9377, 0.9512], False),
    ],
)
def test_ties_in_a_coarse_metric_prove_nothing(metric, curve, coarse):
    assert _is_coarse(metric, curve) == coarse


def test_tables_show_a_fixed_value_that_differs_and_a_trial_cut_short(capsys):
    drive("budget.trials=3", "steps=2", "params.label=a")
    driver = driver_of("budget.trials=3", "steps=2", "params.label=a")
    best = driver.store.trial(driver.store.view().best.number)
    changes = {"params": best.params | {"label": "b"}, "cut_short": True, "warnings": ["Mind!"]}
    driver.store.save(replace(best, **changes))
    print_study(read_study("out"))
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("label (fixed)", "complete, cut short", "Mind!"))


def test_a_report_writes_and_lists_the_same_however_many_came_before(monkeypatch):
    costs = []

    class Counting(LocalBackend):
        def receive(self, timeout_s):
            events = super().receive(timeout_s)
            if isinstance(getattr(events[0], "result", None), Reported):
                costs.append((scored[0], Path("out/trials/trial-0000/record.jsonl").stat().st_size))
            return events

    def counted(score, mode):
        scored[0] += 1
        return signed(score, mode)

    scored = [0]
    monkeypatch.setattr("raysearch._study.objective.signed", counted)
    run_on(Counting, "budget.trials=1", "steps=90", "report_every=1", "search.early_stopping=false")
    early, late = ([b - a for a, b in zip(*costs[n : n + 2], strict=True)] for n in (12, 80))
    assert late[0] == early[0]
    assert late[1] < 1.1 * early[1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_checkpoint_in_a_call_of_its_own_belongs_to_its_epoch(order):
    def train(config):
        for epoch, loss in enumerate((3, 1, 2, 4), 1):
            for metrics, checkpoint in [({"other": 0}, epoch), ({"loss": loss}, None)][::order]:
                raysearch.report(metrics, checkpoint)

    best = function_study(train, 1).best
    assert (best.score, raysearch.load_checkpoint(best.checkpoint)) == (1, 2)


def test_a_retry_after_the_last_report_redoes_one_step_and_keeps_the_best_model(toy):
    def train(config, fixed=f"{toy.parent}/{toy.name}.fixed"):
        losses = (3, 1, 2, 5 if Path(fixed).exists() else 0)
        for epoch in range(raysearch.get_checkpoint() or 0, 4):
            print("epoch", epoch)
            raysearch.report({"loss": losses[epoch]}, checkpoint=epoch + 1)
        Path(fixed).read_text()

    keys = {"trainable": lambda config: train(config), "steps": 4, "budget": {"trials": 1}}
    assert drive(source=keys).trials[0].state == "failed"
    Path(f"{toy}.fixed").touch()
    best = drive(source=keys, retry=True, keep_scores=True).best
    assert (best.score, raysearch.load_checkpoint(best.checkpoint)) == (1, 2)
    assert Path("out/trials/trial-0000/output.txt").read_text().count("epoch 0") == 1
