"""A program is run up to the point where it has its settings, and no further."""

from pathlib import Path

import pytest

from raysearch import InputError, Params
from raysearch._asking import run, with_parsers
from raysearch._launch import dry_run
from raysearch._report.page import write_report
from raysearch._space.loading import load_space
from raysearch._space.program.command import example_command
from support import drive

PARSER = "import argparse\np = argparse.ArgumentParser()\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def space_of(script, params, words="", **keys):
    Path("fit.py").write_text(script)
    return {"command": f"python fit.py {words}", "params": params, **keys}


def first_words(space):
    return example_command(with_parsers(load_space(space))).removeprefix("python fit.py ")


def test_the_answer_is_kept_until_a_module_changes_and_no_file_of_the_user_does(tmp_path):
    runs = tmp_path / "runs.txt"
    Path("options.py").write_text(f"{PARSER}p.add_argument('--batch-size')")
    Path("notes.txt").write_text("mine")
    script = f"""from options import p
print("start", file=open({str(runs)!r}, "a"), flush=True)
open("notes.txt", "w").close(), open("new.txt", "w").close()
p.parse_args()
print("training", file=open({str(runs)!r}, "a"), flush=True)
"""
    assert first_words(space_of(script, {"batch_size": 1})) == "--batch-size=1"
    assert first_words(space_of(script, {"batch_size": 2})) == "--batch-size=2"
    assert runs.read_text() == "start\n"
    assert sorted(path.name for path in Path().iterdir()) == ["fit.py", "notes.txt", "options.py"]
    assert Path("notes.txt").read_text() == "mine"

    Path("options.py").write_text(f"{PARSER}p.add_argument('-b', dest='batch_size')")
    assert first_words(space_of(script, {"batch_size": 2})) == "-b 2"


def test_flags_that_a_first_stage_chooses_are_known():
    script = f"""{PARSER}p.add_argument("--model")
p.add_argument("--flip", action="store_true")
if p.parse_known_args()[0].model == "cycle":
    p.add_argument("--lambda-a")
p.parse_args()
"""
    params = {"model": "cycle", "flip": True, "lambda_a": 3}
    assert first_words(space_of(script, params)) == "--model=cycle --flip --lambda-a=3"
    with pytest.raises(InputError, match="no flag --lambda_a"):
        first_words(space_of(script, params | {"model": "plain"}))


SUBCOMMANDS = f"""{PARSER}p.add_argument("--seed")
commands = p.add_subparsers(required=True, dest="action")
commands.add_parser("train").add_argument("--base-lr")
commands.add_parser("test").add_argument("--weights", required=True)
p.parse_args()
"""
GROUP = """import click
@click.group()
@click.option("--seed")
def cli(seed): ...
@cli.command()
@click.option("--base-lr")
def train(base_lr): ...
cli()
"""


@pytest.mark.parametrize(
    ("script", "words", "more"),
    [(SUBCOMMANDS, "train", {}), (SUBCOMMANDS, "", {"action": "train"}), (GROUP, "train", {})],
    ids=["argparse", "as a parameter", "click"],
)
def test_each_flag_stands_on_its_own_side_of_a_subcommand(script, words, more):
    space = space_of(script, {"base_lr": 1, "seed": 2, **more}, words)
    assert first_words(space) == "--seed=2 train --base-lr=1"


def test_a_space_that_lacks_what_the_program_requires_is_refused():
    script = (
        f"{PARSER}p.add_argument('data')\np.add_argument('--cfg', required=True)\np.parse_args()"
    )
    with pytest.raises(InputError, match=r"params\.cfg: the program requires --cfg"):
        first_words(space_of(script, {"cfg": None, "data": "cats"}))
    with pytest.raises(InputError, match="requires data"):
        first_words(space_of(script, {}, "--cfg a"))
    assert first_words(space_of(script, {"data": "cats"}, "--cfg a")) == "--cfg a cats"
    with pytest.raises(InputError, match=r"needs a subcommand\. Add one: train, test"):
        first_words(space_of(SUBCOMMANDS, {"seed": 1}))


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("import no_such_library", "No module named 'no_such_library'"),
        ("import time; time.sleep(600)", "had not begun to train"),
    ],
)
def test_a_script_that_cannot_start_gets_plain_flags(monkeypatch, script, why):
    monkeypatch.setattr(run, "TIME_LIMIT_S", 0.2 if "sleep" in script else 120)
    space = with_parsers(load_space(space_of(script, {"batch_size": 1})))
    assert why in space.notices[0]
    assert example_command(space) == "python fit.py --batch_size=1"


def test_a_script_with_no_parser_is_stopped_at_its_first_report():
    script = "import time\nprint('loss: 0.3')\ntime.sleep(600)"
    assert with_parsers(load_space(space_of(script, {"x": 1}))).notices == ()


def test_a_space_that_searches_nothing_says_so(capsys):
    space = load_space({"command": "echo loss 1 ${no_args}", "steps": 1, "params": {"x": 1}})
    assert len(drive(source=space).trials) == 1
    dry_run(space, None, None)
    printed = " ".join("".join(capsys.readouterr()).split())
    assert "Nothing is searched" in printed
    assert "Plan: 1 trial," in printed
    assert "in order" not in printed


@pytest.mark.parametrize("resume", [{}, {"resume": "--resume ${checkpoint}"}])
def test_the_plan_says_that_a_program_with_no_resume_gets_fewer_trials(resume, capsys):
    space = {"command": "echo loss 1", "steps": 10, "params": {"x": {"uniform": [0, 1]}}, **resume}
    dry_run(load_space(space), None, None)
    assert ("may buy far fewer" in " ".join("".join(capsys.readouterr()).split())) == (not resume)


def test_a_parameter_follows_another_and_the_report_shows_the_real_command():
    script = f"""{PARSER}p.add_argument("--width")
p.add_argument("--head-width")
args = p.parse_args()
print("loss", float(args.head_width))
"""
    params = {"width": {"choice": [16, 8]}, "head_width": "${params.width}"}
    study = drive(source=space_of(script, params, steps=1, search={"sampler": "grid"}))
    assert sorted(trial.score for trial in study.trials) == [8, 16]
    assert "--width=8 --head-width=8" in write_report(Path("out")).read_text()
    Path("out/parser.json").unlink()  # as in a study of an earlier release
    assert "--width=8 --head-width=8" in write_report(Path("out")).read_text()


def test_a_class_gets_linked_values_too():
    class Sizes(Params):
        width: int
        head: int
        name: str

    given = {"name": "w${params.head}", "head": "${params.width}", "width": 8}
    assert Sizes.model_validate(given) == Sizes(width=8, head=8, name="w8")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"width": 1, "b": "${params.widht}"}, "Did you mean 'params.width'"),
        ({"a": "${params.b}", "b": "${params.a}"}, "in a circle"),
        ({"net": {"choice": {"x": {"depth": 1}, "y": {}}}, "b": "${params.depth}"}, "not every"),
    ],
)
def test_a_link_that_leads_nowhere_is_refused(params, message):
    with pytest.raises(InputError, match=message):
        load_space({"command": "echo", "params": params})
