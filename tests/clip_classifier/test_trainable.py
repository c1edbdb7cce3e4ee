import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from typer.testing import CliRunner

import raysearch
from raysearch._commands.cli import app
from raysearch._space.loading import load_space
from raysearch_trainables.clip_classifier import networks
from raysearch_trainables.clip_classifier.demo import demo_entries
from raysearch_trainables.clip_classifier.networks import load_start, make_network
from raysearch_trainables.clip_classifier.score import confusion_matrix, confusion_picture, scores
from raysearch_trainables.clip_classifier.spec import Params
from raysearch_trainables.clip_classifier.trainable import ClipClassifier
from support import drive, own_metrics, reports_of, runner_for


@pytest.fixture
def small(data, tmp_path):
    """Parameters with a tiny network, whose weights are a file."""
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), "start.pth")
    start = {"network": "test_resnet", "weights": str(tmp_path / "start.pth")}
    return start | {"data": str(data), "size": 32, "frames": 4, "stride": 1, "batch": 4}


def started(params, **changes):
    model, params = ClipClassifier(), Params(**params | changes)
    model.device, model.steps = torch.device("cpu"), 10
    model.setup(params)
    torch.manual_seed(0)
    model.reset(params, 0)
    return model


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_loss_by_its_formula(small):
    model = started(small, loss={"frame": 2, "maximum": 3})
    clips, targets = model.batch(0)
    chances = model.network.train()(clips).sigmoid()
    assert chances.shape == (4, 2, 4)
    frames = [F.binary_cross_entropy(chances[..., t], targets) for t in range(4)]
    expected = 2 * sum(frames) / 4 + 3 * F.binary_cross_entropy(chances.amax(2), targets)
    torch.testing.assert_close(model.update(clips, targets)["loss"], expected.detach())


def test_accumulation_gives_the_gradient_of_the_whole_batch(small):
    found = []
    for size in (None, 3):
        model = started(small, micro_batch=size)
        model.network.mixer[1] = torch.nn.Identity()  # batch norm sees one part at a time
        loss = model.step(0)["loss"]
        found.append([loss, model.network.head.weight, *model.network.backbone.parameters()])
    torch.testing.assert_close(*found)


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta")
def test_a_step_never_reads_a_tensor_on_the_device(small):
    model = started(small)
    model.device = torch.device("meta")  # whose tensors have no values to read
    model.reset(model.params, 0)
    assert model.step(0)["loss"].is_meta


def test_a_multiplier_of_zero_freezes_the_backbone(small):
    model = started(small, schedule={"multipliers": [0, 1]})
    model.step(0)
    assert all(p.grad is None for p in model.network.backbone.parameters())
    assert model.network.head.weight.grad.any()
    start = torch.load("start.pth")
    assert all(torch.equal(v, start[k]) for k, v in model.network.backbone.state_dict().items())


def test_a_frozen_backbone_sees_the_validation_clips_once_and_a_trained_one_every_time(small):
    frozen, passes = {"schedule": {"multipliers": [0, 1]}}, []
    model = started(small, **frozen)
    model.evaluate()
    for changes in (frozen, {}, frozen | {"frames": 2}):
        fresh = started(small, **changes)
        torch.manual_seed(0)
        model.reset(fresh.params, 0)
        model.step(0)
        fresh.step(0)
        with model.network.backbone.register_forward_hook(lambda *_, c=changes: passes.append(c)):
            assert model.evaluate() == fresh.evaluate()
    assert frozen not in passes and {} in passes


@pytest.mark.parametrize("mode", ["rgb", "flow", "rgbd"])
def test_a_report_has_the_pictures_and_the_heads_rate(small, mode):
    runner = runner_for(load_space("clip_classifier", ["steps=4", "report_every=4"]))
    (whole,) = reports_of(runner, small | {"mode": mode}, 4)
    assert whole.report.curves["lr/head"][-1] == (3, pytest.approx(0.001))
    assert list(whole.pictures) == ["augmented", "confusion"]


def test_scores_and_their_tie_break():
    labels, classes = [0, 0, 0, 1], ["a", "$\\b$"]
    sure = np.array([[0.9, 0.1], [0.9, 0.1], [0.4, 0.6], [0.1, 0.9]])
    matrix = confusion_matrix(sure, labels)
    assert matrix.tolist() == [[2, 1], [0, 1]]
    assert confusion_picture(matrix, classes).shape[-1] == 3
    first, second = (scores(p, labels, classes) for p in (sure, sure / 2 + 0.25))
    assert first["f_score"] == second["f_score"] == pytest.approx((4 / 5 + 2 / 3) / 2)
    assert (first["f_score/a"], first["accuracy"], first["brier"]) == pytest.approx(
        (0.8, 0.75, 0.0975)
    )
    barely_right = scores(0.49 + 0.02 * np.eye(2)[labels], labels, classes)
    assert barely_right["f_ranked"] > first["f_ranked"] > second["f_ranked"]


def test_published_rgb_weights_load_into_every_mode_under_a_new_head(monkeypatch):
    published = torchvision.models.video.s3d().state_dict()
    urls = []
    torch.save(published, "s3d.pth")
    monkeypatch.setattr(raysearch, "locate_weights", lambda url: urls.append(url) or "s3d.pth")
    start = networks.starting_weights(Params(network="torchvision/S3D"))
    assert urls == [torchvision.models.video.S3D_Weights.KINETICS400_V1.url]
    rgb = published["features.0.0.0.weight"]
    grey = rgb.mean(1, keepdim=True)
    for mode, parts in {"flow": [grey, grey], "rgbd": [rgb, grey]}.items():
        network = make_network("s3d", mode, 5)
        report = load_start(network, start, "abcde")
        assert (report.missing, report.unexpected) == (
            (),
            ("classifier.1.weight", "classifier.1.bias"),
        )
        torch.testing.assert_close(next(network.backbone.parameters()), torch.cat(parts, 1))


