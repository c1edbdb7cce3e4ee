"""Parameters reach a program in the form that its own parser takes."""

import json
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import yaml

from raysearch import InputError
from raysearch._asking import with_parsers
from raysearch._space.loading import load_space
from raysearch._space.program.command import example_command
from raysearch._worker.program.invocation import invocation

pytestmark = pytest.mark.usefixtures("toy")

TRIAL = {"seed": 7, "steps": 3, "trial_dir": "."}


def space_for(script, params, *words, **keys):
    Path("fit.py").write_text(script)
    space = {"command": ["python", "fit.py", *words], "params": params, **keys}
    return with_parsers(load_space(space))


def words_of(space, **keys):
    space = with_parsers(space)
    call = invocation(
        space.settings,
        space.defaults,
        TRIAL,
        space.parsers.command,
        home=Path(),
        cwd=Path(),
        **keys,
    )
    return call.words[2:]


def received(monkeypatch, script, params, *words):
    """Runs the script with the trial's words, and gives what it then holds in `got`."""
    monkeypatch.setattr(sys, "argv", ["fit.py", *words_of(space_for(script, params, *words))])
    return runpy.run_path("fit.py", run_name="__main__")["got"]


def with_argparse(*declarations):
    lines = "".join(f"p.add_argument({text})\n" for text in declarations)
    return f"import argparse\np = argparse.ArgumentParser()\n{lines}got = vars(p.parse_args())\n"


@pytest.mark.parametrize(
    ("declarations", "values"),
    [
        (["'--x', type=int, nargs='+'"], [[8, 8], [3]]),
        (["'--x', type=float, nargs=2"], [[-1e-05, 0.5]]),
        (["'--x', type=int, nargs='*', default=[1]"], [[]]),
        (["'--x', action='append'"], [["a", "-b"]]),
        (["'--x', action='store_true'"], [True, False]),
        (["'--x', action='store_false'"], [True, False]),
        (["'--no-x', dest='x', action='store_false'"], [True, False]),
        (["'--on', dest='x', action='store_true'", "'--off', dest='x', action='store_false'"], [True, False]),
        (["'--x', action=argparse.BooleanOptionalAction, default=True"], [True, False]),
        (["'--sum', dest='x', action='store_const', const='sum', default='max'"], ["sum", "max"]),
        (["'--x', type=bool, default=True"], [True, False]),
        (["'-x', action='count', default=0"], [0, 2]),
        (["'-x', type=float"], [0.5, -1e-05, None]),
        (["'-r', '--the-rate', dest='x', type=float"], [1e-05]),
        (["'x', type=int", "'--y', nargs='+'"], [4]),
        (["'--x'"], ["a b; $(c) '${seed}' -d", "--y"]),
    ],
)  # fmt: skip
def test_argparse_gets_each_value(monkeypatch, declarations, values):
    for value in values:
        assert received(monkeypatch, with_argparse(*declarations), {"x": value})["x"] == value


def test_a_name_may_be_the_flags_or_its_opposite(monkeypatch):
    script = with_argparse(
        "'--batch-size', type=int",
        "'--wd', dest='decay', type=float",
        "'--no-aug', action='store_true'",
        "'--no-amp', dest='amp', action='store_false'",
        "'--epochs', type=int",
    )
    params = {"batch_size": 4, "wd": 0.1, "aug": False, "no_amp": True, "epoch": 2}
    expected = {"batch_size": 4, "decay": 0.1, "no_aug": True, "amp": False, "epochs": 2}
    assert received(monkeypatch, script, params) == expected


def test_the_parser_may_lie_in_a_package_beside_the_script(monkeypatch, toy):
    Path("options_of_fit").mkdir()
    Path("options_of_fit/__init__.py").write_text("from .base import got")
    Path("options_of_fit/base.py").write_text(with_argparse("'--flip', action='store_true'"))
    monkeypatch.syspath_prepend(toy)
    assert received(monkeypatch, "from options_of_fit import got", {"flip": True})["flip"] is True


def test_the_parser_of_an_imported_script_is_not_the_programs():
    other = with_argparse("'--flip', action='store_true'").replace("\n", "\n    ")
    Path("other.py").write_text(f"if __name__ == '__main__':\n    {other}")
    assert words_of(space_for("import other", {"flip": True})) == ["--flip=True"]


