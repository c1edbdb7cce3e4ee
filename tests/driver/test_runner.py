import pytest
import torch

from raysearch._space.space import load_space
from raysearch._trainable.user_code import find_trainable
from raysearch._worker.class_runner import Runner
from raysearch._worker.messages import Job, Segment
from support import runner_for

PARAMS = {
    "noise": 0.5,
    "schedule": {"policy": "step", "base_lr": 0.1, "gamma": 0.5, "step_size": 4},
}


def run(runner, params=PARAMS, stop=18, **resume):
    return list(runner.run(Segment(trial="t", params=params, seed=1, stop=stop, **resume)))


def curve(outcomes):
    return [(o.report.step, o.report.metrics["loss"], o.report.curves) for o in outcomes]


@pytest.fixture
def space(toy):
    return load_space("line.yml")


def test_same_result_fresh_reused_and_after_a_pause(space):
    fresh = run(runner_for(space))
    assert len({loss for _, loss, _ in curve(fresh)}) == 9

    used = runner_for(space)
    run(used, {"noise": 3})
    assert curve(run(used)) == curve(fresh)

    first = run(runner_for(space), stop=6)
    rest = run(used, start=6, checkpoint=first[-1].checkpoint)
    assert curve(first + rest) == curve(fresh)
    assert rest[-1].checkpoint == fresh[-1].checkpoint


def test_setup_runs_again_only_when_it_must(space):
    line, runner = find_trainable(space.settings.trainable), runner_for(space)
    before, counts = line.setups, []
    for params in ({}, {"noise": 1}, {"width": 2}, {"width": 2, "fault": "raise"}, {"width": 2}):
        run(runner, params, stop=2)
        counts.append(line.setups - before)
    assert counts == [1, 1, 2, 2, 3]


def test_it_logs_the_rate_that_was_applied(space):
    rates = [point for o in run(runner_for(space), stop=10) for point in o.report.curves["lr"]]
    assert rates == [(step, 0.1 * 0.5 ** (step // 4)) for step in range(10)]


@pytest.mark.parametrize(
    ("fault", "diverged", "error"),
    [
        ("raise", False, "ValueError: [bold]broken[/bold] on purpose"),
        ("exit", False, "SystemExit: 3"),
        ("nan", True, "loss became nan by step 4"),
    ],
)
def test_a_fault_ends_the_trial_with_its_reason(space, fault, diverged, error):
    good, bad = run(runner_for(space), {"fault": fault, "fault_at": 2})
    assert good.output == "evaluating\n"
    assert (bad.report, bad.diverged, bad.error) == (None, diverged, error)
    assert diverged or "line.py" in bad.output


def test_a_missing_metric_offers_the_nearest(toy):
    (outcome,) = run(runner_for(load_space("line.yml", ["metric=los", "mode=min"])))
    assert "Did you mean 'loss'" in outcome.error


def test_a_deferred_report_is_of_its_own_step_however_far_training_has_gone(toy):
    space = load_space("line.yml")
    segment = Segment(trial="t", params={}, seed=0, stop=space.steps)
    deferred = list(Runner(Job.of(space, True), torch.device("cpu"), defer=True).run(segment))
    assert len(deferred) > 1 and deferred[0].checkpoint is None
    for late, prompt in zip(deferred, runner_for(space).run(segment), strict=True):
        late = late.finished()
        assert (late.checkpoint, late.pictures) == (prompt.checkpoint, prompt.pictures)


def test_running_out_of_gpu_memory_is_told_from_other_errors(toy):
    source = (toy / "line.py").read_text()
    (toy / "full.py").write_text(source.replace("ValueError", "torch.OutOfMemoryError"))
    segment = Segment(trial="t", params={"fault": "raise"}, seed=0, stop=1)
    for name, expected in (("line", False), ("full", True)):
        (outcome,) = runner_for(load_space("line.yml", [f"trainable={name}.py:Line"])).run(segment)
        assert outcome.error and outcome.out_of_memory == expected
