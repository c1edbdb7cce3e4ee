"""What each released format stored must open, resume and export. See make_fixture.py."""

import json
import tarfile
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient

import raysearch
import small_trainables
from raysearch._export.commands import run_export
from raysearch._report.page import write_report
from raysearch._study.folder import FORMAT, StudyFolder
from raysearch._study.tracker import Tracker
from raysearch._trainable.user_code import find_trainable
from support import drive, steps_made


@pytest.fixture(autouse=True, params=range(1, FORMAT + 1))
def _unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def as_shown(name):
    """What `show --json` said of the study when it was stored, with its own paths as they are now."""
    text = Path(f"{name}.json").read_text()
    return json.loads(text.replace(json.loads(text)["path"], str(Path(name).resolve())))


def assert_holds(now, then):
    """Later versions may add keys."""
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == then


@pytest.mark.parametrize("name", ["stopped", "function"])
def test_it_opens_whole(name):
    study = raysearch.load(name)
    assert_holds(study.to_dict(), as_shown(name))
    assert len(study.to_optuna().trials) == len(study.trials) > 1


def test_its_checkpoints_report_and_mlflow_runs_open(tmp_path):
    study, folder = raysearch.load("stopped"), StudyFolder(Path("stopped"))
    assert {trial.state for trial in study.trials} >= {"complete", "pruned", "failed", "diverged"}
    assert "Winner" in write_report(study.path).read_text()
    Tracker(folder, folder.manifest()).close(study._records, None, "FINISHED")
    client = MlflowClient(study.tracking_uri)
    for trial in [t for t in study.trials + study.confirmations if t.steps]:
        name = client.get_run(trial.run_id).data.tags["checkpoint"]
        weights = raysearch.load_checkpoint(client.download_artifacts(trial.run_id, name))
        assert (weights["w"] - 1).square().item() == trial.score


def test_it_resumes_from_the_very_step_and_keeps_what_was_finished():
    Path("stopped").rename("out")
    Path("steps.log").touch()
    before = raysearch.load("out")
    (stopped,) = [trial for trial in before._records if trial.saved]
    study = drive("budget.trials=12")
    assert [stopped.saved] == [steps[0] for steps in steps_made(Path()) if steps[0] % 6]
    assert len(study.trials) == 12
    assert study.baseline.number == 0
    assert study.to_dict()["verdict"]
    now = {trial.name: trial for trial in study._records}
    for old in before._records:
        assert now[old.name].reports[: len(old.reports)] == old.reports
        assert now[old.name].error == old.error


def test_a_functions_study_resumes_and_exports():
    Path("function").rename("out")
    study = drive(source="function.yml")
    assert [trial.score for trial in study.trials] == [
        t.params["x"] / t.steps for t in study.trials
    ]
    run_export(study, None, Path("new"))
    assert raysearch.load_checkpoint("new/weights.safetensors") == 6


def test_it_exports_and_its_export_loads():
    study = raysearch.load("stopped")
    facts = json.loads(Path("model/export.json").read_text())
    run_export(study, facts["trial"], Path("new"))
    for export in ("model", "new"):
        assert raysearch.load_model(export).evaluate()["loss"] == facts["score"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_trainables.write_data(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize("name", small_trainables.NAMES)
def test_the_built_in_trainables_take_their_old_parameters_and_states(name, data):
    folder, kind = Path("built_in", name), find_trainable(name.split()[0])
    given = (folder / "params.json").read_text().replace("DATA", str(data))
    params = kind.Params.model_validate(json.loads(given))
    resumed, exported = kind(), kind()
    for model in (resumed, exported):
        model.device, model.steps = torch.device("cpu"), 10
    resumed.setup(params)
    resumed.reset(params, 0)
    resumed.load_state_dict(raysearch.load_checkpoint(folder / "state.safetensors"))
    trained = [p for o in resumed.fast._optimizers for g in o.param_groups for p in g["params"]]
    assert trained and not any(weight.any() for weight in trained)
    exported.load_export(params, raysearch.load_checkpoint(folder / "export.safetensors"), 0)
