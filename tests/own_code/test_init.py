"""`raysearch init train.py`."""

from pathlib import Path

import pytest

from raysearch import InputError
from raysearch._asking import with_parsers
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
p.add_argument("--launcher", choices=["none", "slurm"], default="none")
p.add_argument("--dataset", choices=["cats", "dogs"], default="cats")
p.add_argument("--n_epochs", type=int, default=12)
p.add_argument("--seed", type=int, default=1)
args = p.parse_args()
print(f"train acc: {1}  val loss: {2}  val mse: {3}")
"""


def drafted(script, *arguments, config=None):
    Path("train.py").write_text(script)
    write_starter("train.py", arguments, config)
    return load_space("train.yml")


def with_flags(*declarations):
    added = "".join(f"p.add_argument({text})\n" for text in declarations)
    return SCRIPT.replace("args = p.parse", f"{added}args = p.parse")


def test_rates_and_loss_weights_are_searched_around_their_defaults(capsys):
    space = drafted(SCRIPT)
    assert "also needs data" in capsys.readouterr().out
    assert not Path("ran").exists()
    assert space.settings.params == {
        "data": None,
        "learning_rate": {"loguniform": [3e-5, 3e-3], "default": 3e-4},
        "lambda_cycle": {"loguniform": [1, 100], "default": 10},
        "wd": {"loguniform": [1e-6, 1e-2], "or": 0, "default": 0},
        "n_epochs": "${steps}",
        "seed": "${seed}",
    }
    assert (space.metric, space.mode, space.steps) == ("val mse", "min", 12)

    text = Path("train.yml").read_text()
    assert "launcher" not in text
    assert "dataset" not in text
    Path("more.yml").write_text(text.replace("# momentum", "momentum"))
    assert load_space("more.yml").defaults["momentum"] == 0.9
    with pytest.raises(InputError, match="here already"):
        write_starter("train.py")


@pytest.mark.parametrize("printed", ["val loss: {2}", "nothing"])
def test_loss_weights_are_searched_only_against_a_score(printed):
    space = drafted(SCRIPT.replace("train acc: {1}  val loss: {2}  val mse: {3}", printed), "cats")
    assert ("lambda_cycle" in space.tree, "wd" in space.tree) == (False, True)
    assert "  # lambda_cycle: {loguniform: " in Path("train.yml").read_text()


def test_the_arguments_give_the_defaults_and_the_whole_length_can_be_forked():
    script = with_flags("'--n_epochs_decay', type=int, default=8", "'--resume'")
    space = drafted(script, "cats", "--learning-rate", "0.01", "--n_epochs=2")
    assert space.settings.command == ["python", "train.py", "cats", "--n_epochs=2"]
    assert (space.defaults["learning_rate"], space.steps) == (0.01, 10)
    assert space.settings.resume == ["--resume", "${checkpoint}"]
    assert space.forkable == ["learning_rate", "lambda_cycle", "wd"]


def test_the_subcommand_that_trains_is_chosen():
    script = """import argparse
p = argparse.ArgumentParser()
commands = p.add_subparsers(required=True)
commands.add_parser("test").add_argument("--weights", required=True)
commands.add_parser("train").add_argument("--lr", type=float, default=0.01)
print("loss", p.parse_args().lr)
"""
    space = drafted(script)
    assert (space.settings.command[2:], space.defaults) == (["train"], {"lr": 0.01})


READS_CONFIG = """import argparse, json
p = argparse.ArgumentParser()
p.add_argument("-opt", DECLARED)
p.add_argument("--epochs", type=int, default=4)
json.load(open("labels.json")), json.load(open(p.parse_args().opt))
open("data that is not here")
"""


@pytest.mark.parametrize(
    ("declared", "config", "words"),
    [("default='base.json'", None, ""), ("required=True", Path("base.json"), "-opt base.json ")],
)
def test_the_settings_may_lie_in_a_file_that_the_script_opens(declared, config, words):
    Path("labels.json").write_text('{"cat": 0}')
    Path("base.json").write_text(
        '{"optim": {"lr": 0.1}, "val": {"metrics": {"psnr": {"crop": 2}}}}'
    )
    space = drafted(READS_CONFIG.replace("DECLARED", declared), config=config)
    assert space.settings.params == {"optim.lr": {"loguniform": [0.01, 1], "default": 0.1}}
    assert (space.settings.config, space.metric, space.mode) == ("base.json", "psnr", "max")
    assert example_command(with_parsers(space)) == f"python train.py {words}--epochs 4"


TRAINS = """import argparse, torch
p = argparse.ArgumentParser()
p.add_argument("--base_lr", type=float, default=0.05)
p.add_argument("--decay", type=float, default=0.001)
p.add_argument("--niter", type=int, default=7)
args = p.parse_args()
net = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(net.parameters(), args.base_lr, weight_decay=args.decay)

def fit():
    for batch in range(3):
        net(torch.ones(1)).backward()
        optimizer.step()
        open(MARK, "w")
        print("Loss: %.3f | Acc: %.3f" % (1, 2))

def score():
    net.eval()
    print("Loss: %.3f | Acc: %.3f" % (1, 2))

for epoch in range(args.niter):
    fit()
    score()
"""


def test_a_training_is_ended_at_its_first_update_and_shows_its_loop(tmp_path_factory):
    mark = tmp_path_factory.mktemp("outside") / "updated"
    space = drafted(TRAINS.replace("MARK", repr(str(mark))))
    assert not mark.exists()
    assert space.defaults == {"base_lr": 0.05, "decay": 0.001, "niter": "${steps}"}
    assert (space.metric, space.mode, space.steps) == ("Acc[2]", "max", 7)


def test_a_variable_that_follows_its_argument_is_searched_and_not_its_scheduled_value():
    space = drafted("""import sys, torch
learning_rate = 0.01
for word in sys.argv[1:]:
    exec(word.removeprefix("--"))
optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), learning_rate)
lr = optimizer.param_groups[0]["lr"] = learning_rate / 100
optimizer.step()
print("val loss: 1")
""")
    assert space.defaults == {"learning_rate": 0.01}


@pytest.mark.parametrize(
    ("name", "script", "message"),
    [
        ("trian.py", "", "Did you mean 'train.py'"),
        ("train.py", "print 'a'", "SyntaxError"),
        ("train.py", "import no_such_library", "No module named 'no_such_library'"),
        ("train.py", "lr = 0.1", "its settings lie in its code"),
    ],
)
def test_bad_input(name, script, message):
    Path("train.py").write_text(script)
    with pytest.raises(InputError, match=message):
        write_starter(name)
    assert not Path("train.yml").exists()


def test_a_detector_that_uses_pycocotools_is_ranked_by_its_ap():
    Path("pycocotools.py").write_text("COCOeval = None")
    loop = """
from pycocotools import COCOeval
def evaluate(model):
    model.eval()
    print(f"class_error: {model()}")
raise SystemExit("no GPU")
"""
    space = drafted(SCRIPT.rpartition("print(")[0] + loop, "photos")
    assert (space.metric, space.mode) == ("AP", "max")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("assert 1 == 2", "AssertionError in `assert 1 == 2`"),
        ("raise ValueError('too old\\n\\nSee the manual.')", "ValueError: too old See the manual"),
    ],
)
def test_a_script_that_cannot_start_is_named_by_its_exception(line, said):
    with pytest.raises(InputError, match=said):
        drafted(line)