@pytest.mark.parametrize("name", ["s3d", "r2plus1d_18", "swin3d_t", "mvit_v1_b"])
def test_each_family_of_video_networks_gives_logits_for_every_frame(name, monkeypatch):
    # Built with shapes alone, which is quick. MViT reads its rates of dropout, so it is cut short.
    mvit = torchvision.models.video.mvit
    build = mvit.MViT
    monkeypatch.setattr(
        mvit, "MViT", lambda **k: build(**k | {"block_setting": k["block_setting"][:2]})
    )
    with torch.device("cpu" if "mvit" in name else "meta"), torch.no_grad():
        assert make_network(name, "flow", 5)(torch.zeros(1, 16, 2, 224, 256)).shape == (1, 5, 16)


@pytest.mark.parametrize("name", ["test_vit", "test_convnext"])
def test_a_file_of_a_whole_timm_model_loads(name):
    start, network = timm.create_model(name).state_dict(), make_network(name, "flow", 2)
    assert not load_start(network, {"backbone": start}, "ab").missing
    assert network(torch.zeros(1, 3, 2, 32, 48)).shape == (1, 2, 3)


def test_an_earlier_export_keeps_its_head_only_for_the_same_classes():
    earlier = make_network("test_resnet", "rgbd", 2)
    start = {"network": earlier.state_dict(), "classes": ["a", "b"]}
    for classes, missing in (("ab", ()), ("ac", ("head.weight", "head.bias"))):
        network = make_network("test_resnet", "rgb", 2)
        assert load_start(network, start, classes).missing == missing
        assert torch.equal(next(network.parameters()), next(earlier.parameters())[:, :3])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network": "i3d"}, "no network called 'i3d'.*s3d"),
        ({"network": "s3d"}, "s3d cannot take 4 frames of 32 px"),
        ({"network": "test_vit"}, "No key of the weights fits"),
        ({"holdout": 0}, "nothing to score on"),
        ({"group": "camera"}, "has no labels.csv"),
        ({"schedule": {"multipliers": [1]}}, "backbone, head"),
    ],
)
def test_check_explains(small, changes, message):
    with pytest.raises(raysearch.InputError, match=message):
        ClipClassifier.check(Params(**small | changes), "f_ranked")


def test_training_on_all_the_data(small):
    model = started(small, holdout=0, test_holdout=0)
    assert (model.evaluate(), list(model.pictures())) == ({}, ["augmented"])
    assert ClipClassifier.steps_per_epoch(model.params) == 3


def test_the_demo_needs_more_than_one_frame():
    moves = {(e.label, bool((e.source[0] != e.source[-1]).any())) for e in demo_entries()}
    assert moves == {("smoke", True), ("haze", False), ("shadow", True)}


def test_a_study_and_its_export(small, data, rows, caplog):
    lines = [f"{file},{label.replace('dark', '=dark')},{camera}" for file, label, camera in rows]
    (data / "labels.csv").write_text("\n".join(["file,label,camera", *lines]))
    settings = [f"params.{key}={value}" for key, value in (small | {"group": "camera"}).items()]
    length = ["steps=30", "report_every=30", "budget={trials: 1}"]
    best = drive(*settings, *length, source="clip_classifier").best
    assert best.metrics["f_score"] == 1
    run("export", "out", "--to", "model")
    assert started(small, weights="model", group="camera").evaluate() == pytest.approx(
        own_metrics(best)
    )

    with pytest.raises(raysearch.InputError, match=r"Set params\.network=test_resnet"):
        started(small, weights="model", network="s3d")

    def evaluate(*arguments):
        return json.loads(run("evaluate", "model", "--json", *arguments).stdout)

    assert evaluate("--split", "validation")["metrics"] == pytest.approx(own_metrics(best))
    test = evaluate()
    assert (test["split"], test["metrics"]["clips"]) == ("test", 2)
    assert test["metrics"]["brier"] != best.metrics["brier"]
    for file, label, camera in rows:  # new takes: only those of the unseen camera are a test
        np.save(data / f"new-{label}{camera}.npy", np.load(data / file)[::-1])
    again = [f"new-{line.partition('/')[2]}" for line in lines]
    (data / "labels.csv").write_text("\n".join(["file,label,camera", *lines, *again]))
    assert evaluate()["metrics"]["clips"] == 4

    inputs = data.rename("inputs")
    Path("start.pth").unlink()
    shutil.rmtree(".torch")
    (inputs / "dark" / "broken.mp4").touch()
    said = run("predict", "model", inputs / "dark", inputs / "light" / "light0.npy", "--to", "p")
    assert "broken.mp4" in said.output.replace("\n", "")
    header, *found = csv.reader(Path("p/predictions.csv").read_text().splitlines())
    assert header == ["file", "label", "p_=dark", "p_light"]
    assert [row[1] for row in found] == ["'=dark"] * 5 + ["light"]
    model = raysearch.load_model("model")
    (result,) = model.infer(np.load(found[0][0]))
    assert result["label"] == "=dark"
    assert [*result["probabilities"].values()] == pytest.approx(
        [*map(float, found[0][2:])], abs=1e-4
    )
    assert model.infer([found[0][0], found[-1][0]])[0] == result
    with pytest.raises(raysearch.InputError, match="is not T x H x W x 3"):
        model.infer(np.zeros((3, 4, 32, 32), np.uint8))
    with pytest.raises(raysearch.InputError, match="trained on rgb"):
        raysearch.load_model("model", overrides=["params.mode=flow"])
