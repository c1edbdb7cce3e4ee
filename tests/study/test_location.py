"""Which folder a study gets."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import raysearch
from raysearch._launch import describe_study
from raysearch._session.opening import open_study
from raysearch._space.loading import load_space
from raysearch._study.copies import write_twice
from raysearch._study.problem.identity import CONTENT
from raysearch._study.provenance import keep_source

pytestmark = pytest.mark.usefixtures("toy")


def begin(source, *overrides, out=None):
    space = load_space(source, overrides)
    folder, manifest = describe_study(space, "tune", out)
    open_study(space, folder, manifest)
    keep_source(folder, space)
    return folder.path


def write_project(folder, loss):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "train.py").write_text(f"print('loss: {loss}')")
    Path(folder, "space.yml").write_text("command: python train.py\nparams: {x: {choice: [1, 2]}}")
    return f"{folder}/space.yml"


def test_two_projects_with_the_same_file_names_get_two_folders():
    cats, dogs = write_project("cats", 1), write_project("dogs", 2)
    first, second = begin(cats), begin(dogs)
    assert first != second
    write_project("cats", 3)
    assert (begin(cats), begin(dogs)) == (first, second)
    with pytest.raises(raysearch.InputError, match=r"another project.*cats"):
        begin(dogs, out=first)
    shutil.rmtree("cats")
    assert begin(write_project("birds", 4)) not in (first, second)


def test_a_moved_project_keeps_its_study():
    study = begin(write_project("cats", 1))
    Path("cats").rename("kittens")
    assert begin("kittens/space.yml") == study

    with chdir("kittens"):
        name = begin("space.yml").name
    shutil.copytree("kittens", "copy")
    with chdir("copy"):
        assert begin(write_project(".", 2)).name == name


def test_corrected_labels_are_other_data_but_a_study_of_format_1_is_still_found():
    Path("data").mkdir()
    for number in range(20):
        Path(f"data/{number:02d}.txt").write_text("0")
    first = begin("line.yml", "params.data=data")
    Path("data/17.txt").write_text("1")
    assert (
        describe_study(load_space("line.yml", ["params.data=data"]), "tune", None)[0].path != first
    )

    manifest = json.loads((first / "study.json").read_text())
    del manifest["identity"][CONTENT]
    write_twice(first / "study.json", json.dumps(manifest))
    assert begin("line.yml", "params.data=data") == first
    problem = json.loads((first / "problems.json").read_text())["current"]
    Path("data/17.txt").write_text("2")
    begin("line.yml", "params.data=data")
    assert json.loads((first / "problems.json").read_text())["current"] != problem


@pytest.mark.parametrize("out", ["s3://bucket/study", Path("gs://bucket/study"), "hdfs://host/a"])
def test_an_address_is_no_folder(out):
    before = set(Path().iterdir())
    with pytest.raises(raysearch.InputError, match="local or mounted folder"):
        raysearch.tune("line.yml", out=out)
    assert set(Path().iterdir()) - before <= {Path("__pycache__")}


def test_source_from_a_private_folder_is_private_in_a_study_outside_it():
    space = write_project("mine", 1)
    Path("mine").chmod(0o700)
    (copy,) = begin(space, out="common").glob("setup/source/*/train.py")
    assert copy.stat().st_mode & 0o777 == 0o600


def test_a_private_source_file_stays_private():
    Path("noise.py").chmod(0o600)
    Path("line.py").chmod(0o644)
    Path("new").touch()  # its mode shows the umask
    copies = begin("line.yml").glob("setup/source/*/*.py")
    modes = {file.name: file.stat().st_mode & 0o777 for file in copies}
    assert modes == {"noise.py": 0o600, "line.py": Path("new").stat().st_mode & 0o644}
