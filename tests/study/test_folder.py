import shutil
from pathlib import Path

import pytest

import raysearch
from raysearch._launch import alone_in_process, describe_study
from raysearch._space.loading import load_space
from raysearch._study.folder import StudyFolder
from support import drive

pytestmark = pytest.mark.usefixtures("toy")


def name(*overrides):
    return describe_study(load_space("line.yml", overrides), "tune", None)[0].path.name


def test_the_name_follows_what_a_score_means(toy):
    for folder, content in (("cats", "a"), ("copy", "a"), ("dogs", "b")):
        (toy / folder).mkdir()
        (toy / folder / "1.png").write_text(content)
    (toy / "copy" / ".DS_Store").touch()
    assert name() == name("budget.trials=99", "params.noise=2")
    assert name("params.data=cats") == name("params.data=copy")
    assert (
        len(
            {
                name(),
                name("steps=20"),
                name("mode=max"),
                name("params.data=cats"),
                name("params.data=dogs"),
            }
        )
        == 5
    )


def test_a_folder_of_other_things_is_left_alone():
    Path("out").mkdir()
    Path("out/thesis.tex").touch()
    with pytest.raises(raysearch.InputError, match="holds other things"):
        raysearch.tune("line.yml", out="out")
    assert [path.name for path in Path("out").iterdir()] == ["thesis.tex"]


def test_a_second_driver_is_refused():
    drive(reports=1)
    with StudyFolder(Path("out")).locked():
        assert raysearch.load("out").trials[0].state == "running"
        with pytest.raises(raysearch.InputError, match="Another raysearch is running"):
            raysearch.tune("line.yml", out="out")


def test_it_keeps_its_setup_and_can_move(toy):
    before = drive("budget.trials=1")
    moved = Path(shutil.move("out", "é 50% [x]?#"))
    study = raysearch.load()
    assert study.best.checkpoint.is_relative_to(moved.resolve())
    assert study.best.score == before.best.score
    assert "torch==" in (moved / "setup/packages.txt").read_text()
    assert load_space(moved / "setup/space.yml").settings.budget.trials == 1


def test_linked_data_counts_by_what_it_links_to(toy):
    for folder in ("cats", "dogs"):
        (toy / folder).mkdir()
        (toy / folder / "1.png").write_text(folder)
        (toy / f"{folder} links").mkdir()
        (toy / f"{folder} links" / "x").symlink_to(toy / folder)
    assert name("params.data=cats links") != name("params.data=dogs links")


def test_the_source_holds_what_is_imported_late_and_nothing_else(toy):
    (toy / "noise.py").write_text(
        (toy / "noise.py").read_text() + "\ndef later():\n    from tools import a\n"
    )
    (toy / "tools").mkdir()
    for file in ("tools/a.py", "unrelated.py"):
        (toy / file).touch()
    drive("budget.trials=1")
    assert sorted(path.name for path in Path("out/setup/source").rglob("*.py")) == [
        "a.py",
        "line.py",
        "noise.py",
    ]


def test_each_folder_gets_its_own_neighbours(toy):
    (toy / "other").mkdir()
    shutil.copy("line.py", "other")
    (toy / "other/noise.py").write_text("def draw(): raise KeyError('the other noise')")
    assert drive("budget.trials=1").best
    shutil.rmtree("out")
    assert (
        "the other noise"
        in drive("budget.trials=1", "trainable=other/line.py:Line").trials[0].error
    )


def test_one_process_runs_one_study_at_a_time():
    with alone_in_process(), pytest.raises(raysearch.InputError, match="another process"):
        raysearch.tune("line.yml")
