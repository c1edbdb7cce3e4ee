"""Studies on a real SLURM, which `make test-cluster` runs.

The driver runs on one machine, the login node. SLURM's daemons and the jobs run on the other, which
cannot see the project's folder. The daemons keep their settings and state in a temporary folder.
"""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import raysearch
from raysearch._space.loading import load_space
from raysearch._study.results.study import read_study
from support import RAYSEARCH, TOY, assert_unbroken, wait_for
from two_machines import HEAD, OTHER, Network

pytestmark = pytest.mark.cluster

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=2
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=cpu1 NodeHostname=cpu1 NodeAddr={address} Port=6818 CPUs=2
NodeName=gpu1 NodeHostname=gpu1 NodeAddr={address} Port=6819 CPUs=2 Gres=gpu:2
PartitionName=cpu Nodes=cpu1 Default=YES
PartitionName=gpu Nodes=gpu1
"""
NVIDIA_SMI = """#!/bin/sh
case "$1" in *index*) for n in 0 1; do echo "$n, GPU-$n, 16384 MiB, 580.65, Pretend"; done; esac
"""
# It trains for as long as a file lies in the home folder, and ends well at SIGTERM, as Lightning does.
PROGRAM = """
import os, pathlib, signal, sys, time
home, x = pathlib.Path.home(), float(sys.argv[1])
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
gpus = len(os.environ["CUDA_VISIBLE_DEVICES"].split())
for step in 1, 2:
    print(f"loss: {x / step} gpus: {gpus} is_a_rank: {int('SLURM_PROCID' in os.environ)}", flush=True)
    (home / f"at-{x:g}-in-{os.environ['SLURM_JOB_ID']}").touch()
    while (home / f"hold-{x:g}").exists():
        time.sleep(0.1)
"""
PROGRAM_SPACE = """
command: [python, train.py, '${params.x}']
steps: 2
search: {sampler: grid, early_stopping: false}
params: {x: {choice: [1, 2, 3]}}
"""
CLIENT = """
import sys, ray
try:
    ray._raylet.GcsClient(address=sys.argv[1]).get_all_node_info(timeout=20)
    print("admitted")
except Exception as error:
    print(type(error).__name__, error)
"""


class Slurm(Network):
    def build(self):
        super().build()
        (folder := self.scratch / "slurm").mkdir()
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(
            SLURM_CONF.format(host=host, address=OTHER, folder=folder)
        )
        (folder / "gres.conf").write_text("NodeName=gpu1 Name=gpu File=/dev/zero,/dev/full\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "nvidia-smi").write_text(NVIDIA_SMI)
        (folder / "nvidia-smi").chmod(0o755)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "munge.key").chmod(0o600)
        self.env |= {"SLURM_CONF": str(folder / "slurm.conf")}
        self.env |= {"PATH": f"{folder}:{os.environ['PATH']}", "XDG_CACHE_HOME": ""}
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munged = [f"--{option}={folder}/munge.{name}" for option, name in files.items()]
        with (folder / "daemons.log").open("w") as log:
            self.popen(OTHER, ["munged", "--foreground", "--force", *munged], stderr=log)
            wait_for((folder / "munge.socket").exists, 60)
            for command in ("slurmctld -D", "slurmd -D -N cpu1", "slurmd -D -N gpu1"):
                self.popen(OTHER, command.split(), stdout=log, stderr=log)
        wait_for(lambda: self.run("sinfo -hN -o %T").split() == ["idle"] * 2, 60)

    def run(self, command):
        process = self.popen(OTHER, command.split(), stdout=subprocess.PIPE, text=True)
        return process.communicate()[0]

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return sorted(self.run(f"squeue -h -o %i -t {states}").split())

    def tune(self, file, *arguments):
        self.log, self.study = file.with_suffix(".log"), file.with_suffix("")
        with self.log.open("w") as log:
            command = [*RAYSEARCH, "tune", file, *arguments, "--out", self.study]
            self.driver = self.popen(HEAD, command, stdout=log, stderr=log)

    def wait_for(self, condition):
        """Wait for something that is to happen while the study runs."""
        result = wait_for(lambda: self.driver.poll() is not None or condition(), 600)
        assert self.driver.poll() is None, self.log.read_text()
        return result

    def ends_with(self, status):
        assert self.driver.wait(900) == status, self.log.read_text()
        return self.log.read_text()

    def job_at(self, mark):
        """Return the job in which a trial has last left this mark."""
        marks = sorted(self.scratch.glob(f"at-{mark}-in-*"), key=lambda f: f.stat().st_mtime_ns)
        return marks[-1].name.rpartition("-")[2] if marks else None

    def times_made(self, steps):
        marks = (self.scratch.glob(f"at-{step}-in-*") for step in range(steps))
        return [sum(file.stat().st_size for file in files) for files in marks]

    def assert_nothing_is_left(self, seconds=30):
        wait_for(lambda: not self.jobs(), seconds)
        daemons = {"munged", "slurmctld", "slurmd", "slurmscriptd"}
        wait_for(lambda: {name_of(process) for process in self.processes(OTHER)} <= daemons, 30)

    @property
    def private_folders(self):
        return list(self.scratch.glob(".cache/raysearch/slurm/*"))


def name_of(process):
    with suppress(psutil.NoSuchProcess):
        return process.name()


@pytest.fixture
def slurm(tmp_path):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        pytest.skip("it needs Debian's slurmctld, slurmd, slurm-client and munge")
    with Slurm.built(hidden=tmp_path) as slurm:
        yield slurm


@pytest.fixture
def program(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    (file := tmp_path / "program.yml").write_text(PROGRAM_SPACE)
    return file


def write_toy(folder, pause):
    """The toy leaves a mark for each step that it makes, and then runs the line `pause`."""
    shutil.copytree(TOY, folder, dirs_exist_ok=True)
    marks = f"""
        job = int(os.environ["SLURM_JOB_ID"])
        with (Path.home() / f"at-{{step}}-in-{{job}}").open("a") as mark:
            mark.write("x")
        {pause}
