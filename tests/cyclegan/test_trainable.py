import json
import sys
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision.utils import save_image
from typer.testing import CliRunner

import raysearch
from raysearch._commands.cli import app
from raysearch._space.loading import load_space
from raysearch._study.disk import estimate_bytes
from raysearch_trainables.cyclegan.spec import Params
from raysearch_trainables.cyclegan.trainable import CycleGAN
from raysearch_trainables.photographs import demo_domains
from support import drive, own_metrics, reports_of, runner_for

SMALL = {
    "size": 32,
    "generator": {"width": 4, "blocks": 2},
    "discriminator": {"width": 4},
    "pool": 2,
    "score_images": 8,
}


@pytest.fixture(scope="module", autouse=True)
def small_data_and_score_network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), folder / "test_resnet.pth")
    for name, images in zip(("trainA", "trainB"), demo_domains(32, 12), strict=True):
        (folder / name).mkdir()
        for index, image in enumerate(images):
            save_image(image, folder / name / f"{index}.png")
    with mock.patch.dict(SMALL, data=str(folder), score_network=str(folder / "test_resnet.pth")):
        yield


@pytest.fixture(scope="module")
def gan(small_data_and_score_network):
    gan = CycleGAN()
    gan.device, gan.steps = torch.device("cpu"), 10
    gan.setup(Params(**SMALL))
    return gan


def reset(gan, **changes):
    torch.manual_seed(0)
    gan.reset(Params(**SMALL | changes), 0)
    return [gan._augmented(gan._batch(0, which)) for which in range(2)]


def changed(networks, before):
    return {
        name
        for name, net in networks.items()
        if any(
            not torch.equal(p, q)
            for p, q in zip(net.parameters(), before[name].parameters(), strict=True)
        )
    }


def test_each_side_steps_alone(gan):
    a, b = reset(gan)
    generators, judges = deepcopy((gan.generators, gan.discriminators))
    _, fakes = gan.generator_step(a, b)
    assert (changed(gan.generators, generators), changed(gan.discriminators, judges)) == (
        {"a_to_b", "b_to_a"},
        set(),
    )
    assert all(p.grad is None for p in gan.discriminators.parameters())
    generators = deepcopy(gan.generators)
    gan.discriminator_step((a, b), fakes)
    assert (changed(gan.generators, generators), changed(gan.discriminators, judges)) == (
        set(),
        {"judge_a", "judge_b"},
    )


@pytest.mark.parametrize("kind", ["least_squares", "bce"])
def test_the_losses_by_their_formulas(gan, kind):
    a, b = reset(
        gan, adversarial=kind, loss={"adversarial": 2, "cycle": 3, "cycle_b": 7, "identity": 0.25}
    )
    (g, f), (d_a, d_b) = deepcopy(gan.generators).values(), deepcopy(gan.discriminators).values()

    def error(logits, label):
        measure = F.mse_loss if kind == "least_squares" else F.binary_cross_entropy_with_logits
        return measure(logits, torch.full_like(logits, label))

    expected = 2 * (error(d_b(g(a)), 1) + error(d_a(f(b)), 1))
    expected += 3 * F.l1_loss(f(g(a)), a) + 7 * F.l1_loss(g(f(b)), b)
    expected += 0.25 * (7 * F.l1_loss(g(b), b) + 3 * F.l1_loss(f(a), a))
    judged = 0.5 * (error(d_a(a), 1) + error(d_a(f(b)), 0) + error(d_b(b), 1) + error(d_b(g(a)), 0))
    terms, fakes = gan.generator_step(a, b)
    torch.testing.assert_close(
        (terms["loss"], gan.discriminator_step((a, b), fakes)), (expected, judged)
    )


