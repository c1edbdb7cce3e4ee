"""The forms that a search space comes in: for each built-in trainable, a command and a sweep."""

import sys
from pathlib import Path

import pytest

from raysearch import InputError, _launch
from raysearch._commands import cli as _cli
from raysearch._space.loading import load_space

# Each trainable's metric, a parameter with named options, and one of those.
BUILT_IN = {
    "adagan": ("kid", "architecture", "sngan"),
    "cyclegan": ("gap", "norm", "batch"),
    "raw_detector": ("map50", "isp", "fixed"),
    "clip_classifier": ("f_ranked", "mode", "flow"),
}

every_trainable = pytest.mark.parametrize("name", BUILT_IN)


@pytest.fixture(autouse=True)
def _without_ray(toy, monkeypatch):
    monkeypatch.setattr(_launch, "launch", lambda *_: pytest.fail("the study was started"))


@pytest.fixture
def refusal(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["raysearch", "tune", *arguments])
        with pytest.raises(SystemExit) as stop:
            _cli.main()
        assert stop.value.code == 2
        (message,) = capsys.readouterr().err.splitlines()
        return message

    return run


def write(name, *lines):
    """The given lines begin at line 3."""
    Path("s.yml").write_text("\n".join([f"trainable: {name}", "steps: 1000", *lines]))
    return "s.yml"


def as_lines(argument):
    key, _, value = argument.partition("=")
    *parents, last = key.split(".")
    lines = [f"{'  ' * depth}{part}:" for depth, part in enumerate(parents)]
    return [*lines, f"{'  ' * len(parents)}{last}: {value}"]


def stored(*arguments):
    space = load_space(arguments[0], arguments[1:])
    return space.to_yaml(), space.defaults


@every_trainable
def test_other_spellings_give_the_same_study(name):
    _, key, option = BUILT_IN[name]
    branches = "params.schedule.policy={choice: {%s: {power: 2}, %s: {}}, default: %s}"
    same = {
        "params.schedule.base_lr=0.0001": ["1e-4", "1E-4", "1.0e-04", ".0001"],
        "params.batch=100": ["1e2", "1_00", "+100"],
        "budget.trials=1000": ["1e3", "1_000"],
        "budget.time=5400": ["5400s", "90m", "1.5h", "1h30m", "1 hour 30 min"],
        "mode=min": ["minimize", "Minimise", "MIN"],
        "resources.gpus=auto": ["Auto"],
        "search.early_stopping=false": ["no", "off", "False"],
        f"params.{key}={option}": [option.title(), option.upper()],
        branches % ("poly", "fixed", "poly"): [
            (branches % ("Poly", "Constant", "POLY")).partition("=")[2]
        ],
    }
    for clean, spellings in same.items():
        expected = stored(write(name, *as_lines(clean)))
        for spelling in spellings:
            argument = f"{clean.partition('=')[0]}={spelling}"
            assert stored(write(name, *as_lines(argument))) == expected, argument
            assert stored(write(name), argument) == expected, argument


@every_trainable
def test_anchors_and_merges(name):
    head = ["params:", "  schedule:", "    policy:", "      choice:"]
    merged = ["exp: &a {final: &b {uniform: [0.1, 0.5]}}", "inv: {<<: *a, power: *b}"]
    share = "{uniform: [0.1, 0.5]}"
    plain = [f"exp: {{final: {share}}}", f"inv: {{final: {share}, power: {share}}}"]
    first, second = (
        stored(write(name, *head, *(f"        {line}" for line in lines)))
        for lines in (merged, plain)
    )
    assert first == second


def test_a_branch_in_another_case_is_still_the_trainables_default():
    branches = "params.schedule.policy={choice: {Step: {gamma: 0.7, step_size: 5}, Cosine: {}}}"
    point = "search.try_first=[{schedule.policy: COSINE}]"
    defaults, point = load_space(write("adagan"), [branches, point]).first
    assert defaults["schedule"] == {"policy": "step", "gamma": 0.7, "step_size": 5}
    assert point["schedule"] == {"policy": "cosine"}


def test_a_parameter_is_read_by_its_type():
    text = "params.label={choice: [no, on, off, true, 1.10, 2024_01, 1e3]}"
    for space in (
        load_space("line.yml", [text]),
        load_space(write("line.py:Line", *as_lines(text))),
    ):
        assert space.tree["label"].values == ["no", "on", "off", "true", "1.10", "2024_01", "1e3"]
    given = ["noise=Off", "filters=[Gamma]", "loader.rect=on", "data=2024_01"]
    assert load_space(write("raw_detector"), [f"params.{text}" for text in given]).defaults == {
        "noise": "off",
        "filters": ["gamma"],
        "loader": {"rect": True},
        "data": "2024_01",
    }


