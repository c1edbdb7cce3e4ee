"""No trial changes a file of the user's, and no correct program is refused."""

import json
import os
import socket
import subprocess
import sys
import threading
from importlib.util import spec_from_file_location
from pathlib import Path
from subprocess import PIPE
from types import ModuleType

import pytest

import raysearch
from raysearch._hook import system_calls
from raysearch._space.loading import load_space
from raysearch._study.trial_files import TrialFiles
from raysearch._worker.workdir import gate, project, working_folder
from scripts import write
from support import drive

GRID = "steps: 1\nsearch: {sampler: grid}\nparams: {x: {choice: [1, 2]}}\n"
PYTHON = f"[{sys.executable}, train.py, '${{params.x}}']"
LARGE = "precious" * 200


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    """A project with a large file, a linked folder of runs, and one of data that is far too large."""
    monkeypatch.setattr(project, "_SMALL_BYTES", 1000)
    monkeypatch.setattr(project, "ENTRIES", 20)
    monkeypatch.setattr(working_folder, "ENTRIES", 40)
    (tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path / "my project")
    names = [f"runs/{index}" for index in range(25)] + [f"data/{index}" for index in range(50)]
    for name in [*names, "big.png", "runs/old/model.pt", "../beside/notes", "../disk/saved/model"]:
        put(name, LARGE)
    put("small/model.pt", "precious")
    Path("elsewhere").symlink_to(tmp_path / "disk/saved")


@pytest.fixture
def kernel():
    """Skips a test where the kernel cannot hold back system calls."""
    probe, given = gate.Gate(), {"work": str(Path.cwd()), "guarded": [], "shared": [], "prefix": ""}
    probe.start(given, list)
    probe.close()
    if probe.warning:
        pytest.skip(probe.warning)


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content)


def users_files():
    paths = [p for p in Path.cwd().parent.rglob("*") if "out" not in p.parts and p.is_file()]
    return {p: (p.read_bytes(), p.stat().st_mode, p.stat().st_mtime_ns) for p in paths}


def untouched(source):
    """Run a study, and check that it leaves the user's files as they were."""
    before = users_files()
    try:
        study = drive(source=source)
    finally:
        assert users_files() == before
    assert [trial.state for trial in study.trials] == ["complete"] * 2, study.trials[0].error
    return study


def saved(study, number=1):
    files = study.path / f"trials/trial-{number:04d}/files"
    return {str(f.relative_to(files)): f.read_bytes() for f in files.rglob("*") if f.is_file()}


def python(kind, body):
    """Write the body of `train(x)` as a program or as a function, and return the space's name."""
    lines = "".join(f"    {line}\n" for line in body.strip().splitlines())
    head = "import os, shutil, sys\nfrom pathlib import Path\n"
    if kind == "function":
        put("train.py", f"{head}def train(config):\n    x = str(config['x'])\n{lines}    return 1")
        put("run.yml", f"trainable: train.py:train\n{GRID}")
        return "run.yml"
    put("train.py", f"{head}def train(x):\n{lines}train(sys.argv[1])\nprint('loss: 1')")
    return write("", GRID, PYTHON)


def test_a_shell_changes_only_its_own_copies(kernel):
    script = """set -e; [ -L big.png -a -L runs -a -L data ]; up=..
    [ "$(cat big.png runs/old/model.pt data/1 $up/beside/notes | wc -c)" = 6400 ]
    printf $1 >> big.png; printf $1 > runs/old/model.pt; printf $1 > runs/new; rm runs/1 data/1
    mv runs/2 moved; printf $1 > moved; printf $1 > $up/beside/notes; printf $1 > elsewhere/model
    chmod 600 runs/3; : >> runs/4; [ ! -e runs/1 -a -e data/2 ]; echo loss: 1"""
    names = ["runs/old/model.pt", "runs/new", "moved", "_parent/beside/notes", "elsewhere/model"]
    wanted = dict.fromkeys(names, b"2") | {"big.png": LARGE.encode() + b"2"}
    assert saved(untouched(write(script, GRID))) == wanted


@pytest.mark.parametrize("kind", ["program", "function"])
def test_c_code_changes_only_its_own_copies(kind, kernel):
    body = """
import ctypes
c = ctypes.PyDLL(None)  # it keeps the GIL, as torch.save does
for name in (b"big.png", b"runs/old/model.pt"):
    os.write(c.open(name, os.O_WRONLY | os.O_TRUNC), x.encode())
assert c.unlink(b"data/1") == 0
os.system("printf $0 > runs/1")"""
    wanted = {"big.png": b"2", "runs/old/model.pt": b"2", "runs/1": b"sh"}
    assert saved(untouched(python(kind, body))) == wanted


