"""What each released format stored must open, resume and export. See make_fixture.py."""

import json
import os
import pickle
import shutil
import tarfile
from functools import cache
from pathlib import Path

import optuna
import pytest
import torch
from mlflow import MlflowClient

import raysearch
import small_trainables
from raysearch import Study
from raysearch._api import _single_run
from raysearch._export.commands import run_export
from raysearch._report.page import write_report
from raysearch._study.folder import FORMAT, StudyFolder
from raysearch._study.results.study import read_study
from raysearch._study.views.tracker import Tracker
from raysearch._trainable.readers.state_file import save_state
from raysearch._trainable.user_code import find_trainable
from support import drive, steps_made

RELEASED = [1, 2, 3]


def formats(*numbers):
    return pytest.mark.parametrize("_unpacked", numbers, indirect=True)


@cache
def unpack(number, under):
    for file in Path(__file__).parent.glob(f"{number}*.tar.xz"):
        with tarfile.open(file) as archive:
            archive.extractall(under / f"format-{number}", filter="data")
    return under / f"format-{number}"


def copy_or_link(source, target):
    """Weights are large, and are never changed in place."""
    (os.link if source.endswith(".safetensors") else shutil.copy2)(source, target)


@pytest.fixture(autouse=True, params=RELEASED)
def _unpacked(request, tmp_path, tmp_path_factory, monkeypatch):
    original = unpack(request.param, tmp_path_factory.getbasetemp())
    shutil.copytree(original, tmp_path, True, copy_function=copy_or_link, dirs_exist_ok=True)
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


@pytest.mark.parametrize("name", ["stopped", "function", "class", "closure", "program"])
def test_it_opens_whole(name):
    study = read_study(name)
    before = {path: path.read_bytes() for path in Path(name).rglob("*.*") if path.is_file()}
    assert_holds(study.to_dict(), as_shown(name))
    assert len(Study(study).to_optuna().trials) == len(study.trials) > 1
    assert all(path.read_bytes() == content for path, content in before.items())


def test_its_checkpoints_report_and_mlflow_runs_open(tmp_path):
    study, folder = read_study("stopped"), StudyFolder(Path("stopped"))
    assert {trial.state for trial in study.trials} >= {"complete", "pruned", "failed", "diverged"}
    assert "Winner" in write_report(study.path).read_text()
    Tracker(folder, folder.manifest()).close(study.records, None, "FINISHED")
    client = MlflowClient(study.tracking_uri)
    for trial in [t for t in study.trials + study.confirmations if t.steps]:
        name = client.get_run(trial.run_id).data.tags["checkpoint"]
        weights = raysearch.load_checkpoint(client.download_artifacts(trial.run_id, name))
        assert (weights["w"] - 1).square().item() == trial.score


def test_it_resumes_from_the_very_step_and_keeps_what_was_finished():
    Path("stopped").rename("out")
    Path("steps.log").touch()
    before = read_study("out")
    (stopped,) = [trial for trial in before.records if trial.saved]
    study = drive("budget.trials=12")
    assert [stopped.saved] == [steps[0] for steps in steps_made(Path()) if steps[0] % 6]
    assert len(study.trials) == 12
    assert study.baseline.number == 0
    assert study.to_dict()["verdict"]
    now = {trial.name: trial for trial in study.records}
    for old in before.records:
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


def given_from_python(name, file="notebook.py"):
    """The space of the notebook that made the study."""
    cell = {"__name__": "__main__"}
    exec(compile(Path(file).read_text(), file, "exec"), cell)
    return cell["SPACES"][name]


@pytest.mark.parametrize("name", ["class", "closure", "program"])
def test_a_study_of_ones_own_code_resumes_extends_exports_and_trains(name):
    Path(name).rename("out")
    before = read_study("out")
    source = "program.yml" if name == "program" else given_from_python(name)
    study = drive("budget.trials=6", source=source)
    assert json.loads(Path("out/study.json").read_text())["format"] == FORMAT
    assert len(study.trials) == 6 and all(trial.competes for trial in study.trials)
    assert study.trials[0].score == before.trials[0].score == study.baseline.score
    assert read_study("out").to_dict() == study.to_dict()
    run_export(study, 0, Path("new"))
    assert json.loads(Path("new/export.json").read_text())["score"] == study.baseline.score


