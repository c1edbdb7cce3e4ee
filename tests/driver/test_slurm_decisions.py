"""What a study asks of SLURM, and when. `tests/real_ray/test_slurm.py` runs it on a real one."""

import logging
import os
from contextlib import closing
from dataclasses import replace

import pytest

from raysearch import InputError
from raysearch._driver.local import LocalBackend
from raysearch._driver.loop import MainLoop
from raysearch._launch import dry_run
from raysearch._ray.slurm import queue
from raysearch._ray.slurm.autoscaler import Autoscaler, Status
from raysearch._ray.slurm.options import ComputeNode, as_arguments, job_options
from raysearch._space.loading import load_space
from raysearch._space.settings import Resources
from raysearch._terminal.progress import Progress
from raysearch._worker.job import Job
from support import driver_of

RUNNING, QUEUED = Status("RUNNING"), Status("PENDING", "Priority")
CPU_NODES = [ComputeNode("a", cpus=64, gpus=0)]
GPU_NODES = [*CPU_NODES, ComputeNode("b", cpus=64, gpus=4)]


def holding(most, **jobs):
    """An autoscaler whose jobs were submitted at 0, and had these states 1 s later."""
    autoscaler = Autoscaler(most)
    for job in jobs:
        autoscaler.note_submitted(job, now=0)
    assert autoscaler.note_queue(jobs, asked_at=1) == {}
    return autoscaler


def test_jobs_are_submitted_only_while_a_trial_waits_and_queued_ones_count():
    autoscaler = holding(4, a=RUNNING, b=QUEUED)
    assert autoscaler.jobs_to_submit(trial_waits=False, now=2) == 0
    assert autoscaler.jobs_to_submit(trial_waits=True, now=2) == 2
    assert str(autoscaler) == "SLURM: 1 job running, 1 queued (Priority)"


@pytest.mark.parametrize(
    "state", ["TIMEOUT", "PREEMPTED", "CANCELLED", "COMPLETING", "SUSPENDED", "NODE_FAIL", None]
)
def test_a_job_that_ends_is_replaced_at_once(state):
    autoscaler = holding(2, a=RUNNING, b=RUNNING)
    autoscaler.note_worker("a")
    listed = {"b": RUNNING} | ({"a": Status(state)} if state else {})
    ((job, status),) = autoscaler.note_queue(listed, asked_at=9).items()
    assert job == "a" and not autoscaler.has_failed(job, status)
    autoscaler.forget(job)
    assert autoscaler.jobs_to_submit(trial_waits=True, now=9) == 1


def test_a_listing_says_nothing_of_a_job_that_was_submitted_after_it():
    (autoscaler := Autoscaler(1)).note_submitted("a", now=5)
    assert autoscaler.note_queue({}, asked_at=4) == {}


@pytest.mark.parametrize(("queued_s", "kept_s"), [(2, 30), (200, 200), (7200, 600)])
def test_an_idle_job_is_kept_for_about_as_long_as_it_queued(queued_s, kept_s):
    autoscaler = holding(2, a=QUEUED, b=QUEUED)
    for asked_at in (queued_s, 9000):
        autoscaler.note_queue({"a": RUNNING, "b": RUNNING}, asked_at)
    autoscaler.note_demand(busy=["a", "b"], trial_waits=False, now=10_000)
    autoscaler.note_demand(busy=["a"], trial_waits=False, now=10_000 + kept_s)
    assert autoscaler.idle_jobs(now=10_000 + kept_s) == []
    assert autoscaler.idle_jobs(now=10_001 + kept_s) == ["b"]


def test_a_queued_job_keeps_its_place_only_while_trials_wait():
    autoscaler = holding(2, a=RUNNING, b=QUEUED)
    autoscaler.note_demand(busy=["a"], trial_waits=True, now=5000)
    assert autoscaler.idle_jobs(now=5001) == []
    autoscaler.note_demand(busy=["a"], trial_waits=False, now=6000)
    assert autoscaler.idle_jobs(now=6000) == ["b"]


@pytest.mark.parametrize(("limit_s", "saves_at"), [(28_800, 28_680), (180, 135)])
def test_trials_save_shortly_before_their_jobs_time_is_up(limit_s, saves_at):
    autoscaler = holding(3, unlimited=RUNNING, a=QUEUED, b=QUEUED)
    limited = {"a": Status("RUNNING", "", limit_s), "b": Status("PENDING", "", limit_s)}
    autoscaler.note_queue(limited | {"unlimited": RUNNING}, asked_at=1000)
    for job in ("a", "unlimited"):
        autoscaler.note_worker(job)
    assert autoscaler.expiring_jobs(now=1000 + saves_at) == []
    assert autoscaler.expiring_jobs(now=1001 + saves_at) == ["a"]


