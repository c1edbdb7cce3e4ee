"""The problem is what trials read: each rule, with an edit that counts and one that does not."""

import json
import logging
import shutil
import textwrap
from contextlib import chdir
from pathlib import Path

import pytest

import raysearch
from raysearch._commands.check import run_check
from raysearch._hook.paths import PathSet
from raysearch._hook.reads import Reads
from raysearch._space.loading import load_space
from raysearch._study.copies import read_checked, write_twice
from raysearch._study.fingerprints.data import files_in, of_files
from support import drive

# Python hears nothing of this read, as of those by OpenCV or HDF5.
HELPERS = """
import ctypes, glob, os, sys

def read(path):
    return float(open(path).read())

def read_in_c(path):
    libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(99)
    libc.read(descriptor := libc.open(path.encode(), 0), buffer, 98)
    libc.close(descriptor)
    return float(buffer.value)

def write(path, text="0"):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(text)
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "raysearch")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture
def far(tmp_path_factory):
    """A folder that is no part of the project."""
    return tmp_path_factory.mktemp("far")


def write(*names, text="1"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def space(**keys):
    params = {"x": {"choice": [0, 1]}} | keys.pop("params", {})
    search = {"sampler": "grid", "early_stopping": False}
    keys = {"metric": "loss", "mode": "min", "search": search, "params": params} | keys
    write("space.yml", text=json.dumps(keys))


def function(body, **keys):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    write("train.py", text=f"{HELPERS}\ndef train(config):\n    x = config['x']\n{body}")
    space(trainable="train.py:train", **keys)


def program(body, **keys):
    write("train.py", text=f"{HELPERS}\nx = int(sys.argv[-1][-1])\n{textwrap.dedent(body)}")
    space(**{"command": "python train.py"} | keys)


def tune(**options):
    """Run the study, and return the numbers of the trials that compete."""
    return [trial.number for trial in drive(source="space.yml", **options).trials if trial.competes]


def after_first_trial(action):
    def watcher(trial):
        if trial.number == 0 and trial.state == "complete":
            action()

    return watcher


@pytest.mark.parametrize("kind", [function, program])
def test_a_file_counts_however_its_path_was_built(kind, caplog):
    write("scans/val.pkl", "scans/test.pkl", "notes.txt")
    loss = 'x + read("".join(["sc", "ans/", "val.pkl"]))'
    kind(f"return {loss}" if kind is function else f"print('loss:', {loss})")
    assert tune() == [0, 1]
    write("scans/test.pkl", "scans/new.pkl", "notes.txt", text="2")
    Path("scans/val.pkl").touch()
    assert tune() == [0, 1]
    write("scans/val.pkl", text="2")
    assert tune() == [2, 3]
    assert "scans/val.pkl has changed, so " in caplog.text
    write("scans/val.pkl")
    assert tune() == [0, 1]


def test_a_file_that_is_open_for_updates_counts_unless_it_is_updated(far):
    write("val.bin", far / "tally.bin")
    body = f"""
    with open("{far}/tally.bin", "r+") as tally:
        tally.write(tally.read())
    return x + float(open("val.bin", "r+").read())"""
    function(body)
    assert tune() == tune() == [0, 1]
    write("val.bin", text="2")
    assert tune() == [2, 3]


def test_a_configs_layout_is_no_change():
    write("a.yaml", text="depth: 1\nwidth: 2")
    function("return x + len(open('a.yaml').read())")
    tune()
    write("a.yaml", text="# Why\n{width: 2, depth: 1}")
    assert tune() == [0, 1]


def test_an_edit_voids_only_the_trials_that_read_or_imported_the_file():
    write("sets/0.txt", "sets/1.txt", "late.py")
    function(
        "if x: import late\nreturn read(f'{config[\"data\"]}/{x}.txt')", params={"data": "sets"}
    )
    assert tune() == tune() == [0, 1]
    write("sets/0.txt", text="2")
    assert tune() == [1, 2]
    write("late.py", text="A = 2")
    assert tune() == [2, 3]


@pytest.mark.parametrize("place", ["project", "far"])
def test_a_folder_of_outputs_is_no_input_though_it_is_named_and_listed(place, far):
    results = far / "results" if place == "far" else Path("results")
    write(results / "notes.txt", results / "run0/model.bin", results / "history.txt")
    body = """
    out = config["out"]
    write(f"{out}/run{len(list(os.walk(out)))}/model.bin")
    write(f"{out}/history.txt", str(read(f"{out}/history.txt") + 1))
    return x"""
    function(body, params={"out": str(results)}, steps=1)
    assert tune() == [0, 1]
    write(*(results / name for name in ("notes.txt", "history.txt", "run0/model.bin")), text="2")
    write(results / "run9/model.bin")
    assert tune() == [0, 1]


@pytest.mark.parametrize("shares", [None, ["data"]])
def test_a_cache_beside_the_data_is_no_input_but_the_data_is(shares):
    write("data/a.txt")
    body = """
    if not os.path.exists("data/sum.txt"):
        write("data/sum.txt", str(sum(map(read, glob.glob("data/*.txt")))))
    return x + read("data/sum.txt")"""
    function(body, shares=shares)
    assert tune() == tune() == [0, 1]
    write("data/sum.txt", text="9")
    assert tune() == [0, 1]
    Path("data/sum.txt").unlink()
    write("data/b.txt")
    assert tune() == [2, 3]


def test_trials_that_share_a_cached_call_share_its_inputs():
    write("a.txt")
    function("import raysearch\nreturn x + raysearch.cache(read)('a.txt')")
    tune()
    write("a.txt", text="2")
    assert tune() == [2, 3]


@pytest.mark.parametrize("place", ["project", "far"])
@pytest.mark.parametrize("known_by", ["listing", "name", "config", "inputs"])
def test_what_c_code_reads_is_known_by_its_folder(known_by, place, far):
    data = far / "set" if place == "far" else Path("set")
    write(data / "0.h5", "unread/0.h5")
    write("a.json", text=json.dumps({"root": str(data)}))
    keys = {
        "name": {"params": {"data": str(data)}},
        "config": {"params": {"config": "a.json"}},
        "inputs": {"inputs": [str(data)]},
    }
    listing = f"os.listdir('{data}')\n" if known_by == "listing" else ""
    function(f"{listing}return x + read_in_c('{data}/0.h5')", **keys.get(known_by, {}))
    tune()
    write("unread/0.h5", data / "README.md", text="2")
    assert tune() == [0, 1]
    write(data / "0.h5", text="2")
    assert tune() == [2, 3]


def test_a_cache_that_is_written_before_training_does_not_hide_what_c_code_reads(far):
    write(far / "0.h5")
    body = f"""
    import time, torch
    write("{far}/mean.npy")
    time.sleep(0.01)
    torch.optim.SGD([torch.ones(1)]).step()
    return x + read_in_c("{far}/0.h5")"""
    function(body, params={"data": str(far)})
    assert tune() == tune() == [0, 1]
    write(far / "0.h5", text="2")
    assert tune() == [2, 3]


def test_a_word_that_happens_to_name_a_folder_is_no_input():
    write("wandb/run.json")
    function("return x", params={"logger": "wandb"})
    tune()
    write("wandb/run.json", text="2")
    assert tune() == [0, 1]


def test_a_shell_program_counts_its_script_and_what_its_command_names(far):
    write("data/0.txt", "results/notes.txt", far / "old.txt")
    script = (
        "date > $1/cache; date > $2/log.txt; date > $3/$$.txt; echo loss: $(cat $1/*.txt | wc -c)"
    )
    write("run.sh", text=script)
    space(command=f"bash run.sh data results {far}")
    assert tune() == [0, 1]
    write("results/notes.txt", far / "old.txt", text="2")
    write("run.sh", text=f"# Why\n{script}")
    assert tune() == [0, 1]
    write("data/1.txt")
    assert tune() == [2, 3]
    write("run.sh", text=f"true\n{script}")
    assert tune() == [4, 5]


def test_a_data_set_is_stored_as_a_glob_and_a_new_file_counts_if_it_was_listed():
    write(*(f"{set}/{n}/{n}.txt" for set in ("listed", "picked") for n in range(40)))
    body = """
    names = glob.glob("listed/*/*.txt") + [f"picked/{n}/{n}.txt" for n in range(40)]
    return x + sum(map(read, names))"""
    function(body)
    tune()
    assert "39.txt" not in Path("out/problems.json").read_text()
    write("picked/0/new.txt")
    assert tune() == tune() == [0, 1]
    write("picked/39/39.txt", text="2")
    assert tune() == [2, 3]
    write("listed/40/40.txt")
    assert tune() == [4, 5]


def test_many_files_that_a_trial_writes_hide_no_data_and_are_no_data():
    write("samples/old.txt", *(f"data/{n}.txt" for n in range(40)))
    body = """
    loss = x + sum(read(f"data/{n}.txt") for n in range(40))
    for n in range(40):
        write(f"data/flipped{n}.txt")
    os.system("for n in $(seq 0 39); do echo 0 > samples/$n.txt; done")
    return loss + sum(read(f"samples/{n}.txt") for n in range(40))"""
    function(body)
    tune()
    write("samples/old.txt", text="2")
    assert tune() == [0, 1]
    write("data/39.txt", text="2")
    assert tune() == [2, 3]


def test_a_cache_that_another_slot_writes_meanwhile_stops_no_run():
    write("data/a.txt")
    body = """
    loss = x + read(glob.glob("data/a*.txt")[0])
    write(f"data/cache{x}.txt")
    return loss"""
    function(body, shares=["data"], params={"x": {"choice": [0, 1, 2, 3]}})
    assert tune(slots=2) == tune(slots=2) == [0, 1, 2, 3]


def test_a_package_outside_counts_and_a_librarys_version_is_named(far, monkeypatch, caplog):
    write(far / "mine/__init__.py", far / "mine/unused.py", far / "deps/theirs.py")
    write(far / "deps/theirs-1.0.dist-info/RECORD", text="theirs.py,,")
    paths = "sys.path += [os.environ['FAR'], os.environ['FAR'] + '/deps']"
    monkeypatch.setenv("FAR", str(far))
    program(f"{paths}\nimport mine, theirs\nprint('loss:', x)")
    tune()
    write(far / "mine/unused.py", far / "deps/theirs.py", text="A = 2")
    assert tune() == [0, 1]
    (far / "deps/theirs-1.0.dist-info").rename(far / "deps/theirs-2.0.dist-info")
    write(far / "mine/__init__.py", text="A = 2")
    assert tune() == [2, 3]
    assert "mine/__init__.py has changed, so 2 earlier trials" in caplog.text
    assert caplog.text.count("A library has changed: theirs was 1.0 and is now 2.0.") == 1


def test_an_edit_during_a_run_reaches_no_trial_that_reads_a_copy(caplog):
    write("0.txt", "1.txt")
    function("return read(f'{x}.txt')")
    files = [Path(name).resolve() for name in ("0.txt", "1.txt")]
    study = drive(source="space.yml", watcher=after_first_trial(lambda: write(*files, text="2")))
    assert [(trial.score, trial.competes) for trial in study.trials] == [(1, True)] * 2
    assert "0.txt has changed; 1.txt has changed during this run" in caplog.text
    assert tune() == [2, 3]
    write(*files)
    assert tune() == [0, 1]


@pytest.mark.parametrize("way_out", ["undo", "keep_scores"])
def test_an_edit_during_a_run_stops_trials_that_read_the_original(way_out, far):
    write(far / "val.txt")
    function(f"return x + read('{far}/val.txt')", params={"x": {"choice": [0, 1, 2]}})

    def edit(trial):
        if trial.number == 1 and not trial.inputs:
            write(far / "val.txt", text="2")

    with pytest.raises(raysearch.StudyError, match=r"val\.txt has changed during the run.*1 trial"):
        tune(watcher=edit)
    assert [trial.competes for trial in raysearch.load("out").trials] == [True, False]
    if way_out == "undo":
        write(far / "val.txt")
    assert tune(keep_scores=way_out != "undo") == ([0, 2, 3] if way_out == "undo" else [0, 1, 2])


def test_an_edit_before_the_first_report_is_noticed(far):
    write(far / "val.txt")
    function(
        f"loss = read('{far}/val.txt')\nos.system('sleep 0.02; echo 2 > {far}/val.txt')\nreturn loss"
    )
    with pytest.raises(raysearch.StudyError, match=r"val\.txt has changed during the run"):
        tune()
    assert raysearch.load("out").best is None


def test_what_a_trials_tools_write_and_a_file_that_is_only_touched_stop_no_run(far):
    write(far / "val.txt")
    body = f"""
    os.system(f"sleep 0.02; echo {{x}} > {far}/frame.txt; [ {{x}} = 1 ] && touch {far}/val.txt")
    return read("{far}/frame.txt")"""
    function(f"\n    read('{far}/val.txt'){body}")
    assert tune() == tune() == [0, 1]


def test_a_project_that_has_moved_still_knows_its_inputs(tmp_path, far):
    write("data/a.txt", "../beside/b.txt", far / "c.txt")
    function(f"return x + read('data/a.txt') + read('../beside/b.txt') + read('{far}/c.txt')")
    tune()
    for name in ("project", "beside"):
        shutil.copytree(tmp_path / name, tmp_path / "new" / name, copy_function=shutil.copy)
    write("data/a.txt", text="2")
    with chdir(tmp_path / "new/project"):
        assert tune() == [0, 1]
        write("../beside/b.txt", text="2")
        assert tune() == [2, 3]


def test_trials_of_release_2_compete_until_what_their_problem_named_is_edited():
    write("data/a.txt")
    function("return x + read('data/a.txt')")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raysearch._worker.inputs.Inputs.unsent", lambda *_, **__: ())
        tune()
    history = json.loads(read_checked(Path("out/problems.json")))
    history["problems"][history["current"]]["data"] = {"data": of_files(files_in(Path("data")))}
    history |= {"inputs": {}, "downloads": {"data": ["raw"]}, "running_since": None}
    write_twice(Path("out/problems.json"), json.dumps(history))
    write("data/raw/0.bin")
    assert tune() == tune() == [0, 1]
    write("data/b.txt")
    assert tune() == [2, 3]


def test_check_names_the_inputs(capsys):
    write("scans/val.txt", "images/0.png", "results/old.txt", "db/data.mdb")
    body = "os.listdir('images'), write('results/new.txt')\nprint('loss:', read('scans/val.txt'))"
    program(body, command="python train.py results", inputs="db")
    run_check(load_space("space.yml"), None, as_json=True)
    inputs = json.loads(capsys.readouterr().out)["inputs"]
    assert inputs == ["db", "images", "scans/val.txt", "train.py"]


def test_check_prints_a_folder_and_not_also_its_files(capsys):
    write("images/0.txt", "images/1.txt")
    program("print('loss:', read('images/0.txt'))", inputs="images")
    run_check(load_space("space.yml"), None, as_json=False)
    assert "Inputs images, train.py Length" in " ".join(capsys.readouterr().out.split())


def test_an_input_that_does_not_exist_is_refused():
    function("return x", inputs=["dtaa"])
    with pytest.raises(raysearch.InputError, match=r"inputs: there is no file or folder .*dtaa"):
        raysearch.tune("space.yml", out="out")


def test_a_loader_tells_of_few_files_however_many_it_reads():
    names = [Path(f"{folder}/{n}.png").resolve() for folder in range(40) for n in range(40)]
    write(*names)
    told = []
    reads = Reads(lambda kind, path, at: told.append(path))
    for name in names:
        reads.opened(str(name))
    assert PathSet(told).fewest() == [f"{Path.cwd()}/*/*.png"]
    assert len(told) <= 33 * 33
