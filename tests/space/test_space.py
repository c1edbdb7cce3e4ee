import subprocess
import sys

import pytest

from raysearch import InputError
from raysearch._space.loading import load_space, shipped_spaces
from raysearch._space.params.tree import searched

HEAD = "trainable: line.py:Line\nsteps: 1e2\n"


def space(folder, text, *overrides):
    (folder / "s.yml").write_text(HEAD + text)
    return load_space(folder / "s.yml", overrides)


@pytest.mark.parametrize("name", shipped_spaces())
def test_shipped_spaces_load_with_a_baseline(name):
    assert load_space(name, ["steps=100"]).defaults  # counting epochs would fetch the data


def test_defaults_are_fixed_then_default_then_the_trainables_own(toy):
    found = space(
        toy, "params: {label: no, width: {randint: [1, 4], default: 3}, noise: {uniform: [1, 2]}}"
    )
    assert found.defaults == {"label": "no", "width": 3, "noise": 0.01}
    assert (found.steps, found.report_every, found.metric, found.mode) == (100, 10, "loss", "min")
    assert found.settings.budget.trainings == 10


def test_unknown_defaults_mean_no_baseline(toy):
    assert load_space("line.yml", ["params.schedule.policy.default=poly"]).defaults is None


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1.5h", 5400), ("1h30m", 5400), ("2 min", 120), (7, 7)]
)
def test_times(toy, text, seconds):
    assert space(toy, f"budget: {{time: {text}}}").settings.budget.time == seconds


def test_spellings(toy):
    found = space(
        toy, "mode: Maximize\nsearch: {early_stopping: no}\nbudget:\nparams: {fault: NaN}"
    )
    assert (found.mode, found.settings.search.early_stopping) == ("max", False)
    assert found.example.fault == "nan"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgte: {trials: 3}", "line 3: budgte: no such key. Did you mean 'budget'"),
        ("budget:\n  time: soon", "line 4: budget.time: 'soon' is not a time"),
        ("metric: accuracy", "line 3: .*add `mode: min`"),
        ("epochs: 3", "not both"),
        ("resources: {gpus: -1}", "resources.gpus: must be auto"),
        ("params:\n  nose: 1", "line 4: params.nose: no such key. Did you mean 'noise'"),
        ("params:\n  noise: 0,001", "line 4: .*Write 0.001"),
        ("params:\n  fault: rais", "Did you mean 'raise'"),
        ("params:\n  noise: {logunifrom: [1, 2]}", "Did you mean 'loguniform'"),
        ("params:\n  noise: {uniform: [2, 1]}", r"line 4: .*reversed. Write \[1, 2\]"),
        ("params:\n  noise: {loguniform: [0, 1]}", "add `or: 0`"),
        ("params:\n  noise: {uniform: [0, 1], defualt: 1}", "Did you mean 'default'"),
        (
            "params:\n  noise: {uniform: [0, 1], default: high}",
            "line 4: params.noise: should be a valid number",
        ),
        ("params:\n  noise: {quniform: [0, 1, 0.3]}", "q must be above 0 and divide 1"),
        ("params:\n  noise: {choice: []}", "at least one option"),
        ("params:\n  width: {uniform: [1, 8]}", "line 4: .*use randint"),
        ("params:\n  data: {choice: [a, b]}", "cannot be searched"),
        ("params:\n  schedule:\n    base_lr: {uniform: [0, 1]}", "line 5: .*greater than 0"),
        (
            "params:\n  schedule:\n    policy:\n      choice:\n        fixed: {}\n        cosin: {}",
            "line 8: .*Did you mean 'cosine'",
        ),
        (
            "params:\n  schedule:\n    policy:\n      choice:\n        fixed: {}\n        exp:\n          gamma: {uniform: [0.5, 2]}",
            "line 9: params.schedule.gamma: .*at most 1",
        ),
        ("params:\n  schedule: {policy: linear, hold: 100}", "before the schedule's end"),
    ],
)
def test_a_mistake_is_named_with_its_line(toy, text, message):
    with pytest.raises(InputError, match=message):
        space(toy, text)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainable=adagna", "Did you mean 'adagan'"),
        ("trainable=line.py:Lien", "Did you mean 'Line'"),
        ("trainable=gone.py:Line", "There is no file"),
        ("trainable=noise.py:np", "must be a function, or a subclass"),
        ("steps", "not KEY=VALUE"),
        (
            "budget.trials=many",
            "argument budget.trials=many: budget.trials: should be a valid integer",
        ),
    ],
)
def test_a_bad_argument(toy, override, message):
    with pytest.raises(InputError, match=message):
        load_space("line.yml", [override])


def test_an_error_in_the_users_file_gives_its_line(toy):
    (toy / "bad.py").write_text("\nimport nowhere_to_be_found\n")
    with pytest.raises(InputError, match=r"ModuleNotFoundError.*\(bad.py, line 2\)"):
        load_space("line.yml", ["trainable=bad.py:X"])


def test_naming_a_branch_keeps_its_parameters(toy):
    found = load_space("line.yml", ["params.schedule.policy=Step", "params.schedule.gamma=0.3"])
    names = [leaf.name for leaf, _ in searched(found.tree)]
    assert names == ["schedule.base_lr", "schedule.policy", "schedule.policy.step.step_size"]
    assert found.tree["schedule"]["policy"].branches["step"]["gamma"] == 0.3


def test_paths_are_relative_to_where_they_were_written(toy, monkeypatch):
    (toy / "elsewhere").mkdir()
    monkeypatch.chdir(toy / "elsewhere")
    monkeypatch.setenv("HOME", "/home/me")
    text = "params: {data: photos, label: elsewhere}"
    assert space(toy, text).defaults == {"data": str(toy / "photos"), "label": "elsewhere"}
    for given, meant in [
        ("a: [1] #2%", toy / "elsewhere/a: [1] #2%"),
        ("2024", toy / "elsewhere/2024"),
        ("~/x", "/home/me/x"),
    ]:
        assert space(toy, text, f"params.data={given}").defaults["data"] == str(meant)


def test_the_resolved_file_means_the_same_from_another_folder(toy):
    first = load_space("line.yml", ["params.data=photos", "budget.time=1m"])
    (toy / "other").mkdir()
    (toy / "other" / "copy.yml").write_text(first.to_yaml())
    assert load_space(toy / "other" / "copy.yml").to_yaml() == first.to_yaml()


def test_epochs_need_the_datas_size(toy):
    assert load_space("adagan", ["epochs=10"]).steps == 40  # 32 images in batches of 8
    with pytest.raises(InputError, match="does not know its data's size"):
        load_space("line.yml", ["epochs=2"])


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["tune", "adagan", "metric=kdi"], ["tune", "adagan", "params.bacth=1"]],
)
def test_help_and_mistakes_import_nothing_heavy(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "raysearch", *arguments],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow", "optuna"}
    assert result.returncode == (0 if "--help" in arguments else 2)


def test_a_policy_named_on_the_command_line_is_the_default_too(toy):
    assert load_space("adagan", ["params.schedule.policy=poly"]).example.schedule.policy == "poly"
    fixed = "params: {schedule: {policy: step, gamma: 0.1, stepsize: 9}}"
    assert space(toy, fixed, "params.schedule.policy=cosine").defaults == {
        "schedule": {"policy": "cosine"}
    }
