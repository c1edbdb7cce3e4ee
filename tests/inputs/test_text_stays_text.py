"""A user's markup and shell characters, in the terminal, in commands and in a table.

The report's turn, in a browser, is in tests/report.
"""

import csv
import io
import json
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from raysearch._base.console import command, say
from raysearch._commands.cli import app
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

RICH = "[/x][red]:smile:"
SHELL = "a b; touch ran $(touch ran) `touch ran` 'c' \"d\" * \\ ${HOME} > ran"


def printed(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_a_program_gets_it_whole_and_show_prints_it_as_it_is():
    Path("run.sh").write_text(
        f'printf "%s\\n" "$@" >> got\ncase $1 in *=bad) printf "={RICH}\\033]0;x"; exit 1; esac\n'
        f"echo '{json.dumps({RICH: 1})}'"
    )
    space = {
        "command": "sh run.sh",
        "metric": RICH,
        "mode": "min",
        "search": {"sampler": "grid"},
        "params": {RICH: {"choice": [f"={RICH}", "bad"], "default": f"={RICH}"}, "shell": SHELL},
    }
    Path("s.yml").write_text(json.dumps(space))
    drive(source="s.yml")
    got = Path("out/trials/trial-0000/files/got")
    assert got.read_text().splitlines()[:2] == [f"--{RICH}=={RICH}", f"--shell={SHELL}"]
    assert not list(Path().rglob("ran"))

    Path("out").rename(folder := f"-{RICH.replace('/', '')} $(x)")
    shown = printed("show", f"./{folder}")
    for text in (f"Ranked by {RICH};", f"{RICH}=={RICH}", f"status 1: ={RICH}?]0;x"):
        assert text in shown
    assert shlex.split(shown.rpartition("pictures: ")[2])[1:] == [
        "ui",
        str(Path(folder).absolute()),
    ]

    first, _ = csv.DictReader(io.StringIO(printed("show", f"./{folder}", "--csv")))
    assert (first[f"params.{RICH}"], first["params.shell"]) == (f"'={RICH}", SHELL)


def test_the_help_of_a_class_is_not_read_as_markup():
    source = Path("bowl.py").read_text().replace('"plain"', f'"{RICH}"\n        """{RICH} help"""')
    Path("bowl.py").write_text(source)
    assert f"label str {RICH} {RICH} help" in " ".join(printed("params", "bowl.yml").split())


def test_a_printed_command_can_be_pasted():
    assert shlex.split(command("tune", Path(SHELL), f"a={SHELL}"))[2:] == [SHELL, f"a={SHELL}"]


def test_a_file_name_that_is_not_utf8_can_be_printed(capsys):
    say(b"caf\xe9".decode(errors="surrogateescape"))
    assert capsys.readouterr().out == "caf?\n"
