"""Programs that use the real wandb and the real Hydra. `conftest.py` keeps wandb offline."""

import json
from pathlib import Path

import pytest

from support import drive

pytestmark = pytest.mark.usefixtures("toy")

FILES = Path("out/trials/trial-0000/files")


def tuned(script, params, steps=1, python="python"):
    Path("train.py").write_text(script)
    space = {"command": [python, "train.py"], "metric": "loss", "mode": "min", "steps": steps}
    (trial,) = drive(source=space | {"params": params, "budget": {"trials": 1}}).records
    assert trial.state == "complete", Path("out/trials/trial-0000/output.txt").read_text()
    return trial


def test_wandb_is_heard_and_still_writes_its_own_run():
    script = """import sys, wandb
rate = float(sys.argv[1].removeprefix("--lr="))
settings = wandb.Settings(x_disable_meta=True, x_disable_stats=True, x_disable_machine_info=True)
with wandb.init(settings=settings) as run:
    assert run.offline
    run.log({"loss": rate, "val": {"acc": 0.5}})
    wandb.log({"loss": rate / 2}, commit=False)
    wandb.log({"val": {"acc": 0.75}})
"""
    trial = tuned(script, {"lr": 0.25}, steps=2)
    assert [(r.metrics["loss"], r.metrics["val.acc"]) for r in trial.reports] == [
        (0.25, 0.5),
        (0.125, 0.75),
    ]
    (own,) = FILES.rglob("run-*.wandb")
    assert b"0.125" in own.read_bytes()


def test_a_python_without_wandb_gets_the_stand_in(bare_python):
    script = "import wandb; wandb.init(); wandb.log({'loss': 0.5})"
    assert tuned(script, {}, python=bare_python).reports[0].metrics == {"loss": 0.5}


def test_hydra_gets_every_value_as_it_was_written():
    script = """import hydra, json, omegaconf
@hydra.main(config_path="conf", config_name="base", version_base=None)
def main(config):
    json.dump(omegaconf.OmegaConf.to_container(config, resolve=True), open("got.json", "w"))
    print("loss:", config.optim.lr * config.optim.momentum)
main()
"""
    texts = ["a b, c=d", 'it\'s "x"', "true", "1e-3", "C:\\runs\\", "[1]", "é/ü", ""]
    params = {"flip": False, "clip": None, "sizes": [8, 4], "optim": {"lr": 1e-5}}
    params |= {f"text{index}": text for index, text in enumerate(texts)}
    Path("conf").mkdir()
    defaults = dict.fromkeys(params, 1) | {"optim": {"lr": 1, "momentum": 2}}
    Path("conf/base.yaml").write_text(json.dumps(defaults))
    assert tuned(script, params).reports[0].metrics["loss"] == 2e-5
    assert json.loads((FILES / "got.json").read_text()) == params | {
        "optim": {"lr": 1e-5, "momentum": 2}
    }
