import json
import shlex
import shutil
from copy import deepcopy

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import raysearch
from detection_data import scene, write_coco, write_yolo
from raysearch._commands.cli import app
from raysearch._space.loading import load_space
from raysearch_trainables.raw_detector.spec import Params
from raysearch_trainables.raw_detector.trainable import RawDetector
from support import drive

SMALL = {
    "size": 64,
    "batch": 4,
    "detector": {"backbone": "timm/test_resnet", "pretrained": False, "width": 32},
    "loader": {"workers": 0, "cache": "ram"},
    "filters": ["exposure", "gamma"],
    "policy": {"pool": 6, "length": 2},
}


def space_file(folder, data, steps=4, **params):
    content = {"trainable": "raw_detector", "steps": steps, "report_every": max(2, steps // 2)}
    content |= {"budget": {"trials": 1}, "params": SMALL | {"data": str(data)} | params}
    (folder / "space.yml").write_text(json.dumps(content))
    return folder / "space.yml"


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output or result.exception
    return result.stdout


def started(data, **changes):
    model, params = RawDetector(), Params(**SMALL | {"data": str(data)} | changes)
    model.device, model.steps = torch.device("cpu"), 10
    torch.manual_seed(0)
    model.setup(params)
    model.reset(params, 0)
    return model


def differs(module, before):
    return any(not torch.equal(v, before[k]) for k, v in module.state_dict().items())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with the export of a detector that has learnt clean images, and its data."""
    folder = tmp_path_factory.mktemp("trained")
    data = write_coco(folder / "data", "{}", "{}/labels.json", (5, 9))
    settings = {"kind": "srgb", "isp": "none", "loss": {"objectness": 30, "classes": 10}}
    schedule = {"policy": "cosine", "base_lr": 0.02, "warmup": 5}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        loader = SMALL["loader"] | {"augment": True, "mosaic": False}
        drive(source=space_file(folder, data, 120, schedule=schedule, loader=loader, **settings))
        said = run("export", "out", "--to", "detector")
    assert said.endswith("predict detector IMAGES --to predictions\n")
    return folder


def test_it_learns_and_evaluates_on_unseen_images(trained):
    result = json.loads(run("evaluate", trained / "detector", "--json"))
    assert (result["split"], result["unseen"]) == ("test", True)
    assert result["metrics"]["map50"] > 0.5
    again = json.loads(run("evaluate", trained / "detector", "--split", "val", "--json"))
    assert again["metrics"]["map50"] == pytest.approx(raysearch.load(trained / "out").best.score)


def test_a_fixed_isp_recovers_what_the_dark_took(trained):
    def score(*overrides):
        dark = ("params.kind=synthetic", "params.noise=off", "params.brightness=0.05")
        every = f"params.filters={list(Params().filters)}"
        model = raysearch.load_model(trained / "detector", overrides=[*dark, every, *overrides])
        return model.evaluate_split("validation")["map50"]

    assert score("params.isp=fixed") > score() + 0.3
    with pytest.raises(raysearch.InputError, match="no trained policy ISP"):
        score("params.isp=policy")


def test_predict_writes_coco_in_the_original_pixels(trained, tmp_path):
    image, boxes = scene(0)
    (tmp_path / "in" / "sub").mkdir(parents=True)
    Image.fromarray(image).resize((400, 300), 0).save(tmp_path / "in" / "sub" / "big.png")
    (tmp_path / "in" / "broken.jpg").write_text("x")
    run("predict", trained / "detector", tmp_path / "in", "--to", tmp_path / "found")
    found = json.loads((tmp_path / "found" / "detections.json").read_text())
    assert [(i["file_name"], i["width"], i["height"]) for i in found["images"]] == [
        ("sub/big.png", 400, 300)
    ]
    assert found["categories"] == [{"id": 5, "name": "red"}, {"id": 9, "name": "green"}]
    for label, x, y, w, h in boxes:
        left, top, width, height = next(
            a["bbox"] for a in found["annotations"] if a["category_id"] == (5, 9)[label]
        )
        assert (left + width / 2, top + height / 2) == pytest.approx(
            (5 * x + 2.5 * w, 5 * y + 2.5 * h), abs=20
        )
    assert Image.open(tmp_path / "found" / "sub" / "big.png").size == (400, 300)
    assert {box["name"] for box in raysearch.load_model(trained / "detector").infer(image)} == {
        "red",
        "green",
    }


@pytest.mark.parametrize(
    ("isp", "train", "moved"),
    [
        ("learned", "both", (True, True)),
        ("learned", "isp", (False, True)),
        ("policy", "both", (True, True)),
        ("policy", "isp", (False, True)),
        ("fixed", "both", (True, False)),
        ("none", "isp", (False, False)),
    ],
)
def test_only_what_is_trained_moves(trained, isp, train, moved):
    model = started(trained / "data", isp=isp, train=train, weights=str(trained / "detector"))
    before = deepcopy([model.detector.state_dict(), model.isp.state_dict()])
    model.step(0)
    assert tuple(map(differs, (model.detector, model.isp), before)) == moved


def test_a_frozen_detector_is_built_once_and_only_the_first_worker_validates(trained, monkeypatch):
    model = started(trained / "data", train="isp", weights=str(trained / "detector"))
    detector, before = model.detector, model.evaluate()
    model.step(0)
    model.reset(model.params, 0)
    assert model.detector is detector and model.evaluate() == before
    for name, answer in (("is_initialized", True), ("get_rank", 1), ("get_world_size", 2)):
        monkeypatch.setattr(torch.distributed, name, lambda answer=answer: answer)
    model.setup(model.params)
    assert model.validation is None


def test_a_step_that_is_not_finite_is_skipped(trained):
    model = started(trained / "data", isp="policy", train="isp", weights=str(trained / "detector"))
    networks = (model.isp, model.agent.critic)
    before = deepcopy([list(network.parameters()) for network in networks])
    model.loss_weights["box"] = torch.nan
    assert model.step(0)["skipped"] == 1
    for network, weights in zip(networks, before, strict=True):
        assert all(map(torch.equal, network.parameters(), weights))
    model.loss_weights["box"] = 0.05
    assert model.step(1)["skipped"] == 0


def test_an_isp_exports_with_its_frozen_detector_and_replays_at_full_size(
    trained, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    data, weights = (
        write_yolo(tmp_path / "data"),
        shutil.copytree(trained / "detector", tmp_path / "w"),
    )
    settings = {"kind": "synthetic_hr", "isp": "policy", "train": "isp", "weights": str(weights)}
    study = drive(source=space_file(tmp_path, data, 2, **settings))
    assert "detector" not in raysearch.load_checkpoint(study.best.checkpoint)
    (picture,) = tmp_path.glob("out/**/full_resolution*.png")
    assert Image.open(picture).size == (80, 60)
    run("export", "out", "--to", "model")
    shutil.rmtree(weights)
    shutil.rmtree(data.parent)

    raw = np.random.default_rng(0).integers(0, 9000, (150, 200, 3), np.uint16)
    np.save("night.npy", raw)
    run("predict", "model", "night.npy", "params.predict.confidence=1", "--to", "found")
    (entry,) = json.loads((tmp_path / "found" / "detections.json").read_text())["images"]
    expected = raw / 65535
    for step in entry["filters"]:
        (p,) = step["settings"]
        expected = expected * 2**p if step["name"] == "exposure" else expected.clip(0.001) ** p
    assert len(entry["filters"]) == 2
    assert np.abs(Image.open("found/night.png") - 255 * expected).max() < 0.6


def test_an_export_keeps_the_size_that_its_training_data_decided(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = drive(source=space_file(tmp_path, data, 2, size=[64, 256]))
    state = raysearch.load_checkpoint(study.best.checkpoint)
    model = RawDetector()
    model.device = torch.device("cpu")
    model.load_export(Params(**study.best.params | {"data": None}), state, 0)
    assert model.params.size == model.detector.size == 96
    assert started(data, size=[64, 256]).loader.training_batch(0, 0).pixels.shape[1:3] == (96, 96)


def test_a_detector_that_was_never_trained_is_not_frozen(data, trained):
    with pytest.raises(raysearch.InputError, match="never trained") as error:
        RawDetector.check(Params(data=str(data), train="isp"), "map50")
    tune, export = (shlex.split(line) for line in str(error.value).split("\n")[1:3])
    assert load_space(tune[2], tune[3:-2]).example.data == str(data)
    assert export[:3] == ["raysearch", "export", tune[-1]]
    frozen = Params(data=str(data), train="isp", weights=str(trained / "detector"))
    data.write_text("train: images/train\nval: images/val\nnames: [GREEN, blue]")
    assert "The frozen detector will never find: blue" in RawDetector.check(frozen, "map50")
    data.write_text("train: images/train\nval: images/val\nnames: [cat, dog]")
    with pytest.raises(raysearch.InputError, match="knows none of the data's classes"):
        RawDetector.check(frozen, "map50")


def test_with_no_data_it_finds_shapes():
    lines = RawDetector.check(Params(**SMALL), "map50")
    assert "200 train, 48 val, 48 test images of 3 class(es), as synthetic RAW" in lines[0]
