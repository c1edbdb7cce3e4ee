import pytest
from typer.testing import CliRunner

from raysearch import InputError
from raysearch._base.tunnel import tunnel_command
from raysearch._commands.cli import app
from raysearch._driver.slots.resources import Machine, plan_slots, this_machine
from raysearch._space.loading import load_space
from raysearch._space.settings import Settings
from raysearch._worker.job import Job


def plan(machines, budget=None, may_grow=False, **resources):
    settings = Settings(command=["x"], resources=resources, budget=budget or {})
    return plan_slots(settings, [Machine(*machine) for machine in machines], may_grow)


@pytest.mark.parametrize(
    ("machines", "resources", "expected"),
    [
        ([(2, 0)], {}, (2, 1, 0)),
        ([(16, 0)], {}, (4, 4, 0)),
        ([(16, 0)], {"max_concurrent": 8}, (8, 2, 0)),
        ([(16, 0)], {"cpus": 3}, (5, 3, 0)),
        ([(16, 2)], {}, (2, 8, 1)),
        ([(16, 2)], {"gpus": 0.3}, (6, 2, 0.3)),
        ([(2, 1)], {"gpus": 0.25}, (4, 0.5, 0.25)),
        ([(16, 2)], {"gpus": 0}, (4, 4, 0)),
        ([(64, 0), (8, 4), (8, 1)], {}, (5, 2, 1)),
        ([(16, 0)], {"workers": 2}, (4, 2, 0)),
        ([(16, 4)], {"workers": 2}, (2, 4, 1)),
        ([(4, 1), (4, 1), (4, 1)], {"workers": 2}, (1, 4, 1)),
        ([(16, 5)], {"gpus": 2}, (2, 8, 2)),
        ([(2, 0)], {"budget": {"trials": 1}}, (1, 2, 0)),
    ],
)
def test_slots(machines, resources, expected):
    found = plan(machines, **resources)
    assert (found.count, found.cpus, found.gpus) == expected


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"gpus": 1}, "no GPU is visible"),
        ({"cpus": 3}, "only 2 CPUs"),
        ({"workers": 3}, "room for only 2"),
    ],
)
def test_what_can_never_fit(resources, message):
    with pytest.raises(InputError, match=message):
        plan([(2, 0)], **resources)


@pytest.mark.parametrize(
    ("machines", "resources", "expected"),
    [
        ([(4, 0)], {"gpus": 1}, (1, 1, 1)),
        ([(0, 0)], {"gpus": 1, "max_concurrent": 3, "cpus": 4}, (3, 4, 1)),
        ([(0, 0), (8, 1)], {"max_concurrent": 3}, (3, 8, 1)),
        ([(0, 0), (8, 1)], {"gpus": 1, "workers": 4}, (1, 1, 1)),
        ([(0, 0)], {"gpus": 0}, (1, 1, 0)),
    ],
)
def test_on_a_cluster_what_is_asked_for_is_a_demand(machines, resources, expected):
    found = plan(machines, may_grow=True, **resources)
    assert (found.count, found.cpus, found.gpus) == expected


def test_an_empty_cluster_must_be_told_what_to_add():
    with pytest.raises(InputError, match=r"autoscaler add it, set resources\.gpus"):
        plan([(0, 0)], may_grow=True)


def test_only_auto_packs_and_within_the_cores_and_the_budget():
    cases = [({}, 16), ({}, 3), ({"gpus": 1}, 16), ({"max_concurrent": 1}, 16)]
    assert [plan([(cpus, 1)], **asked).most_per_gpu for asked, cpus in cases] == [6, 3, 1, 1]


def test_a_batch_job_uses_only_what_it_was_granted(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr("raysearch._base.gpus.usable", lambda: (["a", "b"], []))
    job = {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "12", "SLURM_CPUS_PER_TASK": "6"}
    monkeypatch.setattr("os.environ", job)
    assert this_machine(Settings()) == Machine(6, 0)
    job["CUDA_VISIBLE_DEVICES"] = "0,3"
    assert this_machine(Settings()) == Machine(6, 2)


@pytest.mark.parametrize(
    ("overrides", "compiles"),
    [
        ([], False),
        (["steps=5000", "budget={trainings: 5}"], None),
        (["steps=5000", "budget={trainings: 5, time: 10m}"], False),
        (["budget={time: 1h}"], None),
        (["resources.compile=true"], True),
    ],
)
def test_only_a_long_study_compiles(toy, overrides, compiles):
    assert Job.of(load_space("line.yml", overrides), True).compile is compiles


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["line.yml", "resources.workers=2"], "Line does not split its batches"),
        (["line.yml", "resources={workers: 2, gpus: 0.5}"], "cannot share a GPU"),
        (["cyclegan", "resources.workers=2", "params.batch=1"], "cannot share a batch of 1"),
        (["line.yml", "--out", "runtime_resources/working_dir_files/x/s"], "which Ray deletes"),
        (["line.yml", "--address", "ray://127.0.0.1:10001"], "ray job submit"),
    ],
)
def test_what_cannot_work_is_refused_before_ray_starts(toy, arguments, message):
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, ["tune", *arguments, "--dry-run"], catch_exceptions=False)


def test_fetch_opens_every_choice(toy):
    with (toy / "line.py").open("a") as file:
        file.write(
            "\n    check = classmethod(lambda cls, params, metric: [f'got {params.label}'])\n"
        )
    result = CliRunner().invoke(app, ["fetch", "line.yml", "params.label={choice: [a, b]}"])
    assert {"got a", "got b"} <= set(result.stdout.splitlines())


def test_the_ssh_line(monkeypatch):
    monkeypatch.setattr("os.environ", session := {"LOGNAME": "me"})
    monkeypatch.setattr("socket.gethostname", lambda: "gpu7")
    assert tunnel_command(8265) is None
    session["SSH_CONNECTION"] = "192.0.2.1 5000 192.0.2.9 2222"
    assert tunnel_command(8265) == "ssh -N -L 8265:127.0.0.1:8265 -p 2222 me@192.0.2.9"
    session["SLURM_JOB_ID"] = "7"
    assert tunnel_command(80) == "ssh -N -L 80:127.0.0.1:80 -J me@192.0.2.9:2222 me@gpu7"
