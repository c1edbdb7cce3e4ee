"""Search spaces, sweeps and source files as editors save them, in folders with odd names."""

import shutil
from pathlib import Path

import pytest

from raysearch import InputError
from raysearch._commands.init import shipped_examples
from raysearch._space.loading import load_space, shipped_spaces
from raysearch._terminal.params import print_params
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

ODD = "~my données [1] 100%20"
SWEEP = shipped_examples()["sweep"]


def resave(file, encoding):
    lines = Path(file).read_text().splitlines()
    Path(file).write_bytes("".join(f"{line}  \r\n\r\n" for line in lines).encode(encoding))


@pytest.mark.parametrize(
    "source",
    [
        *(shipped_spaces()[n] for n in ("adagan", "cyclegan", "raw_detector", "clip_classifier")),
        SWEEP / "sweep.yaml",
    ],
    ids=lambda path: path.stem,
)
def test_a_space_is_the_same_however_it_was_saved(source):
    shutil.copy(SWEEP / "train.py", ".")
    expected = load_space(shutil.copy(source, "clean.yml")).to_yaml()
    for encoding in ("utf-8-sig", "utf-16"):
        resave(file := shutil.copy(source, f"{ODD}.yml"), encoding)
        assert load_space(file).to_yaml() == expected


def test_a_trainable_saved_on_windows_runs_from_an_odd_folder(toy, monkeypatch, capsys):
    short = ("budget.trials=1", "steps=1")
    expected = drive(*short, source="bowl.yml").best.score
    shutil.rmtree("out")
    (folder := toy / ODD).mkdir()
    for name in ("bowl.py", "bowl.yml"):
        resave(shutil.move(name, folder), "utf-8-sig")
    monkeypatch.setenv("HOME", str(toy))
    assert drive(*short, source=f"~/{ODD}/bowl.yml").best.score == expected
    print_params(f"~/{ODD}/bowl.yml")
    assert "decay" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"Did you mean '~my données \[1\] 100%20/bowl.yml'"):
        load_space(f"{ODD}/bowls.yml")


def test_a_program_and_its_data_may_lie_under_the_home_folder(toy, monkeypatch):
    (folder := toy / ODD).mkdir()
    shutil.copy("bowl.py", folder)
    monkeypatch.setenv("HOME", str(toy))
    Path("s.yml").write_text(f"program: ~/{ODD}/bowl.py\nparameters:\n  data:\n    value: ~/{ODD}")
    space = load_space("s.yml")
    assert str(folder / "bowl.py") in space.settings.command
    assert space.defaults == {"data": str(folder)}


@pytest.mark.parametrize(
    ("line", "script", "encoding", "way_out"),
    [
        ("trainable: bowl.py:Bowl", "bowl.py", "utf-16", "Save it as UTF-8"),
        ("command: python bowl.py", "bowl.py", "utf-16", "Save it as UTF-8"),
        ("command: sh run.sh", "run.sh", "utf-8", "Save it with LF"),
        ("command: ./run.sh", "run.sh", "utf-8", "Save it with LF"),
    ],
)
def test_a_script_that_its_interpreter_cannot_read_is_named(line, script, encoding, way_out):
    Path("run.sh").write_text("#!/bin/sh\necho loss: 1\n")
    Path("run.sh").chmod(0o755)
    resave(script, encoding)
    Path("s.yml").write_text(f"steps: 1\n{line}")
    with pytest.raises(InputError, match=f"s.yml, line 2: .*{script} .*{way_out}"):
        load_space("s.yml")