def test_a_command_gets_its_words_as_written_and_whole_numbers_as_such():
    Path("c.yml").write_text(
        "command: [echo, 1.10, 2024_01, True]\n"
        "params: {epochs: 1e3, scale: 1.0e3, lr: 1e-3, aug: off, sizes: '0,1'}"
    )
    space = load_space("c.yml")
    assert space.settings.command == ["echo", "1.10", "2024_01", "True"]
    assert list(map(repr, space.defaults.values())) == ["1000", "1000.0", "0.001", "'off'", "'0,1'"]
    Path("stored.yml").write_text(space.to_yaml())
    assert load_space("stored.yml").settings.command == space.settings.command
    assert repr(load_space("stored.yml").defaults) == repr(space.defaults)


def test_a_searched_parameter_that_a_command_leaves_out_is_named():
    Path("c.yml").write_text("command: echo ${params.a}\nparams: {a: &x {uniform: [0, 1]}, b: *x}")
    with pytest.raises(InputError, match="b: is searched, but the command never gets it"):
        load_space("c.yml")
    assert not load_space("c.yml", ["command=echo ${params.a} ${args}"]).notices


def test_a_sweeps_multiples_may_be_negative():
    Path("s.yml").write_text(
        "program: line.py\nparameters: {x: {distribution: q_uniform, min: -10, max: 10, q: 5}}"
    )
    assert load_space("s.yml").settings.params == {"x": {"quniform": [-10, 10, 5]}}


@every_trainable
def test_a_mistake_is_one_message_with_its_place_and_the_way_out(name, refusal):
    metric, key, option = BUILT_IN[name]
    rate = "params.schedule.base_lr"
    mistakes = {
        "budget.trails=3": "Did you mean 'trials'?",
        "params.schedule.policy=cosin": "Did you mean 'cosine'?",
        f"metric={metric}x": f"Did you mean '{metric}'?",
        "params.bacth=4": "Did you mean 'batch'?",
        f"params.{key}={option}x": f"Did you mean '{option}'?",
        f"{rate}={{logunifrom: [1, 2]}}": "Did you mean 'loguniform'?",
        f"{rate}={{uniform: [1, 2], uniform: [1, 3]}}": "Keep one.",
        "params.schedule.policy={choice: {cosine: {}, Cosine: {}}}": "Keep one.",
        f"{rate}=0,001": "Write 0.001.",
        f"{rate}=1,5": "Write 1.5.",
        f"{rate}={{uniform: [0,001, 0,1]}}": "Write 0.001.",
        f"{rate}={{uniform: [0.2, 0.1]}}": "Write [0.1, 0.2].",
        f"{rate}={{loguniform: [0, 1]}}": "add `or: 0`",
        f"{rate}={{choice: []}}": "at least one option",
        f"{rate}={{quniform: [1, 2, 1e-200]}}": "Use uniform.",
        f"{rate}={{uniform: [-1, 1]}}": "should be greater than 0",
        "params.batch={uniform: [1, 8]}": "use randint",
        "params.batch={randint: [0, 8]}": "should be greater than or equal to 1",
        "params.batch=[!!python/object/apply:os.mkdir [ran]]": "Write a plain value.",
        f"params.batch={'[' * 60}{']' * 60}": "Flatten it.",
    }
    for argument, way_out in mistakes.items():
        lines = as_lines(argument)
        in_file, given = refusal(write(name, *lines)), refusal(write(name), argument)
        assert in_file.startswith(f"Error: s.yml, line {len(lines) + 2}: ")
        assert given.startswith(f"Error: argument {argument}: ")
        assert way_out in in_file
        assert way_out in given
    assert "line 4: YAML takes no tab" in refusal(write(name, "params:", "\tbatch: 4"))
    assert "line 3: 'steps' is given twice" in refusal(write(name, "steps: 5"))
    assert not Path("ran").exists()
    assert not Path("studies").exists()


def test_a_key_of_an_argument_is_not_nested_without_bound(refusal):
    assert "Flatten it." in refusal("line.yml", f"params{'.a' * 2000}=1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("command: [echo]\nparams:\n  lr: 0,001", "line 3: '0,001' looks like a decimal comma"),
        ("program: line.py\nparameters:\n  lr:\n    value: 0,001", "line 4: '0,001' looks like"),
        (
            "program: line.py\nparameters:\n  lr: {values: []}",
            "line 3: parameters.lr.values: needs",
        ),
        (
            "program: line.py\nparameters:\n  lr: {distribution: log_uniform_values, min: 0, max: 1}",
            "line 3: parameters.lr: a log range must begin above 0",
        ),
        ("program: line.py\nprogram: bowl.py", "line 2: 'program' is given twice"),
        (f"command: [{'x' * 300}]", "line 1: command.0: there is no program"),
    ],
)
def test_a_mistake_in_the_space_of_a_program(refusal, text, message):
    Path("s.yml").write_text(text)
    assert refusal("s.yml").startswith(f"Error: s.yml, {message}")
