from dataclasses import replace

import pytest

from raysearch._space.loading import load_space
from raysearch._trainable.user_code import find_trainable
from raysearch._worker.errors import failure_of
from raysearch._worker.messages import Cause, Completed, Failed, Paused
from support import contents, reports_of, runner_for, segment_of

PARAMS = {
    "noise": 0.5,
    "schedule": {"policy": "step", "base_lr": 0.1, "gamma": 0.5, "step_size": 4},
}


def run(runner, params=PARAMS, stop=18, **resume):
    return reports_of(runner, params, stop, seed=1, **resume)


def curve(results):
    return [(r.report.step, r.report.metrics["loss"], r.report.curves) for r in results]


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
    assert contents(rest[-1].checkpoint) == contents(fresh[-1].checkpoint)


def test_a_segment_ends_paused_or_complete(space):
    ends = [[*runner_for(space).run(segment_of({}, stop))][-1] for stop in (2, 18)]
    assert ends == [Paused(), Completed()]


def test_setup_runs_again_only_when_it_must(space):
    line, runner = find_trainable(space.settings.trainable), runner_for(space)
    before, counts = line.setups, []
    for params in ({}, {"noise": 1}, {"width": 2}, {"width": 2, "fault": "raise"}, {"width": 2}):
        list(runner.run(segment_of(params, 2)))
        counts.append(line.setups - before)
    assert counts == [1, 1, 2, 2, 3]


def test_it_logs_the_rate_that_was_applied(space):
    rates = [point for r in run(runner_for(space), stop=10) for point in r.report.curves["lr"]]
    assert rates == [(step, 0.1 * 0.5 ** (step // 4)) for step in range(10)]


@pytest.mark.parametrize(
    ("fault", "cause", "error"),
    [
        ("raise", Cause.CODE, "ValueError: [bold]broken[/bold] on purpose"),
        ("exit", Cause.CODE, "SystemExit: 3"),
        ("nan", Cause.DIVERGED, "loss became nan by step 4"),
    ],
)
def test_a_fault_ends_the_trial_with_its_reason(space, fault, cause, error):
    segment = segment_of({"fault": fault, "fault_at": 2}, 18)
    _, end = runner_for(space).run(segment)
    assert end == Failed(error, cause)
    output = segment.files.output.read_text()
    assert output.startswith("evaluating\n")
    assert ("line.py" in output) == (cause == Cause.CODE)


def test_a_missing_metric_offers_the_nearest(toy):
    (end,) = runner_for(load_space("line.yml", ["metric=los", "mode=min"])).run(segment_of({}, 2))
    assert "Did you mean 'loss'" in end.error


def test_a_deferred_report_is_of_its_own_step_however_far_training_has_gone(space):
    deferred = run(runner_for(space, defer=True))
    assert len(deferred) > 1 and not deferred[0].checkpoint.weights.exists()
    for late, prompt in zip(deferred, run(runner_for(space)), strict=True):
        assert late.written().pictures == prompt.pictures
        assert contents(late.checkpoint) == contents(prompt.checkpoint)


@pytest.mark.parametrize(
    ("overrides", "drawn"),
    [
        (["mode=max"], [2]),
        (["mode=max", "checkpoints.keep=all"], [2, 4, 6]),
        (["mode=max", "search.score=last"], [6]),
        ([], [2, 4, 6]),
    ],
)
def test_pictures_are_drawn_for_kept_reports_only_and_leave_no_trace(toy, overrides, drawn):
    plain = run(runner_for(load_space("line.yml")), {}, 6)
    source = (toy / "line.py").read_text()
    drawing = "    def pictures(self):\n"
    (toy / "line.py").write_text(source.replace(drawing, f"{drawing}        noise.draw()\n"))
    results = run(runner_for(load_space("line.yml", overrides)), {}, 6)
    assert [r.report.step for r in results if r.pictures] == drawn
    assert [r.report.metrics for r in results] == [r.report.metrics for r in plain]


def test_a_resumed_trial_draws_only_once_it_beats_its_score(space):
    (first,) = run(runner_for(space), {}, 2)
    segment = segment_of({}, 4, start=2, checkpoint=first.checkpoint)
    for best_loss, draws in ((0.0, False), (9.0, True)):
        result = next(runner_for(space).run(replace(segment, best_loss=best_loss)))
        assert bool(result.pictures) == draws


@pytest.mark.parametrize(
    "error",
    [
        "OutOfMemoryError: tried to allocate 2 GiB",
        "RuntimeError: CUDA error: out of memory",
        "RuntimeError: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate",
        "RuntimeError: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "RuntimeError: CUDA driver error: out of memory",
        "RuntimeError: FIND was unable to find an engine to execute this computation",
    ],
)
def test_running_out_of_gpu_memory_is_told_from_other_errors(error):
    assert failure_of(error) == Failed(error, Cause.OUT_OF_MEMORY, needs_restart=False)
    assert failure_of("RuntimeError: CUDA error: illegal access").needs_restart
    assert failure_of("ValueError: no").cause == Cause.CODE