def test_the_rates_really_decay():
    runner = runner_for(load_space("cyclegan", ["steps=8", "report_every=4"]))
    _, whole = reports_of(runner, SMALL | {"lr": {"discriminator": 1e-3}}, 8)
    assert [rate for _, rate in whole.report.curves["lr/generators"]] == pytest.approx(
        [2e-4, 1.5e-4, 1e-4, 5e-5]
    )
    assert whole.report.curves["lr/discriminators"][-1] == (7, pytest.approx(2.5e-4))
    assert list(whole.pictures) == ["translations"]


def test_importing_has_no_side_effects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    with mock.patch.dict(sys.modules):
        for name in [name for name in sys.modules if name.startswith("raysearch_trainables")]:
            del sys.modules[name]
        assert import_module(CycleGAN.__module__).CycleGAN is not CycleGAN
    assert not list(tmp_path.iterdir())


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def study_within_its_disk_estimate(keep):
    settings = [
        *(f"params.{key}={json.dumps(value)}" for key, value in SMALL.items()),
        "params.generator.upsampling=bilinear",
        "params.generator.skip=true",
        "steps=6",
        "report_every=1",
        "budget={trainings: 3}",
        "search.sampler=random",
        f"checkpoints.keep={keep}",
    ]
    used = []

    def measure(trial):
        used.append(sum(path.stat().st_size for path in Path("out").rglob("*.safetensors")))

    study = drive(*settings, source="cyclegan", watcher=measure)
    assert 0.6 < estimate_bytes(load_space("cyclegan", settings)) / max(used) < 1.7
    assert "training" not in raysearch.load_checkpoint(study.best.checkpoint)
    return study


def test_the_disk_of_a_study_that_keeps_every_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study_within_its_disk_estimate("all")


def test_a_study_its_disk_and_its_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = study_within_its_disk_estimate("best")
    run("export", "out", "--to", "model")
    assert json.loads(run("evaluate", "model", "--json").stdout)["metrics"] == pytest.approx(
        own_metrics(study.best), abs=1e-4
    )
    image = np.random.default_rng(0).integers(0, 256, (37, 50, 3), np.uint8)
    Image.fromarray(image).save("in.png")
    with pytest.raises(raysearch.InputError, match="cannot be told from new"):
        run("evaluate", "model", "params.size=64")
    Path("Thumbs.db").touch()
    for way in ("a_to_b", "b_to_a"):
        run(
            "predict",
            "model",
            "Thumbs.db",
            "in.png",
            f"params.predict.direction={way}",
            "--to",
            way,
        )
    there, back = (np.array(Image.open(f"{way}/in.png")) for way in ("a_to_b", "b_to_a"))
    assert there.shape == image.shape
    assert (there != back).any()
    with pytest.raises(raysearch.InputError, match="holds the input"):
        run("predict", "model", "in.png", "--to", ".")

    again = CycleGAN()
    again.device, again.steps = torch.device("cpu"), 9
    scoring = {key: SMALL[key] for key in ("size", "data", "score_network")}
    again.setup(params := Params(**scoring, weights=str(tmp_path / "model")))
    again.reset(params, 0)
    assert again.evaluate() == pytest.approx(own_metrics(study.best), abs=1e-4)


def official_generator(blocks, dropout):
    """The keys of a released file: with stale norm statistics, and perhaps dropout's place."""
    second = 6 if dropout else 5
    convs = {"model.1": (4, 3, 7, 7), "model.4": (8, 4, 3, 3), "model.7": (16, 8, 3, 3)}
    convs |= {
        f"model.{10 + i}.conv_block.{j}": (16, 16, 3, 3) for i in range(blocks) for j in (1, second)
    }
    convs |= {
        f"model.{10 + blocks}": (16, 8, 3, 3),
        f"model.{13 + blocks}": (8, 4, 3, 3),
        f"model.{17 + blocks}": (3, 4, 7, 7),
    }
    state = {}
    for index, (name, shape) in enumerate(convs.items()):
        outputs = shape[1] if index in (len(convs) - 3, len(convs) - 2) else shape[0]
        state |= {
            f"{name}.weight": torch.randn(shape) / 9,
            f"{name}.bias": torch.randn(outputs) / 9,
        }
        stem, _, place = name.rpartition(".")
        if index < len(convs) - 1:
            state |= {
                f"{stem}.{int(place) + 1}.{key}": torch.rand(outputs)
                for key in ("running_mean", "running_var")
            }
    return state


