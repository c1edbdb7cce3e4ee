"""Calls of wandb and MLflow do what they would by hand, and folds are not the trial's score."""

import sqlite3
from contextlib import closing

import pytest
from mlflow import MlflowClient

from raysearch._worker.reading import Unreadable

# Each line holds for the real client, and for the stand-in that a Python without it gets.
API = """import os, wandb
from wandb.sdk.lib.runid import generate_id
os.environ["WANDB_MODE"] = "online"
wandb.login(key="x" * 40)
def train():
    run = wandb.init(config={"optimizer": {"lr": 0.1, "momentum": 0.9}}, mode="online", tags=["a"])
    assert run.offline and wandb.init() is run
    wandb.config.update({"optimizer": 0}, allow_val_change=True)
    assert run.config._as_dict()["optimizer"] == {"lr": 1e-05, "momentum": 0.9}
    assert os.path.join(run.path, generate_id()) and run.start_time > 0
    run.tags += ("b",)
    artifact = wandb.Artifact("net", type="model")
    artifact.metadata["size"] = len(wandb.Table(columns=["a"]).data)
    with artifact.new_file("w.txt") as file:
        file.write("weights")
    run.log_artifact(artifact).wait()
    try:
        try: raise KeyError
        except wandb.errors.CommError: pass
    except KeyError: pass
    open(os.path.join(run.dir, "model.bin"), "w").close()
    wandb.define_metric("acc", summary="max")
    for fold, score in enumerate([0.9, 0.3]):
        with wandb.init(reinit="create_new") as child:
            print("fold", fold, "acc.max:", score)
            child.log({"acc.max": score})
    wandb.log({"acc": 0.6}, step=4)
    wandb.log({"acc": 0.5}, step=5, commit=True)
    assert run.step == 6
    wandb.finish()
    assert wandb.run is None
wandb.agent(wandb.sweep({}), train, count=9)
"""


def test_the_real_client_runs_offline_in_a_sweep(trial):
    run = trial("acc.max", wandb=True)
    run.params = {"optimizer": {"lr": 1e-5}}
    (run.work / "config-defaults.yaml").write_text("batch: {value: 8}")
    script = API.replace("    run.tags", "    assert run.config.batch == 8\n    run.tags")
    script += "assert hasattr(wandb.sdk, '__file__') and 'site-packages' in wandb.__file__"
    # Were it not offline, it would find only a closed port of this machine.
    assert run.run(script, WANDB_BASE_URL="http://127.0.0.1:9") == [0.6, 0.6]
    assert [path.name for path in run.files.iterdir()] == ["model.bin"]


@pytest.mark.usefixtures("without_wandb")
def test_the_stand_in_does_the_same(trial):
    run = trial("acc.max", wandb=True)
    run.params = {"optimizer": {"lr": 1e-5}}
    assert run.run(API) == [0.6, 0.6]


FOLDS = """import wandb
first = wandb.init()
for score in {scores}:
    wandb.init(reinit=True, group={group!r}).log({{"acc": score}})
wandb.init(id=first.id, reinit=True)
"""


@pytest.mark.usefixtures("without_wandb")
def test_folds_count_only_through_their_parent(trial):
    def run(scores, rest="", group="folds"):
        return trial("acc", wandb=True).run(FOLDS.format(scores=scores, group=group) + rest)

    assert run([0.9, 0.1], "wandb.log({'acc': 0.5})") == [0.5]
    assert run([0.9, 0.1], "wandb.summary['acc'] = 0.5") == [0.5]
    assert run([0.9]) == [0.9]
    assert run([0.9, 0.1], group=None) == [0.9, 0.1]  # an agent gives these one id
    with pytest.raises(Unreadable, match=r"2 child runs logged 'acc'.*log their mean"):
        run([0.9, 0.1])


TRIAL = """import mlflow
mlflow.set_tracking_uri(URI)
mine = mlflow.get_experiment_by_name("mine").experiment_id
(old,) = mlflow.search_runs([mine], output_format="list")
for uri in ("models:/backbone/1", f"runs:/{old.info.run_id}/net"):
    assert open(mlflow.artifacts.download_artifacts(uri) + "/w.txt").read() == "weights"
with mlflow.start_run(experiment_id="1"):
    for fold, score in enumerate([0.9, 0.1]):
        with mlflow.start_run(nested=True):
            print("fold", fold, "acc:", score)
            mlflow.log_metric("acc", score)
    mlflow.log_metric("acc", 0.25 + old.data.metrics["acc"])
with mlflow.start_run(old.info.run_id):
    mlflow.log_metric("size", 3)
    mlflow.log_text("new", "new.txt")
"""


def test_mlflow_reads_the_programs_own_store_and_never_writes_to_it(trial, tmp_path):
    (own := tmp_path / "own").mkdir()
    client = MlflowClient(uri := f"sqlite:///{own}/mlflow.db", uri)
    old = client.create_run(client.create_experiment("mine", str(own / "artifacts"))).info
    client.log_metric(old.run_id, "acc", 0.25)
    client.log_text(old.run_id, "weights", "net/w.txt")
    client.create_registered_model("backbone")
    client.create_model_version("backbone", f"{old.artifact_uri}/net", old.run_id)

    def content():
        with closing(sqlite3.connect(own / "mlflow.db")) as database:
            return [*database.iterdump()], sorted(own.rglob("*"))

    before, run = content(), trial("acc")
    assert run.run(f"URI = {uri!r}\n{TRIAL}") == [0.5]
    assert (run.files / "new.txt").read_text() == "new"
    assert content() == before