@pytest.mark.parametrize("name", ["class", "closure"])
def test_code_that_was_stored_as_a_pickle_trains_again(name):
    winner = read_study(name).best
    assert drive(source=_single_run(name, ())).best.score == winner.score
    if name == "class":
        for source in (name, "class-model"):
            assert raysearch.load_model(source).evaluate()["loss"] == winner.score


def test_a_public_name_is_pickled_as_it_is_written():
    assert b"raysearch._" not in pickle.dumps(
        [raysearch.Trainable, raysearch.Schedule, raysearch.report]
    )


def test_a_trial_queued_through_optuna_does_no_harm():
    stored = optuna.load_study(study_name="raysearch", storage="sqlite:///stopped/optuna.db")
    stored.enqueue_trial({"fault": "none"})
    assert_holds(read_study("stopped").to_dict(), as_shown("stopped"))


@formats(1)
def test_a_lost_record_costs_no_model():
    Path("stopped").rename("out")
    Path("out/optuna.db").unlink()
    models = sorted(Path("out").rglob("*.safetensors"))
    with pytest.raises(raysearch.InputError, match=r"optuna\.db is missing"):
        drive()
    assert sorted(Path("out").rglob("*.safetensors")) == models


@formats(*RELEASED[1:])
def test_its_forks_resume_and_its_recipe_replays():
    for name in ("forked", "recipe"):
        assert_holds(read_study(name).to_dict(), as_shown(name))
    Path("forked").rename("out")
    assert any(trial.parent is not None for trial in read_study("out").trials)
    assert drive(source="forking.yml").best.recipe
    Path("out").rename("forked")
    winner = read_study("recipe").best
    assert winner.recipe
    for source in ("recipe", "recipe-model/space.yml"):
        assert drive(source=_single_run(source, ())).best.score == pytest.approx(winner.score)
        shutil.rmtree("out")


def test_it_exports_and_its_export_loads():
    study = read_study("stopped")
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


@formats(1)
def test_a_folder_that_was_packed_into_a_checkpoint_is_exported_as_files():
    study = read_study("function")
    packed = {"a.txt": b"a", "more/b.txt": torch.tensor([*b"b"], dtype=torch.uint8)}
    save_state({"ray.train.Checkpoint": packed}, study.trials[0].checkpoint)
    run_export(study, 0, Path("new"))
    assert [Path("new/checkpoint", name).read_text() for name in packed] == ["a", "b"]


@formats(1)
def test_a_default_that_was_written_out_declares_nothing():
    assert "score: best" in Path("program/setup/space.yml").read_text()
    assert not _single_run("program", ()).settings.search.restores_best


@formats(2)
def test_a_curve_that_was_chosen_with_no_count_of_updates_is_chosen_anew():
    source, _, curve = json.loads(Path("program/notes.json").read_text())["decided"][
        "metric_from"
    ].partition("\t")
    assert curve and read_study("program").notes["decided"]["metric_from"] == source


@formats(1, 2)
@pytest.mark.parametrize("name", ["fast", "fit"])
def test_a_pickle_finds_our_names_however_they_were_imported(name):
    """Each release ran the two spaces of imports.py, and stopped them after nine reports."""
    assert_holds((before := read_study(name)).to_dict(), as_shown(name))
    assert drive(source=_single_run(name, ())).best.score == pytest.approx(before.best.score)
    shutil.rmtree("out")
    Path(name).rename("out")
    study = drive(source=given_from_python(name, "imports.py"))
    assert len(study.trials) == 4 and all(t.competes and not t.error for t in study.trials)
    assert study.records[0].reports == before.records[0].reports
    run_export(study, 0, Path("new"))
    for export in ("new", "fast-model") if name == "fast" else ():
        assert raysearch.load_model(export).evaluate()["loss"] == pytest.approx(before.best.score)