def run_official(state, x):
    convs = [
        (state[key], state[key.replace("weight", "bias")])
        for key in state
        if key.endswith("weight")
    ]

    def reflected(x, conv):
        return F.conv2d(F.pad(x, [conv[0].shape[-1] // 2] * 4, "reflect"), *conv)

    x = F.instance_norm(reflected(x, convs[0])).relu()
    for conv in convs[1:3]:
        x = F.instance_norm(F.conv2d(x, *conv, stride=2, padding=1)).relu()
    for first, second in zip(convs[3:-3:2], convs[4:-3:2], strict=True):
        x = x + F.instance_norm(reflected(F.instance_norm(reflected(x, first)).relu(), second))
    for conv in convs[-3:-1]:
        x = F.instance_norm(
            F.conv_transpose2d(x, *conv, stride=2, padding=1, output_padding=1)
        ).relu()
    return reflected(x, convs[-1]).tanh()


@pytest.mark.parametrize(
    ("blocks", "dropout", "name"), [(9, False, "horse2zebra.pth"), (6, True, "latest_net_G_B.pth")]
)
def test_an_official_generator_predicts_as_it_is(tmp_path, blocks, dropout, name):
    state = official_generator(blocks, dropout)
    torch.save(state, tmp_path / name)
    image = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    Image.fromarray(image).save(tmp_path / "in.png")
    run("predict", tmp_path / name, tmp_path / "in.png", "--to", tmp_path / "p")
    expected = run_official(state, torch.tensor(image).permute(2, 0, 1)[None] / 127.5 - 1)
    assert (
        np.abs(
            (expected[0].permute(1, 2, 0).numpy() + 1) * 127.5 - Image.open(tmp_path / "p/in.png")
        ).max()
        < 0.6
    )
    other = "a_to_b" if "G_B" in name else "b_to_a"
    with pytest.raises(raysearch.InputError, match="name the other generator"):
        raysearch.load_model(
            tmp_path / name, overrides=[f"params.predict.direction={other}"]
        ).infer(image)


def test_an_official_folder_starts_a_trial(gan, tmp_path):
    reset(gan, discriminator={"width": 2})
    theirs = {
        name: gan.discriminators[judge].state_dict()
        for name, judge in (("D_A", "judge_a"), ("D_B", "judge_b"))
    }
    theirs |= {name: official_generator(3, False) for name in ("G_A", "G_B")}
    for name, state in theirs.items():
        torch.save(state, tmp_path / f"latest_net_{name}.pth")
        torch.save(
            {key: value * 0 for key, value in state.items()}, tmp_path / f"200_net_{name}.pth"
        )
    started = CycleGAN()
    started.device, started.steps = gan.device, 10
    scoring = {key: SMALL[key] for key in ("size", "data", "score_network")}
    started.setup(params := Params(**scoring, weights=str(tmp_path)))
    started.reset(params, 0)
    ours = {**started.generators, **started.discriminators}
    for their, our in {
        "G_A": "a_to_b",
        "G_B": "b_to_a",
        "D_A": "judge_b",
        "D_B": "judge_a",
    }.items():
        assert all(
            torch.equal(value, theirs[their][key]) for key, value in ours[our].state_dict().items()
        )
    assert "a_to_b: 24 loaded, 0 missing, 0 unexpected" in "".join(CycleGAN.check(params, "gap"))
    with pytest.raises(raysearch.InputError, match="Name the images to score"):
        run("evaluate", tmp_path)
    assert started.step(0)["loss"].isfinite()
