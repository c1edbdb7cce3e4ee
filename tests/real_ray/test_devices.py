"""Which GPUs a worker sees. Ray's GPUs are only numbers, so this needs no hardware."""

import json
import os
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import ray

from raysearch._base.environment import environment
from raysearch._driver.backend import Delivered, Lost, Place, Started
from raysearch._driver.jobs import job_for
from raysearch._driver.slots.resources import Machine
from raysearch._ray.backend import RayBackend
from raysearch._ray.cluster import ray_cluster
from raysearch._ray.tune_slots import TUNE_SETTINGS
from raysearch._space.loading import load_space
from raysearch._worker.messages import Completed, End
from support import segment_of

MACHINE = Machine(cpus=4, gpus=2, visible="5,7")  # GPU 6 is left out
PROBE = """
import json, os, pathlib, sys, raysearch

def note():
    # The environment that the process was born with is older than any use of CUDA.
    born = pathlib.Path("/proc/self/environ").read_text().split("\\0")
    seen = {"now": os.environ.get("CUDA_VISIBLE_DEVICES"), "cache": os.environ["TORCHINDUCTOR_CACHE_DIR"]}
    seen["born"] = dict(entry.partition("=")[::2] for entry in born).get("CUDA_VISIBLE_DEVICES")
    seen["torch"] = "torch" in sys.modules
    pathlib.Path(FOLDER, f"{os.getpid()}.json").write_text(json.dumps(seen))

def function(config):
    note()
    return 0

class Probe(raysearch.Trainable):
    check_workers = classmethod(lambda *_: None)
    reset = lambda self, params, seed: note()
    step = load_state_dict = lambda self, _: None
    evaluate = state_dict = lambda self: {"loss": 0}
"""


@pytest.fixture(scope="module")
def cluster():
    with environment({"CUDA_VISIBLE_DEVICES": "5,6,7", "PYTHONBREAKPOINT": "0"}):
        with ray_cluster(None, MACHINE) as cluster:
            yield cluster
        assert os.environ["PYTHONBREAKPOINT"] == "0", "Ray's debugger outlived Ray"


@pytest.fixture
def seen_by(cluster, tmp_path):
    def run(name, resources, slots=1, beside=None):
        (tmp_path / "probe.py").write_text(f"{PROBE}\nFOLDER = {str(tmp_path)!r}")
        keys = {"trainable": f"{tmp_path}/probe.py:{name}", "steps": 1, "resources": resources}
        space = load_space(keys | {"folder": str(tmp_path)})
        scratch = replace(cluster, scratch=Path(cluster.scratch, tmp_path.name))
        scratch.scratch.mkdir()
        with (
            environment(TUNE_SETTINGS),
            job_for(space, True, scratch.scratch) as job,
            closing(RayBackend(space, job, scratch, MACHINE)) as backend,
        ):
            for slot in range(slots):
                node = ray.get_runtime_context().get_node_id()
                backend.start(f"slot-{slot}", beside and Place(node, beside))
            ends, deadline = [], time.monotonic() + 400
            while len(ends) < slots:
                assert time.monotonic() < deadline
                for event in backend.receive(0.5):
                    assert not isinstance(event, Lost), event.reason
                    if isinstance(event, Started):
                        backend.send(event.slot, segment_of({}, 1))
                    elif isinstance(event, Delivered) and isinstance(event.result, End):
                        ends.append(event.result)
        assert ends == [Completed()] * slots
        return [json.loads(file.read_text()) for file in tmp_path.glob("*.json")]

    return run


def test_a_cpu_trial_sees_no_gpu_and_a_plain_function_no_torch(seen_by):
    (seen,) = seen_by("function", {"gpus": 0})
    assert (seen["now"], seen["torch"]) == ("", False)
    assert seen["cache"].endswith("raysearch/compiled")


def test_each_slot_sees_its_own_gpu(seen_by):
    assert sorted(seen["now"] for seen in seen_by("function", {"gpus": 1}, slots=2)) == ["5", "7"]


def test_a_packed_trial_is_born_with_the_gpu_that_it_shares(seen_by):
    (seen,) = seen_by("Probe", {"gpus": "auto"}, beside="7")
    assert seen["born"] == seen["now"] == "7"


def test_the_workers_of_one_trial_see_each_others_gpus(seen_by):
    seen = seen_by("Probe", {"gpus": 1, "workers": 2})
    assert [sorted(each["now"].split(",")) for each in seen] == [["5", "7"]] * 2