def test_jobs_that_never_get_a_worker_end_the_study_unless_another_works():
    broken, working = holding(4, a=QUEUED), holding(4, a=RUNNING)
    assert broken.has_failed("a", Status("FAILED")) and broken.has_failed("a", Status("TIMEOUT"))
    assert broken.has_failed("a", Status("COMPLETING", "NonZeroExitCode"))
    assert not any(broken.has_failed("a", Status(s)) for s in ("PREEMPTED", "COMPLETING"))
    working.note_worker("a")
    for _ in range(3):
        assert not broken.has_given_up
        broken.note_failure(now=10)
        working.note_failure(now=10)
    assert broken.has_given_up and not working.has_given_up
    assert [working.jobs_to_submit(True, now) for now in (69, 70)] == [0, 3]


@pytest.mark.parametrize(
    ("jobs", "slurm_answers", "gives_up"),
    [({}, True, True), ({}, False, False), ({"a": QUEUED}, True, False)],
    ids=["for good", "an outage", "a limit on jobs"],
)
def test_later_refusals(jobs, slurm_answers, gives_up):
    autoscaler = holding(4, **jobs)
    for now in (0, 60, 120):
        autoscaler.note_refusal(slurm_answers, now)
    assert autoscaler.has_given_up == gives_up
    assert autoscaler.jobs_to_submit(trial_waits=True, now=121) == 0


@pytest.mark.parametrize(
    ("nodes", "resources", "slurm", "expected"),
    [
        (GPU_NODES, {}, {"jobs": 4, "time": "8h"}, "--time=480 --gres=gpu:1 --cpus-per-task=4"),
        (CPU_NODES, {}, {"time": "90s"}, "--time=2 --cpus-per-task=1"),
        ([ComputeNode("a", 16, 8)], {}, {}, "--gres=gpu:1 --cpus-per-task=2"),
        (GPU_NODES, {"gpus": 0, "cpus": 3}, {}, "--cpus-per-task=3"),
        (CPU_NODES, {"gpus": 1}, {}, "--gres=gpu:1 --cpus-per-task=4"),
        (GPU_NODES, {"workers": 2}, {}, "--gres=gpu:2 --cpus-per-task=8"),
        (GPU_NODES, {"gpus": 0.25, "cpus": 2}, {}, "--gres=gpu:1 --cpus-per-task=8"),
        (GPU_NODES, {}, {"gres": "gpu:a100:2"}, "--gres=gpu:a100:2 --cpus-per-gpu=4"),
        (GPU_NODES, {}, {"gres": "tmp:9G", "exclusive": True}, "--gres=tmp:9G,gpu:1 --exclusive"),
        (GPU_NODES, {"cpus": 2}, {"gpus": 4}, "--gpus=4 --cpus-per-gpu=2"),
        (GPU_NODES, {}, {"gpus": 1, "cpus_per_task": 9}, "--gpus=1 --cpus-per-task=9"),
        (
            [],
            {},
            {"partition": ["a", "b"], "exclusive": False},
            "--partition=a,b --cpus-per-task=1",
        ),
    ],
)
def test_what_a_job_asks_for(nodes, resources, slurm, expected):
    options = job_options(Resources(**resources, slurm=slurm), nodes)
    assert " ".join(as_arguments(options)) == expected


@pytest.mark.parametrize(
    ("time", "sent"), [("1h30m", "90"), ("8:00:00", "8:00:00"), ("2-12", "2-12"), ("2d", "2880")]
)
def test_the_settings_survive_being_stored(toy, time, sent):
    space = load_space("line.yml", [f"resources.slurm={{time: {time}, mem-per-cpu: 4G, nodes: 1}}"])
    (toy / "stored.yml").write_text(space.to_yaml())
    stored = load_space("stored.yml").settings.resources.slurm
    assert stored.sbatch_options == {"time": sent, "mem-per-cpu": "4G", "nodes": "1"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("{time: 60}", r"resources.slurm.time: '60' is not a time. Write it as 90s, 45m"),
        ("{jobs: 0}", "resources.slurm.jobs"),
        ("{nodes: 2}", r"resources.slurm.nodes: .*raise `jobs`"),
        ("{output: a.log}", "resources.slurm.output: cannot be set"),
        ('{comment: "a\\nrm b"}', "resources.slurm.comment: should be one line"),
        ("{p: gpu}", "resources.slurm.p: should be a long option of sbatch"),
    ],
)
def test_settings_that_are_refused(toy, given, message):
    with pytest.raises(InputError, match=message):
        load_space("line.yml", [f"resources.slurm={given}"])