@pytest.mark.parametrize("kind", ["program", "function"])
def test_an_absolute_path_in_the_code_leads_to_the_trials_copy(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    put("paths.py", f"OUT = '{Path.cwd()}/small'")
    body = """
from paths import OUT
assert Path(OUT, "model.pt").read_text() == "precious"
Path(OUT, "model.pt").write_text(x)
Path("~/my project/new").expanduser().write_text(x)"""
    assert saved(untouched(python(kind, body))) == {"small/model.pt": b"2", "new": b"2"}


def test_an_absolute_path_in_a_config_leads_to_the_trials_copy():
    put("config.yaml", f"x: 0\nout: {Path.cwd()}/small\n")
    script = """printf new > "$(sed -n 's/^out: //p' $1)/model.pt"; echo loss: 1"""
    source = write(script, GRID + "config: config.yaml", "[sh, run.sh, '${config}']")
    assert saved(untouched(source))["small/model.pt"] == b"new"


@pytest.mark.parametrize("kind", ["program", "function"])
def test_python_is_guarded_without_the_kernel_too(kind, monkeypatch):
    monkeypatch.setenv(gate.SWITCH, "1")
    body = """
with open("big.png", "a") as file:
    file.write(x)
Path("elsewhere/model").resolve().write_text(x)
Path("runs/old/model.pt").resolve().write_text(x)
os.replace("runs/old/model.pt", "runs/1")
os.makedirs("../beside/new")
os.remove("data/1")
shutil.rmtree("runs/old")
assert not os.path.exists("runs/old") and len(os.listdir("data")) == 49"""
    wanted = {"big.png": LARGE.encode() + b"2", "runs/1": b"2", "elsewhere/model": b"2"}
    assert saved(untouched(python(kind, body))) == wanted
    assert not Path("../beside/new").exists()


def test_the_writers_of_torch_and_opencv_change_only_copies(kernel):
    body = """
import cv2, numpy, torch
from safetensors.torch import save_file
torch.save({}, "runs/old/model.pt")
save_file({}, "runs/1")
assert cv2.imwrite("big.png", numpy.zeros((1, 1), "uint8"))"""
    assert {*saved(untouched(python("function", body)))} == {
        "runs/old/model.pt",
        "runs/1",
        "big.png",
    }


@pytest.mark.parametrize("is_inside", [True, False])
def test_an_editable_package_does_not_change_its_own_files(is_inside, tmp_path, monkeypatch):
    package = (Path.cwd() if is_inside else tmp_path) / "repository/tool"
    put(package / "__init__.py", "def save(x): open(__path__[0] + '/weights', 'w').write(x)")
    put(package / "weights", "precious")
    site = tmp_path / "site-packages"
    record = {"url": package.parent.as_uri(), "dir_info": {"editable": True}}
    put(site / "tool-1.dist-info/direct_url.json", json.dumps(record))
    monkeypatch.syspath_prepend(site)
    finder = ModuleType("__editable___tool_1_finder")
    finder.MAPPING = {"tool": str(package)}
    finder.find_spec = lambda name, *_: (
        spec_from_file_location(name, f"{finder.MAPPING[name]}/__init__.py")
        if name == "tool"
        else None
    )
    monkeypatch.setitem(sys.modules, finder.__name__, finder)
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, finder])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = python("function", "import tool; tool.save(x)")
    if is_inside:
        assert saved(untouched(source)) == {"repository/tool/weights": b"2"}
    else:
        with pytest.raises(raysearch.StudyError, match=r"may not change .*tool/weights"):
            untouched(source)


def test_a_resumed_trial_gets_its_files_back_in_its_own_copy(tmp_path):
    write("", GRID)
    (tmp_path / "work").mkdir()
    copy = project.take_copy(load_space("run.yml").settings, Path.cwd(), tmp_path / "work")
    folder = working_folder.WorkingFolder(copy, TrialFiles(tmp_path / "study/trials/trial-0000"))
    folder.lay_out()
    for name in ("runs/1", "data/new"):
        put(folder.files / "_working" / name, "own")
    folder.put_back(None)
    assert [(folder.path / name).read_text() for name in ("runs/1", "data/new")] == ["own"] * 2
    assert (Path("runs/1").read_text(), Path("data/new").exists()) == (LARGE, False)


