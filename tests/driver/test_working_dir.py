import shutil
import subprocess
from dataclasses import replace

from detection_data import catalogue, write_yolo
from raysearch._space.loading import load_space
from raysearch._worker.classes.class_runner import ClassRunner
from raysearch._worker.job import Job
from raysearch._worker.messages import Device
from raysearch._worker.workdir import shipped_project as working_dir
from support import reports_of


def test_code_and_small_data_run_where_the_originals_are_not(toy, tmp_path_factory, monkeypatch):
    (data := tmp_path_factory.mktemp("data") / "é [1]").mkdir()
    (data / "a.txt").write_text("small")
    for private in (".env", "old/study.json", "old/trial", "env/pyvenv.cfg", "env/torch.py"):
        (toy / private).parent.mkdir(exist_ok=True)
        (toy / private).touch()
    space = load_space("line.yml", [f"params.data={data}"])
    packed = working_dir.pack(space)
    names = {name.rpartition("/")[2] for name in packed.files}
    assert {"a.txt", "line.py", "noise.py"} <= names and not {".env", "trial", "torch.py"} & names

    monkeypatch.chdir(cache := tmp_path_factory.mktemp("node"))
    shutil.rmtree(toy), shutil.rmtree(data)
    root = packed.unpack(cache)
    assert packed.unpack(cache) == root
    params = packed.relocate({"data": str(data), "label": "/no/such/path"}, root)
    assert params == {"data": f"{root}{data}", "label": "/no/such/path"}
    assert (root / str(data)[1:] / "a.txt").read_text() == "small"
    job = replace(Job.of(space, True), trainable=packed.relocate(space.settings.trainable, root))
    assert reports_of(ClassRunner(job, Device()), params, 1)


def test_large_data_stays_and_is_named_and_a_shared_disk_still_serves(
    toy, tmp_path_factory, monkeypatch
):
    for limit in ("_DATA_BYTES", "_FOLDER_BYTES"):
        monkeypatch.setattr(working_dir, limit, 10_000)
    (data := toy / "data").mkdir()
    (data / "big.bin").write_bytes(bytes(20_000))
    packed = working_dir.pack(load_space("line.yml", ["params.data=data"]))
    assert packed.left_behind == (str(data),)
    assert all(name.endswith(".py") for name in packed.files)
    root = packed.unpack(tmp_path_factory.mktemp("node"))
    assert packed.relocate(str(data), root) == str(data)
    assert (root / str(data)[1:] / "big.bin").stat().st_size == 20_000


def test_a_data_yaml_travels_with_the_files_that_it_leads_to(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    data = write_yolo(tmp_path / "set")
    packed = working_dir.pack(load_space("raw_detector", [f"params.data={data}"]))
    shutil.rmtree(data.parent)
    found = catalogue(packed.relocate(str(data), packed.unpack(tmp_path / "node")))
    assert [sum(len(item.boxes) for item in split) for split in found.splits.values()] == [16, 8, 4]


def test_a_program_travels_and_still_runs(tmp_path, tmp_path_factory):
    (tmp_path / "train.sh").write_text("#!/bin/sh\necho loss: 1\n")
    (tmp_path / "train.sh").chmod(0o755)
    (tmp_path / "space.yml").write_text("command: [./train.sh]\nparams: {x: {uniform: [0, 1]}}")
    packed = working_dir.pack(load_space(tmp_path / "space.yml"))
    (tmp_path / "train.sh").unlink()
    folder = packed.relocate(str(tmp_path), packed.unpack(tmp_path_factory.mktemp("node")))
    assert subprocess.check_output("./train.sh", cwd=folder) == b"loss: 1\n"