@pytest.mark.parametrize(
    ("address", "message"), [(None, "there is no `sbatch` here"), ("auto", "Leave out --address")]
)
def test_a_study_that_cannot_submit_jobs_is_refused(toy, monkeypatch, address, message):
    monkeypatch.setenv("PATH", str(toy))
    with pytest.raises(InputError, match=message):
        dry_run(load_space("line.yml", ["resources.slurm.jobs=2"]), None, address)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Puts a shell script on the PATH, in place of one of SLURM's commands."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)

    return install


def test_the_default_partitions_gpus_are_counted(command):
    rows = ["a*|n1|64|gpu:2080ti:4(S:0-1),shard:8", "a*|n2|8|gpu:1,gpu:v100:2", "a*|n3|4|(null)"]
    command("sinfo", "cat <<E\nCLUSTER: x\n" + "\n".join([*rows, "b|n4|8|gpu:8"]) + "\nE")
    assert queue.list_partition(Resources(slurm={})) == [("n1", 64, 4), ("n2", 8, 3), ("n3", 4, 0)]


def test_the_queue_is_read_and_an_outage_ends_no_job(command, tmp_path):
    jobs = queue.Queue("study", tmp_path, {})
    command("squeue", "echo '1|RUNNING|1-02:03:04|None'; echo '2|PENDING|UNLIMITED|Priority'")
    assert jobs.list_jobs() == {"1": Status("RUNNING", "", 93_784), "2": QUEUED}
    command("squeue", "exit 1")
    assert jobs.list_jobs() is None


def test_a_job_inherits_neither_the_drivers_own_job_nor_overruled_defaults(
    command, tmp_path, monkeypatch
):
    dropped = ["SLURM_MEM_PER_NODE", "CUDA_VISIBLE_DEVICES", "SBATCH_TIMELIMIT", "SBATCH_JOB_NAME"]
    kept = ["SLURM_CONF", "SBATCH_ACCOUNT"]
    for name in dropped + kept:
        monkeypatch.setenv(name, "1")
    command("srun", "")
    command("sbatch", f"env >{tmp_path}/variables; echo Submitted batch job 7")
    assert queue.Queue("study", tmp_path, {"time": "5"}).submit(print) == "7"
    names = {line.partition("=")[0] for line in (tmp_path / "variables").read_text().splitlines()}
    assert names & {*dropped, *kept} == {*kept}


class Growing(LocalBackend):
    """Has no slot at first, and gets one more, up to two, whenever a trial waits."""

    count = 0

    def plan(self):
        return replace(super().plan(), count=self.count, may_grow=self.count < 2)

    def scale(self, busy, trial_waits):
        if trial_waits and len(busy) == self.count:
            self.count = min(2, self.count + 1)


@pytest.mark.parametrize(("trials", "slots"), [(1, 1), (4, 2)])
def test_the_main_loop_tells_a_backend_whether_trials_wait(toy, monkeypatch, trials, slots):
    monkeypatch.setattr("raysearch._driver.loop._TICK_S", 0)
    driver = driver_of(f"budget.trials={trials}", "search.early_stopping=false")
    with closing(Growing(Job.of(driver.space, True))) as backend:
        MainLoop(driver, backend).run(driver.next_segment())
    assert backend.count == slots
    assert [trial.state for trial in driver.store.view().trials] == ["complete"] * trials


def test_progress_shows_each_change_of_the_queue_and_no_trial_that_waits(toy, caplog):
    caplog.set_level(logging.INFO, "raysearch")
    with Progress(driver := driver_of(slots=2)) as progress:
        running, _ = driver.next_segment(), driver.next_segment()
        progress.update({}, False, "SLURM: 0 jobs running, 2 queued")
        for _ in range(2):
            progress.update({running.trial: 3}, True, "SLURM: 1 job running, 1 queued")
    assert [line.partition("  [")[0] for line in caplog.messages if "SLURM" in line] == [
        "Waiting for a worker. SLURM: 0 jobs running, 2 queued",
        f"{running.trial} at step 3. SLURM: 1 job running, 1 queued",
    ]
