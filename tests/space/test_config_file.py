"""A program's own config file, and each trial's copy of it."""

import json
import tomllib
from pathlib import Path

import pytest
import tomli_w
import yaml

from raysearch import InputError
from raysearch._asking import with_parsers
from raysearch._space.loading import load_space
from raysearch._space.program.config_file import ConfigFile
from raysearch._space.program.parsers import Parser
from raysearch._worker.program.invocation import invocation
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

BASE = {"name": "é", "optim": {"lr": 0.1, "betas": [0.9, 0.99]}, "a.b": 1, "net": [{"width": 1}]}
FORMATS = {
    "yaml": (yaml.safe_dump, yaml.safe_load),
    "json": (json.dumps, json.loads),
    "toml": (tomli_w.dumps, tomllib.loads),
}


def changed(text, values):
    Path("base.yaml").write_text(text)
    return ConfigFile(Path("base.yaml")).with_values(values)


def space_for(params, *words, config="base.yaml"):
    return load_space({"command": ["cat", *words], "config": config, "params": params})


def words_of(space, cwd):
    trial = {"seed": 0, "steps": 1, "trial_dir": "files"}
    return invocation(
        space.settings, space.defaults, trial, Parser(), home=Path(), cwd=Path(cwd)
    ).words


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_copy_differs_from_its_base_only_in_the_parameters(kind, encoding):
    write, read = FORMATS[kind]
    base = Path(f"base.{kind}")
    base.write_text(write(BASE), encoding, newline="\r\n")
    before = base.read_bytes()
    params = {"optim": {"lr": 1e-5}, "optim.betas.1": 0.5, "a.b": "1e-3", "net.0.width": 8}
    space = space_for(params | {"extra.on": "no"}, "${config}", config=base.name)
    _, copy = words_of(space, ".")
    assert read(Path(copy).read_text("utf-8")) == {
        "name": "é",
        "optim": {"lr": 1e-5, "betas": [0.9, 0.5]},
        "a.b": "1e-3",
        "net": [{"width": 8}],
        "extra": {"on": "no"},
    }
    assert base.read_bytes() == before
    assert ["has no extra.on" in notice for notice in space.notices] == [True]


def test_in_a_working_folder_the_copy_takes_the_place_of_its_base():
    Path("base.yaml").write_text("lr: 1")
    Path("work").mkdir()
    Path("work/base.yaml").symlink_to("../base.yaml")
    space = space_for({"lr": 2}, "--cfg=./base.yaml")
    assert words_of(space, "work") == ["cat", "--cfg=base.yaml"]
    assert yaml.safe_load(Path("work/base.yaml").read_text()) == {"lr": 2}
    assert Path("base.yaml").read_text() == "lr: 1"
    assert words_of(space, ".") == ["cat", "--cfg=files/base.yaml"]


def test_a_config_on_the_command_line_is_found_from_the_shell_and_stays_private():
    Path("project").mkdir()
    Path("project/space.yml").write_text("command: cat ${config}\nparams: {lr: 2}")
    Path("project/base.yaml").write_text("lr: 1")
    Path("project/base.yaml").chmod(0o600)
    space = load_space("project/space.yml", ["config=project/base.yaml"])
    assert space.settings.config == "base.yaml"
    invocation(
        space.settings, {"lr": 2}, {"trial_dir": "."}, Parser(), home=space.folder, cwd=Path("work")
    )
    assert Path("work/base.yaml").stat().st_mode & 0o777 == 0o600


def test_each_trial_of_a_study_reads_its_own_copy():
    Path("base.yaml").write_text("loss: 9\nepoch: 1")
    Path("fit.py").write_text("print(open('base.yaml').read())")
    keys = {"command": "python fit.py", "config": "base.yaml", "search": {"sampler": "grid"}}
    study = drive(source=load_space(keys | {"params": {"loss": {"choice": [1e-5, 2]}}}), slots=2)
    assert sorted(trial.score for trial in study.trials) == [1e-5, 2]
    assert Path("base.yaml").read_text() == "loss: 9\nepoch: 1"


def test_a_parameter_that_the_command_places_stays_out_of_the_config():
    Path("base.yaml").write_text("lr: 1")
    words = words_of(space_for({"lr": 2, "tag": "a"}, "${config}", "${params.tag}"), ".")
    assert (yaml.safe_load(Path(words[1]).read_text()), words[2]) == ({"lr": 2}, "a")


def test_tags_and_spellings_of_the_programs_own_loader_are_kept():
    text = "data: !include 'a.yaml'\nsize: !!python/tuple [1, 2]\neps: 1e-8\nout: ${a.b}\nlr: 1\n"
    assert changed(text, {"lr": 2}) == text.replace("lr: 1", "lr: 2")


ANCHORED = "lr: &lr 1\nsame: *lr\ntrain: &t {size: 1, aug: {p: 1}}\nval: *t\ntest: {<<: *t}\nnone:"


@pytest.mark.parametrize(
    ("name", "follow"),
    [
        ("lr", ["same"]),
        ("same", []),
        ("train.size", ["val.size", "test.size"]),
        ("val.size", []),
        ("val.aug.p", []),
        ("test.aug.p", []),
        ("none.new", []),
    ],
)
def test_aliases_follow_their_anchor_and_change_alone(name, follow):
    Path("copy.json").write_text(json.dumps(yaml.safe_load(changed(ANCHORED, {name: 2}))))
    values = dict(ConfigFile(Path("copy.json")).leaves())
    assert {key for key, value in values.items() if value == 2} == {name, *follow}
    assert len(values) == 9


@pytest.mark.parametrize(
    ("file", "text", "name", "message"),
    [
        ("a.yaml", "optim: {lr: 1}", "lr", "Did you mean 'optim.lr'"),
        ("a.yaml", "optim: {decay: 1}", "optim.decy", "Did you mean 'optim.decay'"),
        ("a.yaml", "SOLVER: {LR: 1}", "solver.lr", "Did you mean 'SOLVER.LR'"),
        ("a.yaml", "optim: sgd", "optim.lr", "optim is 'sgd' in a.yaml"),
        ("a.yaml", "sizes: [1]", "sizes.3", "has no '3'"),
        ("a.yaml", "a: 1\n b: 2", "a", "not valid YAML: .*line 2"),
        ("a.yaml", "a: &a [*a]", "a", "too many values"),
        ("a.yaml", "[1]", "a", "no block of keys"),
        ("a.json", '{"a": 1,\n}', "a", "not valid JSON: .*line"),
        ("a.toml", "a = ", "a", "not valid TOML"),
        ("a.py", "a = 1", "a", "must end in .yaml"),
    ],
)
def test_bad_input(file, text, name, message):
    Path(file).write_text(text)
    with pytest.raises(InputError, match=message):
        space_for({name: 1}, "${config}", config=file)


def test_a_config_that_is_missing_or_never_passed_is_refused():
    with pytest.raises(InputError, match="config: Cannot read"):
        space_for({"lr": 1}, "${config}")
    Path("base.yaml").write_text("lr: 1")
    with pytest.raises(InputError, match=r"Add \${config}"):
        with_parsers(space_for({"lr": 1}))