CLICK = """import click
@click.command()
@click.option("--flip", is_flag=True)
@click.option("--amp/--no-amp", default=True)
@click.option("-w", "--layer-width", "widths", type=int, multiple=True)
def main(flip, amp, widths):
    return {"flip": flip, "amp": amp, "widths": list(widths)}
got = main(standalone_mode=False)
"""
TYPER = """import typer
app = typer.Typer()
@app.command()
def main(flip: bool = typer.Option(False, "--flip"), amp: bool = True, widths: list[int] = [1]):
    return {"flip": flip, "amp": amp, "widths": widths}
got = app(standalone_mode=False)
"""


@pytest.mark.parametrize("script", [CLICK, TYPER], ids=["click", "typer"])
@pytest.mark.parametrize("on", [True, False])
def test_other_parsers(monkeypatch, script, on):
    params = {"flip": on, "amp": not on, "widths": [8, 4]}
    assert received(monkeypatch, script, params) == params


REST = with_argparse("'--sizes', nargs='+'", "'--cfg'", "'opts', nargs=argparse.REMAINDER")
OPTS = with_argparse("'--cfg'", "'--opts', nargs='+'")
OMEGACONF = "from omegaconf import OmegaConf\nOmegaConf.from_cli()"
ABSL = "import sys\nfrom absl import flags\nflags.DEFINE_bool('x', True, '')\nflags.FLAGS(sys.argv)"
OPTPARSE = """import optparse
p = optparse.OptionParser()
p.add_option("--flip", action="store_true")
p.add_option("-r", dest="rate", type="float")
p.parse_args()
"""


@pytest.mark.parametrize(
    ("script", "words", "params", "expected"),
    [
        (REST, [], {"SOLVER": {"LR": 1e-5}, "cfg": "a", "sizes": [1]}, "--sizes 1 --cfg=a SOLVER.LR 1.0e-05"),
        (OPTS, [], {"A.B": [1, "c"], "D": True}, """--opts A.B [1,'c'] D True"""),
        (OPTS, ["--opts", "E", "1"], {"A": 2}, "--opts E 1 A 2"),
        (OPTS, [], {"opts": ["E", 1], "cfg": "a", "A": 2}, "--cfg=a --opts E 1 A 2"),
        (OPTS + "dict(word.split('=') for word in got['opts'])", [], {"a.b": 2}, "--opts a.b=2"),
        (OMEGACONF, [], {"a": {"b": None}}, "a.b=null"),
        (ABSL, [], {"x": False}, "--nox"),
        (OPTPARSE, [], {"flip": True, "rate": 0.1}, "--flip -r 0.1"),
    ],
)  # fmt: skip
def test_overrides_and_rarer_parsers(script, words, params, expected):
    assert words_of(space_for(script, params, *words)) == expected.split()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "--a.b=0.1 --on=False --sizes=[1]"),
        (["${args_no_equals}"], "--a.b 0.1 --on False --sizes [1]"),
        (["${args_no_boolean_flags}"], "--a.b=0.1 --sizes=[1]"),
        (["${args_nargs}"], "--a.b=0.1 --sizes 1"),
        (["${args_key_value}"], "a.b 0.1 on False sizes [1] clip None"),
        (["${args_no_hyphens}"], "a.b=0.1 on=False sizes=[1] clip=None"),
        (["${args_hydra}"], "a.b=0.1 on=false sizes=[1] clip=null"),
        (["${args_append_hydra}"], "+a.b=0.1 +on=false +sizes=[1] +clip=null"),
        (["${args_override_hydra}"], "++a.b=0.1 ++on=false ++sizes=[1] ++clip=null"),
        (["-r", "${params.a.b}", "s=${seed}", "${hydra.job}"], "-r 0.1 s=7 ${hydra.job}"),
    ],
)
def test_macros_where_the_parser_is_unknown(words, expected):
    params = {"a": {"b": 0.1}, "on": False, "sizes": [1], "clip": None}
    assert (
        words_of(load_space({"command": ["sh", "-c", *words], "params": params}))
        == expected.split()
    )


def test_text_is_quoted_for_hydra():
    space = space_for("", {"text": "x; $(y) '${z}"}, "${args_hydra}")
    assert words_of(space) == ["text='x; $(y) \\'${z}'"]


def test_a_file_of_parameters_reads_the_same_as_json_and_as_yaml():
    params = {"lr": 1e-5, "big": [-1e22, 2.5e-7], "text": 'a "1e-05" 1e-05'}
    (file,) = words_of(space_for("", params, "${args_json_file}"))
    text = Path(file).read_text()
    assert json.loads(text) == yaml.safe_load(text) == params