"""
    source = (folder / "line.py").read_text()
    (folder / "line.py").write_text(source.replace("\n        self.obey_files(step)\n", marks))


def assert_as_without_slurm(study, folder, *settings):
    shutil.copy(TOY / "line.py", folder)
    assert_unbroken(read_study(study.path), load_space(folder / "line.yml", settings))


def test_a_study_loses_nothing_when_one_job_is_cancelled_and_one_times_out(slurm, tmp_path):
    write_toy(tmp_path, "while step == 9 and job <= 2: time.sleep(0.1)")
    settings = ["budget.trials=4", "search.early_stopping=false", "resources.max_silence=1h"]
    slurm.tune(tmp_path / "line.yml", *settings, "resources.slurm={jobs: 2, time: 1h}")
    slurm.wait_for(lambda: len(list(slurm.scratch.glob("at-9-in-*"))) == 2)
    assert slurm.run("squeue -h -o %i,%l -S i").split() == ["1,1:00:00", "2,1:00:00"]

    slurm.run("scontrol update JobId=2 TimeLimit=1")
    # Its replacement must not finish the study before the other job's time is up.
    slurm.run("scontrol update PartitionName=cpu State=DOWN")
    slurm.run("scancel 1")
    slurm.wait_for(lambda: slurm.jobs("TIMEOUT") == ["2"])
    slurm.wait_for(lambda: "0 jobs running, 2 queued (PartitionDown)" in slurm.log.read_text())
    slurm.run("scontrol update PartitionName=cpu State=UP")

    output = slurm.ends_with(0)
    assert slurm.jobs() == []
    slurm.assert_nothing_is_left()
    assert not slurm.private_folders
    assert output.count("resumes from its last report") == 2
    study = raysearch.load(slurm.study)
    assert [trial.state for trial in study.trials] == ["complete"] * 4
    assert all(trial.checkpoint.is_file() for trial in study.trials)
    # The last reports were at step 8. Every step was made in a job, and none before it twice.
    assert slurm.times_made(steps=18) == [4] * 8 + [6] * 2 + [4] * 8
    assert_as_without_slurm(study, tmp_path, *settings)


def test_a_trial_saves_between_two_reports_when_its_jobs_time_is_nearly_up(slurm, tmp_path):
    write_toy(tmp_path, "time.sleep(1 if job == 1 else 0)")
    settings = ["budget.trials=1", "steps=400", "report_every=400"]
    slurm.tune(tmp_path / "line.yml", *settings, "resources.slurm={time: 3m}")
    assert "Job 1 is given back, since its time is nearly up" in slurm.ends_with(0)
    assert (slurm.job_at(0), slurm.job_at(399)) == ("1", "2")
    assert slurm.times_made(steps=400) == [1] * 400
    slurm.assert_nothing_is_left()
    assert_as_without_slurm(raysearch.load(slurm.study), tmp_path, *settings)


def test_a_program_gets_gpus_survives_sigterm_and_gives_idle_jobs_back(slurm, program):
    for x in (1, 2, 3):
        (slurm.scratch / f"hold-{x}").touch()
    slurm.tune(program, "resources.slurm={jobs: 3, partition: gpu, time: 8h, comment: a b}")
    slurm.wait_for(lambda: len(list(slurm.scratch.glob("at-*"))) == 2)
    assert set(slurm.run("squeue -h -o %P,%b,%l,%k").splitlines()) == {"gpu,gres:gpu:1,8:00:00,a b"}
    slurm.wait_for(lambda: "SLURM: 2 jobs running, 1 queued (Resources)" in slurm.log.read_text())

    x = next(x for x in (1, 2, 3) if slurm.job_at(x))
    slurm.run(f"scancel {(cancelled := slurm.job_at(x))}")
    for other in {1, 2, 3} - {x}:
        (slurm.scratch / f"hold-{other}").unlink()
    slurm.wait_for(lambda: slurm.job_at(x) != cancelled)
    slurm.wait_for(lambda: slurm.jobs() == [slurm.job_at(x)])
    assert "is given back" in slurm.log.read_text()

    (slurm.scratch / f"hold-{x}").unlink()
    slurm.ends_with(0)
    slurm.assert_nothing_is_left()
    trials = raysearch.load(slurm.study).trials
    assert sorted((trial.score, trial.steps) for trial in trials) == [(0.5, 2), (1, 2), (1.5, 2)]
    assert {(trial.metrics["gpus"], trial.metrics["is_a_rank"]) for trial in trials} == {(1, 0)}


def start_one_job_and_queue_another(slurm, program):
    for x in (1, 2, 3):
        (slurm.scratch / f"hold-{x}").touch()
    slurm.tune(program, "resources={cpus: 2, slurm: {jobs: 2}}")
    slurm.wait_for(lambda: list(slurm.scratch.glob("at-*")))
    assert (slurm.jobs("RUNNING"), slurm.jobs("PENDING")) == (["1"], ["2"])


def test_the_token_is_needed_and_private_and_kill_9_leaves_no_job(slurm, program):
    assert slurm.env["RAY_AUTH_MODE"] == "disabled"  # which is not obeyed
    start_one_job_and_queue_another(slurm, program)
    (folder,) = slurm.private_folders
    token = (folder / "token").read_bytes()
    assert [path.stat().st_mode & 0o077 for path in (folder, folder / "token")] == [0, 0]

    shown = []
    for process in [*slurm.processes(HEAD), *slurm.processes(OTHER)]:
        with suppress(psutil.NoSuchProcess):
            shown += [*process.cmdline(), *process.environ().values()]
    shown = " ".join(shown)
    assert token.decode() not in shown
    address = re.search(rf"--address=({HEAD}:\d+)", shown)[1]

    def connect(**variables):
        command, env = [sys.executable, "-c", CLIENT, address], slurm.env | variables
        client = slurm.popen(OTHER, command, env=env, stdout=subprocess.PIPE, text=True)
        return client.communicate()[0]

    assert "admitted" in connect(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(folder / "token"))
    assert "AuthenticationError" in connect(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="0" * 64)
    assert "AuthenticationError" in connect(RAY_AUTH_MODE="disabled")
    # These hold the study with its MLflow store, the jobs' scripts and logs, and SLURM's own state.
    files = [file for root in (program.parent, slurm.scratch) for file in root.rglob("*")]
    assert [f for f in files if f.is_file() and token in f.read_bytes()] == [folder / "token"]

    slurm.driver.kill()
    slurm.assert_nothing_is_left()
    assert slurm.run("squeue -h -t all -j 2 -o %T,%M").strip() == "CANCELLED,0:00"
    wait_for(lambda: not slurm.private_folders and not slurm.processes(HEAD), 30)


def test_no_job_is_left_when_the_drivers_machine_vanishes(slurm, program):
    start_one_job_and_queue_another(slurm, program)
    subprocess.run(["ip", "-n", slurm.names[HEAD], "addr", "flush", "dev", "eth0"], check=True)
    processes = slurm.processes(HEAD)
    for signal in (psutil.Process.suspend, psutil.Process.kill):  # so that none can clear up
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                signal(process)
    slurm.assert_nothing_is_left(seconds=120)
    assert slurm.run("squeue -h -t all -j 2 -o %T,%M").strip() == "CANCELLED,0:00"


@pytest.mark.parametrize("dry", [[], ["--dry-run"]], ids=["tune", "dry-run"])
def test_a_refusal_is_shown_in_slurms_words(slurm, program, dry):
    slurm.tune(program, "resources.slurm={partition: nope}", *dry)
    assert "invalid partition specified: nope" in slurm.ends_with(2)
    assert not slurm.jobs("all") and not slurm.private_folders


def test_jobs_that_cannot_start_end_the_study_and_say_why(slurm, program):
    slurm.env["XDG_CACHE_HOME"] = str(program.parent / ".cache")
    slurm.tune(program, "resources.slurm={jobs: 3}")
    assert "set XDG_CACHE_HOME to a folder that they share" in slurm.ends_with(1)
    slurm.assert_nothing_is_left()