@pytest.mark.parametrize(
    ("text", "is_path"),
    [
        ('open("/data/x")', True),
        ("open(f'/data/x')", True),
        ("out: /data/x", True),
        ("--out=/data", True),
        ('root + "/data/x"', False),
        ('f"{root}/data/x"', False),
        ('"$ROOT"/data/x', False),
        ("/mnt/data/x", False),
        ("http://data/x", False),
        ("/data2/x", False),
    ],
)
def test_the_end_of_a_longer_path_is_no_path_into_the_project(text, is_path):
    assert bool(project.paths_into("/data").search(text)) == is_path


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ('echo new > "$REAL/small/model.pt"', "small/model.pt"),
        ('mv "$REAL/small" "$REAL/moved"', "small"),
        ('rm "$REAL/elsewhere/model"', "disk/saved/model"),
        ("cd runs/old; echo new > model.pt", "runs/old/model.pt"),
        ("rm -r runs/old", "runs/old/model.pt"),
        ("cd ..; cd beside; rm notes", "beside/notes"),
    ],
)
def test_a_change_that_cannot_be_led_to_the_copy_is_refused(script, name, kernel, monkeypatch):
    monkeypatch.setenv("REAL", str(Path.cwd()))
    with pytest.raises(raysearch.StudyError, match=rf"may not .*/{name}, which is yours.*shares"):
        untouched(write(f"set -e; {script}; echo loss: 1", GRID))
    assert len(raysearch.load("out").trials) == 1


def test_a_refusal_that_the_code_survives_is_a_warning(kernel, monkeypatch, caplog):
    monkeypatch.setenv("REAL", str(Path.cwd()))
    untouched(write('rm "$REAL/big.png"; echo loss: 1', GRID))
    assert 'add `shares: ["big.png"]`' in caplog.text


def test_a_correct_program_is_refused_nothing(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("REAL", str(Path.cwd()))
    for name in ("../scratch/old", ".cache/hub/refs", "common/seen", ".git/index"):
        put(name, "old")
    put("small/lock", "")
    script = """set -e; mkdir -p ~/.triton/cache; echo a > ~/.triton/cache/kernel; echo a > /dev/null
    file=$(mktemp); echo a > $file; rm $file; echo a > /dev/shm/$$; rm /dev/shm/$$
    echo $1 > ~/scratch/old; echo $1 > "$REAL/.cache/hub/refs"; echo $1 > .git/index
    echo $1 > "$REAL/common/seen"; : > "$REAL/small/lock"; mkdir -p "$REAL/small" data
    mkdir -p "$REAL/small/made"; echo $1 > "$REAL/small/made/draft"
    mv "$REAL/small/made/draft" "$REAL/small/cache"
    [ -e data/labels.cache ] || echo $1 > data/labels.cache
    [ $(find runs/old -type f | wc -l) = 1 ]; echo loss: 1"""
    study = drive(source=write(script, GRID + "shares: [common]"))
    assert [trial.state for trial in study.trials] == ["complete"] * 2
    assert saved(study) == {}
    assert "may not" not in caplog.text
    for name in ("../scratch/old", ".cache/hub/refs", "common/seen", "small/cache"):
        assert Path(name).read_text() == "2\n"
    assert Path("data/labels.cache").read_text() == "1\n"


def test_the_user_may_delete_files_meanwhile_and_large_ones_are_not_copied():
    def delete(trial):
        for name in ("big.png", "small/model.pt", "runs/1") if trial.reports else ():
            Path(name).unlink(missing_ok=True)

    script = '[ -L big.png ] && echo "loss: $1"'
    study = drive(source=write(script, GRID), watcher=delete)
    assert [trial.score for trial in study.trials] == [1, 2]


def test_a_worker_lends_the_supervisor_the_memory_of_its_child(kernel):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    threading.Thread(target=system_calls.lend_memory, args=(ours,)).start()
    supervisor = system_calls.Supervisor(None, -1, theirs)
    with theirs, subprocess.Popen(["sh", "-c", "echo; read x"], stdin=PIPE, stdout=PIPE) as child:
        child.stdout.readline()
        address = int(Path(f"/proc/{child.pid}/maps").read_text().partition("-")[0], 16)
        with supervisor.borrow_memory(child.pid) as memory:
            assert os.pread(memory.fileno(), 4, address) == b"\x7fELF"