def test_flags_are_passed_with_wandb_unless_a_sweep_asks_for_none():
    assert words_of(space_for("", {"lr": 0.1}, wandb=True)) == ["--lr=0.1"]
    sweep = {"command": ["python", "fit.py"], "parameters": {"lr": {"value": 0.1}}}
    Path("stored.yml").write_text(load_space(sweep).to_yaml())
    assert words_of(load_space("stored.yml")) == []


def test_resume_words_come_only_with_a_checkpoint_and_before_the_overrides():
    space = space_for(REST, {"cfg": "a", "LR": 1}, resume="--resume ${checkpoint}")
    assert words_of(space) == ["--cfg=a", "LR", "1"]
    assert words_of(space, checkpoint=Path("a.pt")) == ["--cfg=a", "--resume", "a.pt", "LR", "1"]


def test_the_dry_run_shows_the_words_of_the_first_trial():
    params = {"x": {"choice": [[1, 2], [3]], "default": [3]}, "note": "a b"}
    space = space_for(with_argparse("'--x', nargs='+'", "'--note'"), params)
    assert example_command(space) == "python fit.py --x 3 '--note=a b'"
    assert shlex.split(example_command(space))[2:] == words_of(space)


@pytest.mark.parametrize(
    ("declaration", "value", "message"),
    [
        ("'--xx-large'", 1, None),
        ("'--y'", 1, "params.x: the program has no flag --x"),
        ("'--x', action='store_true', default=True", {"choice": [True, False]}, "makes it false"),
        ("'--x', action='store_true'", "no", "is a switch"),
    ],
)
def test_a_value_that_cannot_arrive_is_refused(declaration, value, message):
    script = with_argparse(declaration)
    if message is None:
        assert space_for(script, {"x": value})
        return
    with pytest.raises(InputError, match=message):
        space_for(script, {"x": value})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("got = vars(p.parse_args())", "args, rest = p.parse_known_args(); list(rest)"),
        ("'--y'", "'script_args', nargs=argparse.REMAINDER"),
    ],
)
def test_no_flag_is_refused_where_the_program_may_take_more(old, new):
    assert words_of(space_for(with_argparse("'--y'").replace(old, new), {"x": 1})) == ["--x=1"]


def test_a_flag_that_the_program_would_drop_in_silence_is_refused():
    script = with_argparse("'--rate'").replace(
        "got = vars(p.parse_args())", "a, _ = p.parse_known_args()"
    )
    with pytest.raises(InputError, match="Did you mean 'rate'"):
        space_for(script, {"rte": 1})
    assert words_of(space_for(script, {"rte": 1}, wandb=True)) == ["--rte=1"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("command=[pyhton, line.py]", "there is no program 'pyhton'"),
        ("command=[line.py]", r"Write \[python, line.py\]"),
        ("command=python lin.py", "Did you mean 'line.py'"),
        ("command=echo | tee log", "there is no shell"),
        ("command=echo ${sed}", "Did you mean 'seed'"),
        ("command=echo ${trial-dir}", "Did you mean 'trial_dir'"),
        ("command=echo ${args_hydra_override}", r"no \${args_hydra_override}"),
        ("command=echo ${param.x}", "Did you mean 'params.x'"),
        ("command=echo --rate=${x}", r"Write \${params.x}"),
        ("command=echo ${params.y}", "not every trial has params.y"),
        ("command=echo -${args}", "a word of its own"),
        ("command=echo ${config}", "needs a base file"),
        ("command=echo ${checkpoint}", "Move these words to `resume`"),
        ("resume=--resume ${chekpoint}", "Did you mean 'checkpoint'"),
        ("pattern=loss", "needs a group"),
        ("pattern=(", "not a regular expression"),
        ("metric_from=tensorbord", "Did you mean 'tensorboard'"),
        ("metric=val_loss", "add `mode: min` or `mode: max`"),
        ("shares=/data", "by its path from the project"),
        ("trainable=adagan", "either `trainable`"),
        ("budget.trainings=4", "no known length"),
        ("steps=1e12", "less than 1,000,000,000"),
        ("resources.workers=2", "start it with torchrun"),
        ("resources.gpus=1.5", "a whole number, or a share"),
        ("params.n=${steps}", "`steps` is not given"),
        ("params={a.b: 1, a: {b: 2}}", "given twice"),
        ("params.n=${Seed}", "Did you mean 'seed'"),
        ("params.schedule={base_lr: 1, policy: cosin}", "Did you mean 'cosine'"),
    ],
)
def test_bad_input(override, message):
    with pytest.raises(InputError, match=message):
        load_space({"command": "echo", "params": {"x": 1}}, [override])
