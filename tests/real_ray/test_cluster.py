"""Studies on several workers and nodes. They take minutes, so `make test-cluster` runs them apart.

Each node is a network namespace with no route out. The second cannot see the project's folder.
"""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import raysearch
from raysearch._space.loading import load_space
from support import RAYSEARCH, TOY, cli, reports_of, runner_for, wait_for
from two_machines import HEAD, OTHER, Network

pytestmark = pytest.mark.cluster

FAKE_HEAD = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
RAY = str(Path(sys.executable).with_name("ray"))
SHARED = """
import os, torch, raysearch

class Shared(raysearch.Trainable):
    class Params(raysearch.Params):
        lr: float = 0.1
        fault: bool = False
    resettable = ("lr", "fault")

    @classmethod
    def check_workers(cls, params, workers):
        pass

    def reset(self, params, seed):
        self.params, self.net = params, torch.nn.Linear(3, 1)
        self.optimizer = torch.optim.SGD(self.net.parameters(), params.lr)
        self.fast = raysearch.FastStep(self.update, [self.net], [self.optimizer], batch=5)

    def step(self, step):
        if self.params.fault and torch.distributed.get_rank() == 1:
            raise ValueError("only the second worker")
        return self.fast(self.fast.shard(torch.randn(5, 3)))

    def update(self, x):
        loss = (self.net(x) - x.sum(1, keepdim=True)).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss}

    def evaluate(self):
        torch.rand(1)  # the other worker's draws must keep in step all the same
        workers = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
        return {"loss": (self.net.weight - 1).square().sum().item(), "workers": workers}

    def state_dict(self):
        return self.net.state_dict()

    def load_state_dict(self, state):
        self.net.load_state_dict(state)
"""
SPACE = """
trainable: shared.py:Shared
steps: 8
report_every: 2
budget: {trials: 5}
resources: {workers: 2, gpus: 0}
params: {lr: {loguniform: [0.01, 0.2]}}
"""


def assert_as_alone(study, file):
    space, trained = load_space(file), [trial for trial in study.trials if trial.steps]
    assert trained
    for trial in trained:
        results = reports_of(runner_for(space), trial.params, trial.steps, trial.seed)
        alone = min(result.report.metrics["loss"] for result in results)
        assert trial.score == pytest.approx(alone, rel=1e-4)


def write_shared(folder):
    (folder / "shared.py").write_text(SHARED)
    (folder / "shared.yml").write_text(SPACE)
    return folder / "shared.yml"


def test_two_local_workers_train_as_one_and_survive_an_error_on_one(tmp_path):
    faulty = ["params.fault={choice: [false], default: true}"]
    result = cli("tune", file := write_shared(tmp_path), *faulty, "--out", tmp_path / "study")
    assert result.returncode == 0, result.stdout + result.stderr
    study = raysearch.load(tmp_path / "study")
    assert "only the second worker" in study.trials[0].error
    assert study.best.metrics["workers"] == 2
    assert_as_alone(study, file)


class RayNetwork(Network):
    def start(self, address):
        head = ["--head", "--include-dashboard=false", f"--temp-dir={self.scratch}"]
        role = head if address == HEAD else [f"--address={HEAD}:6379"]
        own = [f"--node-ip-address={address}", "--num-cpus=1", "--object-store-memory=200000000"]
        assert self.popen(address, [RAY, "start", *role, *own]).wait(180) == 0

    def tune(self, file, *arguments, head=HEAD):
        log, out = file.with_suffix(".log"), file.with_suffix("")
        command = [*RAYSEARCH, "tune", file, *arguments, "--out", out, "--address", f"{head}:6379"]
        with log.open("w") as output:
            return self.popen(HEAD, command, stdout=output, stderr=output), log, out


@pytest.fixture
def network(empty_network):
    empty_network.start(HEAD)
    return empty_network


@pytest.fixture
def empty_network(tmp_path):
    shutil.copytree(TOY, tmp_path, dirs_exist_ok=True)
    with RayNetwork.built(hidden=tmp_path) as network:
        yield network


