"""Export, predict, evaluate and inspect, on studies of the toy trainable and the few-shot GAN."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from typer.testing import CliRunner

import raysearch
from raysearch._commands.cli import app
from raysearch_trainables.adagan.pretrained import STARTER, load_generator
from raysearch_trainables.adagan.spec import Params
from raysearch_trainables.photographs import demo_images
from support import cli, drive, own_metrics


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def write_photos(folder, count, seed):
    folder.mkdir()
    for index, image in enumerate(demo_images(48, count, seed)):
        Image.fromarray(((image + 1) * 127.5).byte().permute(1, 2, 0).numpy()).save(
            folder / f"{index}.png"
        )


@pytest.fixture(scope="module")
def gan(tmp_path_factory):
    """A study and its export. The base weights are gone afterwards, as on another machine."""
    folder = tmp_path_factory.mktemp("gan")
    with chdir(folder):
        write_photos(folder / "photos", 9, seed=0)
        shutil.copy(STARTER, "base.safetensors")
        settings = ["steps=4", "report_every=4", "budget={trials: 1}", "params.score_samples=25"]
        study = drive(
            *settings, "params.data=photos", "params.weights=base.safetensors", source="adagan"
        )
        assert run("export", "out", "--to", "model").stdout.endswith("model --to predictions\n")
        run("predict", "out", "--to", "from study")
        Path("base.safetensors").unlink()
    return folder, study


def test_an_export_predicts_without_the_data_or_the_base(gan, tmp_path):
    folder, _ = gan
    copy = shutil.copytree(folder / "model", tmp_path / "moved")
    run("predict", copy, "params.data=nowhere", "--to", tmp_path / "p")
    assert {path.name for path in (tmp_path / "p").iterdir()} == {
        "samples",
        "samples.png",
        "truncated.png",
        "interpolations.png",
    }
    assert len(list(tmp_path.glob("p/samples/*.png"))) == 25
    assert (tmp_path / "p/samples.png").read_bytes() == (
        folder / "from study/samples.png"
    ).read_bytes()
    images = raysearch.load_model(copy).infer(25)
    assert (
        np.abs(images[3].astype(int) - np.array(Image.open(tmp_path / "p/samples/0003.png"))).max()
        <= 1
    )
    np.testing.assert_array_equal(
        mlflow.pyfunc.load_model(str(copy)).predict(np.array([25])), images
    )


def test_an_export_serves_as_starting_weights(gan):
    model = raysearch.load_model(gan[0] / "model")
    generator = load_generator(Params(weights=str(gan[0] / "model")))
    torch.testing.assert_close(generator(model.latents), model.generator(model.latents))


def test_evaluate_gives_the_searchs_score_again_and_says_what_it_is(gan):
    folder, study = gan
    result = run("evaluate", folder / "model", "--json")
    scores = json.loads(result.stdout)
    assert (scores["split"], scores["unseen"]) == ("validation", False)
    assert scores["metrics"] == pytest.approx(own_metrics(study.best), rel=1e-4)
    assert "optimistic" in result.stderr
    for same in ([], [f"params.data={folder}/photos"]):
        with pytest.raises(raysearch.InputError, match="no data that the search never saw"):
            run("evaluate", folder / "model", *same, "--split", "test")


def test_evaluate_tests_on_unseen_images_only(gan, tmp_path):
    write_photos(tmp_path / "more", 6, seed=1)
    shutil.copytree(gan[0] / "photos", tmp_path / "more" / "old")
    scores = json.loads(
        run("evaluate", gan[0] / "model", f"params.data={tmp_path}/more", "--json").stdout
    )
    assert (scores["split"], scores["unseen"], scores["metrics"]["images"]) == ("test", True, 6)
    assert scores["metrics"]["kid"] > 0


def test_inspect_a_generator(gan, tmp_path):
    listing = run("inspect", gan[0] / "model", "--to", tmp_path, "--planes", 4).stdout
    assert any(
        line.split() == ["generator.stem.weight", "1152", "x", "64", "float32"]
        for line in listing.splitlines()
    )
    assert Image.open(tmp_path / "kernels/generator.head.weight/3.png").size == (3, 3)
    assert Image.open(tmp_path / "feature_maps/blocks.3_0-4.png").size == (98, 98)


def test_inspect_any_network(tmp_path):
    safetensors.torch.save_file(
        {"../first.weight": torch.randn(2, 3, 5, 5)}, tmp_path / "w.safetensors"
    )
    run("inspect", tmp_path / "w.safetensors", "--to", tmp_path / "tiles")
    assert len(list(tmp_path.glob("tiles/kernels/*/*.png"))) == 6
    assert len(list(tmp_path.glob("tiles/feature_maps/*.png"))) == 1
    with pytest.raises(raysearch.InputError, match="No convolution"):
        run("inspect", tmp_path / "w.safetensors", "--layer", "last")


def test_a_users_export_carries_the_code_that_its_trial_ran(toy, tmp_path_factory):
    """It is evaluated in a new process, since this one has the toy's neighbour imported already."""
    study, elsewhere = drive("budget.trials=4"), tmp_path_factory.mktemp("elsewhere")
    for name in ("line.py", "noise.py"):
        (toy / name).unlink()
    pruned = next(trial for trial in study.trials if trial.state == "pruned")
    assert run("export", "--trial", pruned.number, "--to", elsewhere).exit_code == 0
    shutil.rmtree("out")
    scores = json.loads(cli("evaluate", elsewhere, "--json").stdout)
    assert scores["metrics"]["loss"] == pruned.score
    with pytest.raises(raysearch.InputError, match=r"^Line cannot predict\. Give it a predict"):
        run("predict", elsewhere, "--to", "p")
    assert not Path("p").exists()


def test_other_data_is_a_test_for_a_plain_trainable_and_a_copy_is_not(toy):
    for name, content in (("old", "1"), ("copy", "1"), ("new", "2")):
        (toy / name).write_text(content)
    drive("budget.trials=1", "params.data=old")
    unseen = [
        json.loads(run("evaluate", "out", f"params.data={n}", "--json").stdout)["unseen"]
        for n in ("copy", "new")
    ]
    assert unseen == [False, True]


def test_refusals(toy):
    drive("budget.trials=1")
    for arguments, message in [
        (["export", "--to", "."], "holds other things"),
        (["export", "--to", "m", "--trial", "7"], "no trial 7"),
        (["predict", ".", "--to", "p"], "neither a study nor"),
        (["predict", "out", "line.py", "--to", "."], "holds the input line.py"),
        (["evaluate", "out", "--split", "tset"], "Did you mean 'test'"),
    ]:
        with pytest.raises(raysearch.InputError, match=message):
            run(*arguments)
    assert run("export", "--to", "m").stdout.endswith("raysearch evaluate m\n")
    Path("m/export.json").write_text('{"format": 99, "seed": 0}')
    with pytest.raises(raysearch.InputError, match="Upgrade raysearch"):
        raysearch.load_model("m")
