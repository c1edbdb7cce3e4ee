"""`raysearch distance`."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from raysearch import InputError
from raysearch._commands.distance import run_distance
from raysearch_trainables import kid
from raysearch_trainables.adagan.data import _read
from raysearch_trainables.adagan.score import Scorer
from raysearch_trainables.adagan.spec import Params
from raysearch_trainables.data import to_bytes
from raysearch_trainables.photographs import demo_images
from support import cli


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    """Real pictures of 48 x 40 pixels, one of them twice, and darker generated ones of 32."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    sides = {"real": demo_images(48, 6)[:, :, :40], "made [1]": demo_images(32, 6, 1) / 2 - 0.5}
    for folder, images in sides.items():
        Path(folder).mkdir()
        for index, image in enumerate(to_bytes(images).numpy()):
            Image.fromarray(image).save(f"{folder}/{index}.png")
    shutil.copy("real/0.png", "real/copy.png")


def measured(capsys, real="real", generated="made [1]"):
    run_distance(real, generated, as_json=True)
    return json.loads(capsys.readouterr().out)


def test_it_is_the_kid_of_the_built_in_gan(capsys):
    real, made = (_read(Path(folder), 32, 100) for folder in ("real", "made [1]"))
    expected = Scorer(Params().score_network, real, real)(made)["kid"]
    assert expected > 0.1
    assert measured(capsys) == {
        "kid": pytest.approx(expected, abs=1e-5),
        "real": 6,
        "generated": 6,
        "size": 32,
    }


def test_the_real_side_is_cached_by_its_content(capsys, monkeypatch, caplog):
    first, seen, embed = measured(capsys), [], kid.embed
    monkeypatch.setattr(kid, "embed", lambda x, network: seen.append(len(x)) or embed(x, network))
    shutil.copytree("real", "elsewhere")
    Path("made [1]/half.png").write_bytes(b"\x89PNG")
    assert measured(capsys, "elsewhere", "made*/**/*.png") == first
    assert seen == [6]
    assert "half.png" in caplog.text
    Image.new("RGB", (48, 40)).save("elsewhere/1.png")
    assert measured(capsys, "elsewhere")["kid"] != first["kid"]


@pytest.mark.parametrize(
    ("real", "generated", "message"),
    [
        ("rael", "made [1]", "REAL: rael matches nothing"),
        ("real", "empty", "GENERATED: empty holds no pictures"),
        ("real", "*/*.png", "both hold .*real/0.png"),
        ("real", "made*/[12].png", "2 generated pictures .* needs 5"),
        ("real/[0-3c]*", "made [1]", "4 different real pictures"),
    ],
)
def test_bad_input(real, generated, message):
    Path("empty").mkdir()
    with pytest.raises(InputError, match=message):
        run_distance(real, generated, as_json=False)


def test_the_command_prints_one_line_and_imports_no_library_but_torch():
    script = (
        "import sys; from raysearch._commands.cli import main\n"
        "try: main()\n"
        "finally: print({'timm', 'torchvision', 'ray', 'mlflow', 'optuna'} & set(sys.modules))"
    )
    name, value, heavy = cli("-c", script, "distance", "real", "made*", python=True).stdout.split()
    assert (name, float(value) > 0.1, heavy) == ("kid:", True, "set()")
