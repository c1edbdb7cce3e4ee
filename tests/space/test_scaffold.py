"""`raysearch init train.py`."""

from pathlib import Path

import pytest

from raysearch import InputError
from raysearch._commands.init import write_starter
from raysearch._space.loading import load_space
from raysearch._space.program.command import example_command

pytestmark = pytest.mark.usefixtures("toy")

SCRIPT = """import argparse
open("ran", "w")
p = argparse.ArgumentParser()
p.add_argument("data")
p.add_argument("--learning-rate", type=float, default=3e-4, help="lower it for a better val acc")
p.add_argument("--min-lr", type=float, default=1e-6)
p.add_argument("--lambda_cycle", type=float, default=10)
p.add_argument("--wd", type=float, default=0)
p.add_argument("--ema-decay", type=float, default=0.999)
p.add_argument("--momentum", type=float, default=0.9)
p.add_argument("--epochs", type=int, default=12)
p.add_argument("--seed", type=int, default=1)
args = p.parse_args()
print(f"train acc: {1}  val loss: {2}  val mse: {3}")
"""


def test_rates_and_loss_weights_are_searched_around_their_defaults(capsys):
    Path("train.py").write_text(SCRIPT)
    write_starter("train.py")
    assert "also needs data" in capsys.readouterr().out
    assert not Path("ran").exists()
    space = load_space("train.yml", ["params.data=cats"])
    assert space.settings.params == {
        "data": "cats",
        "learning_rate": {"loguniform": [3e-5, 3e-3], "default": 3e-4},
        "lambda_cycle": {"loguniform": [1, 100], "default": 10},
        "wd": {"loguniform": [1e-6, 1e-2], "or": 0, "default": 0},
        "epochs": "${steps}",
        "seed": "${seed}",
    }
    assert (space.metric, space.mode, space.steps) == ("val mse", "min", 12)
    assert example_command(space).startswith("python train.py cats --learning-rate=0.0003 ")

    Path("more.yml").write_text(Path("train.yml").read_text().replace("# momentum", "momentum"))
    assert load_space("more.yml").defaults["momentum"] == 0.9
    with pytest.raises(InputError, match="here already"):
        write_starter("train.py")


def test_a_loss_is_never_drafted_as_the_metric_of_its_own_weights():
    Path("train.py").write_text(SCRIPT.replace("val mse", ""))
    write_starter("train.py")
    space = load_space("train.yml", ["params.data=cats"])
    assert (space.metric, "lambda_cycle" in space.tree, "wd" in space.tree) == (
        "val loss",
        False,
        True,
    )
    assert "  # lambda_cycle: {loguniform: " in Path("train.yml").read_text()


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("p.add_argument('-c', '--cfg', default='train.yml')", "--cfg train.yml"),
        ("yaml.safe_load(open('train.yml'))", ""),
        ("@hydra.main(config_path='conf', config_name='base')\ndef f(): ...", "optim.lr=0.1"),
    ],
)
def test_the_settings_may_come_from_a_config_file(script, command):
    Path("conf").mkdir()
    for name in ("train.yml", "conf/base.yaml"):
        Path(name).write_text("optim: {lr: 0.1}")
    Path("train.py").write_text(script)
    write_starter("train.py")
    space = load_space("train_space.yml")
    assert space.settings.params == {"optim.lr": {"loguniform": [0.01, 1], "default": 0.1}}
    assert example_command(space) == f"python train.py {command}".strip()


def test_a_hugging_face_script_is_made_to_evaluate():
    Path("train.py").write_text("HfArgumentParser([Seq2SeqTrainingArguments])")
    write_starter("train.py")
    space = load_space("train.yml")
    assert (space.metric, space.steps, space.defaults["learning_rate"]) == ("eval_loss", 3, 5e-5)
    assert "--eval_strategy=epoch" in space.settings.command


@pytest.mark.parametrize(
    ("name", "script", "message"),
    [
        ("trian.py", "", "Did you mean 'train.py'"),
        ("train.py", "print 'a'", "Cannot read train.py as Python"),
        ("train.py", "print('a')", "No arguments and no config file"),
    ],
)
def test_bad_input(name, script, message):
    Path("train.py").write_text(script)
    with pytest.raises(InputError, match=message):
        write_starter(name)
    assert not Path("train.yml").exists()