def test_a_study_takes_in_a_node_and_survives_its_loss(network, tmp_path):
    def workers_in(study):
        with suppress(raysearch.InputError):
            return {trial.metrics.get("pid") for trial in raysearch.load(study).trials} - {None}
        return set()

    # The head's worker is held in trial 0. On the other node the file is not there to hold it.
    (tmp_path / ".wait").touch()
    source = (tmp_path / "line.py").read_text()
    waits = "        time.sleep(0.5)\n        while step > 8 and Path('.wait').exists():\n"
    waits += "            time.sleep(0.1)\n        self.obey_files(step)"
    (tmp_path / "line.py").write_text(source.replace("        self.obey_files(step)", waits))
    patient = "resources.max_silence=1h"  # or trial 0 counts as hung while the node starts
    process, log, study = network.tune(
        tmp_path / "line.yml", "budget.trials=8", "search.early_stopping=false", patient
    )
    wait_for(lambda: process.poll() is not None or workers_in(study), 600)
    network.start(OTHER)
    wait_for(lambda: process.poll() is not None or len(workers_in(study)) == 2, 600)
    assert len(workers_in(study)) == 2, log.read_text()
    network.kill(OTHER)
    (tmp_path / ".wait").unlink()
    assert process.wait(900) == 0, log.read_text()
    assert "resumes from its last report" in log.read_text()
    finished = raysearch.load(study)
    assert [trial.state for trial in finished.trials] == ["complete"] * 8
    assert all(trial.checkpoint.is_file() for trial in finished.trials)
    (tmp_path / "line.py").write_text(source)
    assert_as_alone(finished, tmp_path / "line.yml")


def test_a_trial_spans_two_nodes_and_missing_data_is_named_first(network, tmp_path):
    network.start(OTHER)
    (data := tmp_path / "data").mkdir()
    with (data / "large.bin").open("wb") as file:
        file.truncate(300 * 2**20)
    process, log, study = network.tune(tmp_path / "line.yml", f"params.data={data}")
    assert process.wait(900) == 2
    assert f"Node {OTHER} lacks {data}" in log.read_text()

    process, log, study = network.tune(file := write_shared(tmp_path))
    assert process.wait(900) == 0, log.read_text()
    assert raysearch.load(study).best.metrics["workers"] == 2
    assert not [trial.error for trial in raysearch.load(study).trials if trial.error]
    assert_as_alone(raysearch.load(study), file)

    # The first study has freed the cluster, and so does a trainer that is killed after an error.
    shutil.copy(file, faulty := tmp_path / "faulty.yml")
    process, log, study = network.tune(faulty, "params.fault={choice: [false], default: true}")
    assert process.wait(900) == 0, log.read_text()
    assert "only the second worker" in raysearch.load(study).trials[0].error


def test_an_autoscaler_adds_the_gpu_nodes_that_a_study_asks_for(empty_network, tmp_path):
    """Ray's fake provider starts its nodes as processes beside the head, in its namespace."""
    kinds = {"head": {"CPU": 1}, "gpu": {"CPU": 1, "GPU": 1, "object_store_memory": 10**8}}
    # Ray's wheel lacks the defaults of the type "fake_multinode", so the class is named instead.
    fake = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    provider = {"type": "external", "module": fake}
    provider |= {"use_node_id_as_ip": True, "head_node_id": FAKE_HEAD}
    provider |= dict.fromkeys(
        ("launch_multiple", "disable_node_updaters", "disable_launch_config_check"), True
    )
    config = {"cluster_name": "fake", "provider": provider, "max_workers": 4, "auth": {}}
    config |= {"head_node_type": "ray.head.default", "idle_timeout_minutes": 5, "file_mounts": {}}
    for stage in ("initialization", "setup", "head_setup", "worker_setup"):
        config[f"{stage}_commands"] = []
    config |= {"head_start_ray_commands": [], "worker_start_ray_commands": []}
    config |= {"cluster_synced_files": [], "file_mounts_sync_continuously": False}
    config["available_node_types"] = {
        "ray.head.default": {"resources": kinds["head"], "node_config": {}, "max_workers": 0},
        "gpu": {"resources": kinds["gpu"], "node_config": {}, "max_workers": 4},
    }
    (tmp_path / "cluster.json").write_text(json.dumps(config))
    empty_network.env |= {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD,
    }
    start = [RAY, "start", "--head", "--include-dashboard=false", "--num-cpus=1"]
    start += [f"--temp-dir={empty_network.scratch}", "--object-store-memory=200000000"]
    start += [f"--autoscaling-config={tmp_path / 'cluster.json'}"]
    assert empty_network.popen(HEAD, start).wait(180) == 0
    meeting = empty_network.scratch  # in the project, each trial would see only its own file
    (tmp_path / "run.sh").write_text(
        f'touch {meeting}/on-$PPID; echo "gpu: ${{CUDA_VISIBLE_DEVICES:--1}} loss: $1"\n'
        f"until [ $(ls {meeting}/on-* | wc -l) -ge 2 ]; do sleep 1; done"
    )
    (file := tmp_path / "program.yml").write_text(
        "command: [sh, run.sh, '${params.x}']\nsteps: 1\nbudget: {trials: 4}\n"
        "resources: {gpus: 1, max_concurrent: 2}\nparams: {x: {uniform: [0, 1]}}"
    )
    process, log, study = empty_network.tune(file, head="127.0.0.1")
    assert process.wait(600) == 0, log.read_text()
    assert [trial.metrics["gpu"] for trial in raysearch.load(study).trials] == [0] * 4
    assert len(list(meeting.glob("on-*"))) == 2
