"""The parts of the Ray backend that need no cluster."""

import inspect
import re
import signal
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace

import ray
from ray.tune.schedulers import ASHAScheduler

from raysearch._driver.slots.pool import SlotPool
from raysearch._driver.slots.resources import SlotPlan
from raysearch._ray import compat, transfer
from raysearch._ray.orders import SlotOrder
from raysearch._ray.worker import place_of
from raysearch._study.trial import Report
from raysearch._study.trial_files import Checkpoint
from raysearch._worker.messages import Completed, Reported
from support import ROOT, cli, segment_of


def test_rays_private_names_are_still_there():
    before = signal.getsignal(signal.SIGTERM)
    with compat.without_sigterm_handler(), compat.with_new_token(on_loopback=True):
        ray._private.utils.set_sigterm_handler(print)
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
    assert signal.getsignal(signal.SIGTERM) == before
    started = inspect.getsource(ray._private.worker)
    assert "utils.set_sigterm_handler(" in started
    assert all(f'"{name}"' in started for name in compat.init_options("", None))
    assert compat.gpu_variable().endswith("_VISIBLE_DEVICES")
    scheduler = ASHAScheduler(metric="loss", mode="max")
    assert compat.metric_and_mode(scheduler) == {"metric": "loss", "mode": "max"}
    (command,) = entry_points(group="console_scripts", name="ray")
    assert command.module == compat.CLI_MODULE
    assert compat.JOB_VARIABLE == ray._private.runtime_env.constants.RAY_JOB_CONFIG_JSON_ENV_VAR


def test_no_other_module_uses_a_private_module_of_rays():
    private = re.compile(r"\bray(\.\w+)*\._[a-z]|from ray\b\S* import .*\b_")
    sources = (ROOT / "raysearch").rglob("*.py")
    assert [file.name for file in sources if private.search(file.read_text())] == ["compat.py"]


def test_slots_on_amd_gpus_are_told_apart(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)  # Ray sets HIP_VISIBLE_DEVICES
    plan, opened, closed = SlotPlan(count=4, cpus=1, gpus=1), [], []
    pool = SlotPool(plan, lambda name, _: opened.append(name), closed.append)
    pool.fill()
    for gpu, name in enumerate(opened):
        monkeypatch.setattr(ray, "get_gpu_ids", lambda gpu=gpu: [gpu])
        pool.started(name, place := place_of(SimpleNamespace(beside=None), "node"))
    pool.fill()
    assert (pool.usable, closed) == (4, [])
    packed = SimpleNamespace(beside=place, plan=plan)
    assert place_of(packed, "node") == place
    assert SlotOrder.device_variables.fget(packed)["HIP_VISIBLE_DEVICES"] == "3"


def test_a_worker_is_renamed_and_outlives_a_ray_that_has_no_such_name(monkeypatch):
    actor = type("Actor", (), {})()
    monkeypatch.setattr(ray._private.worker.global_worker, "actors", {"id": actor})
    compat.show_worker_as("slot-0 trial-0001")
    monkeypatch.delattr(ray._private.worker.global_worker, "actors")
    compat.show_worker_as("slot-0 trial-0002")
    assert type(actor).__name__ == "slot-0 trial-0001"


def test_a_trials_files_travel_to_another_node_and_back(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "ray", type("Store", (), {"put": bytes, "get": bytes}))
    monkeypatch.setattr(transfer, "_CHUNK_BYTES", 4)
    segment = segment_of({}, 2, start=1, folder=tmp_path / "driver")
    (old := segment.files.stage()).write_text("the old weights")
    segment = segment_of({}, 2, start=1, folder=segment.folder, checkpoint=Checkpoint(old))
    mirror = transfer.Mirror(tmp_path / "node")
    there = mirror.begin(segment, transfer.pack_segment(segment))
    assert there.checkpoint.weights.is_relative_to(tmp_path / "node")
    assert there.checkpoint.weights.read_text() == "the old weights"
    assert there.checkpoint.weights.stat().st_mtime_ns == old.stat().st_mtime_ns

    (new := there.files.stage("")).mkdir()
    there.files.saved.mkdir()
    for file in (new / "model.pt", there.files.saved / "log.txt"):
        file.write_text(file.name)
    reported = Reported(Report(step=2, metrics={}), Checkpoint(new))
    there.files.append_output("one")
    (shipment := mirror.pack_result(reported)).unpack(segment.folder)
    back = shipment.relocate(reported, segment.folder).checkpoint.weights
    assert (back.parent, (back / "model.pt").read_text()) == (segment.files.staging, "model.pt")
    there.files.append_output(", two, three")
    mirror.pack_result(Completed()).unpack(segment.folder)
    assert segment.files.output.read_text() == "one, two, three"
    assert (segment.files.saved / "log.txt").read_text() == "log.txt"


def test_a_worker_that_starts_after_an_edit_runs_the_code_of_the_start(tmp_path):
    (tmp_path / "helper.py").write_text("VALUE = 'edited'")
    code = f"""from raysearch._worker.workdir.pinned_code import pin_code
pin_code({{{str(tmp_path.resolve() / "helper.py")!r}: b"VALUE = 'pinned'"}})
import helper
print(helper.VALUE, helper.__file__)"""
    value, file = cli("-c", code, python=True, cwd=tmp_path).stdout.split()
    assert (value, Path(file).name) == ("pinned", "helper.py")
