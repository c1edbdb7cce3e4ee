"""The detector's labels, data.yaml and RAW files, through `tune`, `evaluate` and `predict`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from detection_data import scene, write_coco, write_yolo
from raysearch_trainables.raw_detector.labelled import catalogue
from raysearch_trainables.raw_detector.spec import Params, Spec

NAME = "raw_detector"


def learnt_from(user, data, **params):
    model = user.started(NAME, {"data": data, **params})
    items = [*model.loader.dataset.items, *model.validation.dataset.items]
    return model.names, [
        (item.fingerprint, item.boxes.astype(float).round(4).tolist()) for item in items
    ]


def as_written(user):
    return learnt_from(user, user.stock.folder / "boxes")


def listed(root):
    write_yolo(root)
    for file in root.glob("*/train/*"):  # a name that begins with ~ is no home folder
        file.rename(root / f"~{file.name}")
    (root / "train.txt").write_text("".join(f"~im {i:02}.png\n" for i in range(8)))
    (root / "data.yaml").write_text(
        "train: train.txt\nvalid: images/val\nnames:\n  0: red\n  1: green\n"
    )
    return root / "data.yaml"


def roboflow(root):
    write_yolo(root, pattern="{split}/{kind}", splits=("train", "valid", "test"))
    (root / "data.yaml").write_text(
        "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['red', 'green']\n"
    )
    return root


def at_home(root):
    write_yolo(root)
    Path("mine.yaml").write_text(
        f"path: ~/{root}\ntrain: images/train\nval: images/val\nnames: [red, green]\n"
    )
    return "mine.yaml"


def darknet(root):
    write_yolo(root).unlink()
    (root / "classes.txt").write_text("red\ngreen\n")
    return root


def coco(root):
    return write_coco(root, "{}", "{}/_annotations.coco.json", (0, 7), [(3, "unused")])


def coco_annotations(root):
    return write_coco(root, "{}2017", "annotations/instances_{}2017.json")


@pytest.mark.parametrize(
    "layout", [write_yolo, listed, roboflow, at_home, darknet, coco, coco_annotations]
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_layout_in_notepads_text_gives_the_same_boxes(user, layout, encoding):
    data = layout(Path("sét [2] 5% ~"))
    for file in Path().rglob("*"):
        if file.suffix in (".txt", ".yaml", ".json"):
            text = "\n" + file.read_text().replace("}, ", "},\n")
            file.write_bytes(text.replace("\n", " \r\n\r\n").encode(encoding))
    assert learnt_from(user, data) == as_written(user)


def test_fixed_rows_are_counted_and_change_no_score(user):
    data = write_yolo(Path("set"))
    label = Path("set/labels/val/im 08.txt")
    label.write_text("1 0.9 0.5 0.2 0.2\n0 0.3 0.3 0.2 0.4\n")
    Path("set/labels/val/im 09.txt").write_text("")
    expected = learnt_from(user, data), user.evaluate(NAME, {"data": data}, "--split", "val")
    label.write_text(
        "1.0 0.9002 0.5 0.2004 0.2\n0 .2 .1 .4 .1 .3 .5\n0 .2 .1 .4 .1 .3 .5\n1 .5 .5 0 .1\n"
    )
    Path("set/labels/val/im 09.txt").unlink()
    assert (
        learnt_from(user, data),
        user.evaluate(NAME, {"data": data}, "--split", "val"),
    ) == expected
    for said in (
        user.check(NAME, {"data": data}),
        user.run("evaluate", user.export(NAME), "params.data=set", "--split", "val"),
    ):
        for count in ("1 boxes clipped", "1 boxes of no size", "1 repeated", "1 images without"):
            assert count in said.out


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("labels/val/im 08.txt", b"\n0 40 30 12 12", ["im 08.txt, line 2", "pixels. Divide"]),
        ("labels/val/im 08.txt", b"2 .5 .5 .1 .1", ["im 08.txt, line 1", "no class 2", "add the"]),
        ("data.yaml", b"train: images/train\nnames: [caf\xe9]", ["data.yaml, line 2", "as UTF-8"]),
        ("data.yaml", b"train: pics\nnames: [a]", ["data.yaml: train", "Tried", "set/pics"]),
        ("data.yaml", b"train: ~nobody_here/a\nnames: [a]", ["data.yaml: train", "Tried"]),
        ("data.yaml", b"train: " + b"a" * 300, ["data.yaml: train", "Tried"]),
        ("data.yaml", b"train: {a: b}", ["data.yaml: train must be a path"]),
        ("data.yaml", b"train: images/train\nnc: 99999999999", ["data.yaml does not name the"]),
    ],
    ids=["pixels", "class", "latin-1", "not found", "tilde", "long", "map", "nc"],
)
def test_a_bad_file_is_an_error_in_tune_and_evaluate(user, file, content, words):
    write_yolo(Path("set"))
    Path("set", file).write_bytes(content)
    message = user.refused(NAME, {"data": "set"})
    assert all(word in message for word in words), message
    assert user.error("evaluate", user.export(NAME), "params.data=set") == message


def test_coco_as_merging_tools_and_roboflow_write_it(user):
    coco(root := Path("set"))
    for file in root.glob("*/*.json"):
        content = json.loads(file.read_text())
        content["categories"].append({"id": 99, "name": "red"})
        first, box = content["images"][0], content["annotations"][1]
        content["images"].append(first | {"id": "again"})
        box |= {"image_id": "again", "category_id": str(box["category_id"])}
        file.write_text(json.dumps(content))
    assert learnt_from(user, root) == as_written(user)
    assert user.started(NAME, {"data": root}).ids == [0, 7]

    content["images"][1]["id"] = first["id"]
    file.write_text(json.dumps(content))
    message = user.refused(NAME, {"data": root})
    assert f"{file}, image 2: " in message and "an id that no other image has" in message


def test_a_study_takes_along_the_lists_and_coco_images_that_its_data_yaml_leads_to(user):
    data = listed(Path("a").absolute())
    assert data.with_name("train.txt") in Spec.data_paths(Params(data=str(data)))
    root = coco_annotations(Path("b").absolute())
    (data := root / "data.yaml").write_text("train: annotations/instances_train2017.json")
    assert {*root.glob("train2017/*")} < {*Spec.data_paths(Params(data=str(data)))}


def test_the_hooks_before_a_study_read_each_label_once(user, monkeypatch):
    read, original = [], catalogue.read_yolo
    monkeypatch.setattr(catalogue, "read_yolo", lambda *given: read.append(1) or original(*given))
    workers = {"workers": 2, "cpus": 0.1, "gpus": 0}
    assert (
        "Disk:"
        in user.check(NAME, {"data": write_yolo(Path("set"))}, epochs=1, resources=workers).out
    )
    assert len(read) == 14


def test_ultralytics_cache_beside_the_pictures_is_left_out(user):
    data = write_yolo(Path("set"))
    for file in list(Path("set").rglob("*.png")):
        np.save(file.with_suffix(".npy"), np.array(Image.open(file))[..., ::-1])
    assert learnt_from(user, data) == as_written(user)
    assert "Left out 14 file(s)" in user.check(NAME, {"data": data}).out
    (first, *_) = user.started(NAME, {"data": data, "kind": "real"}).loader.dataset.items
    assert first.path.suffix == ".npy"


BLACK, WHITE, (HEIGHT, WIDTH) = 600, 15520, (32, 48)
SENSOR = {"order": "grbg", "black": BLACK, "white": WHITE, "width": WIDTH, "height": HEIGHT}
Y, X = np.mgrid[:HEIGHT, :WIDTH]
COLOURS = np.array([[1, 0], [2, 1]])[Y % 2, X % 2]


def ramps(index):
    """Linear in both directions, which bilinear demosaicing restores exactly."""
    return (np.dstack([1001 + 40 * X, 5000 + 30 * Y, 9000 - 20 * X]) + 500 * index).astype("<u2")


def mosaic(rgb):
    return rgb[Y, X, COLOURS]


def write_dng(file, rgb):
    tags = [(50706, "B", 4, (1, 4, 0, 0)), (33421, "H", 2, (2, 2)), (33422, "B", 4, (1, 0, 2, 1))]
    levels = [(50714, "H", 1, BLACK), (50717, "H", 1, WHITE)]
    tifffile.imwrite(file, mosaic(rgb), photometric="cfa", metadata=None, extratags=tags + levels)


def write_packed(file, rgb):
    np.save(
        file, np.dstack([mosaic(rgb)[row::2, column::2] for row in (0, 1) for column in (0, 1)])
    )


RAW = {
    "camera.DNG": write_dng,
    "rgb.png": lambda file, rgb: cv2.imencode(".png", rgb[..., ::-1])[1].tofile(file),
    "rgb.tif": lambda file, rgb: tifffile.imwrite(file, rgb, byteorder=">"),
    "big.tiff": lambda file, rgb: tifffile.imwrite(file, rgb, bigtiff=True),
    "mosaic.png": lambda file, rgb: Image.fromarray(mosaic(rgb)).save(file),
    "whole.npy": np.save,
    "flat.npy": lambda file, rgb: np.save(file, mosaic(rgb)),
    "packed.npy": write_packed,
    "bare.raw": lambda file, rgb: mosaic(rgb).tofile(file),
}


@pytest.fixture
def raw_set(user):
    """One scene in each form, and each of those files cut short."""
    shutil.copytree(user.stock.folder / "boxes", "set")
    shutil.rmtree(folder := Path("set/images/train"))
    folder.mkdir()
    for index, (name, save) in enumerate(RAW.items()):
        save(file := folder / f"{index} {name}", ramps(index))
        (folder / f"cut {index}{file.suffix}").write_bytes(file.read_bytes()[:150])
        Path("set/labels/train", name).with_name(f"{file.stem}.txt").write_text("0 .5 .5 .5 .5")
    return folder


def test_every_raw_form_trains_as_linear_float32_with_every_bit(user, raw_set):
    params = {"data": "set", "raw": SENSOR}
    model = user.started(NAME, params)
    assert model.kind == "real" and len(model.loader.dataset) == len(RAW)
    for index, item in enumerate(model.loader.dataset.items):
        image = item.load()
        assert image.dtype == np.float32
        error = image * (WHITE - BLACK) + BLACK - ramps(index)
        assert np.abs(error)[1:-1, 1:-1].max() < 0.5, item.name
    said = user.check(NAME, params)
    (warning,) = said.warnings
    assert f"Skipped {len(RAW)} unreadable image(s): cut 0.DNG" in warning
    assert not said.err


def test_every_raw_form_is_predicted_and_evaluated_on(user, raw_set):
    options = [f"params.raw={json.dumps(SENSOR)}", "params.isp=none", "params.predict.confidence=1"]
    said = user.run("predict", user.export(NAME), raw_set, *options, "--to", "p")
    assert len(said.warnings) == 1
    for index, file in enumerate(files := sorted(Path("p").glob("*.png"))):
        expected = (ramps(index) - BLACK) / (WHITE - BLACK) * 255
        assert np.abs(Image.open(file) - expected)[1:-1, 1:-1].max() < 0.51, file
    assert len(files) == len(RAW)
    Path("set/data.yaml").write_text("test: images/train\nnames: [red, green]")
    scores, warnings = user.evaluate(NAME, {"data": "set", "raw": SENSOR})
    assert (scores["split"], len(warnings)) == ("test", 1)


def test_a_headerless_file_without_its_size_is_an_error(user, raw_set):
    for message in (
        user.refused(NAME, {"data": "set"}),
        user.error("predict", user.export(NAME), raw_set / "8 bare.raw", "--to", "p"),
    ):
        assert "8 bare.raw has no header. Give params.raw.width" in message


def test_a_deep_image_over_200_megapixels_is_not_decoded(user, raw_set, monkeypatch):
    tifffile.imwrite("huge.tif", shape=(15_000, 14_000), dtype="u2")  # a sparse file
    monkeypatch.setattr(cv2, "imdecode", lambda *_: pytest.fail("it was decoded"))
    said = user.run("predict", user.export(NAME), "huge.tif", raw_set / "5 whole.npy", "--to", "p")
    assert "huge.tif" in said.warnings[0]


def test_markup_in_classes_and_names_stays_text(user):
    names = ["[red]<b>$(touch ran)</b>\x1b[2J", '=1+1 "é" ../up']
    data = write_yolo(Path("set"))
    data.write_text(f"train: images/train\nval: images/val\nnames: {json.dumps(names)}")
    model = user.started(NAME, {"data": data, "predict": {"confidence": 0}})
    assert {f"ap50/{name}" for name in names} < model.evaluate().keys() and model.pictures()
    Image.fromarray(scene(0)[0]).save(file := Path("[bold]`id`;<i>.png").absolute())
    (folder := Path("p").absolute()).mkdir()
    model.predict([file], folder)
    found = json.loads((folder / "detections.json").read_text())
    assert [category["name"] for category in found["categories"]] == names
    assert found["annotations"] and found["images"][0]["file_name"] == file.name
    assert {path.name for path in folder.iterdir()} == {"detections.json", file.name}
    message = user.error("evaluate", user.export(NAME), "params.data=set", "--split", "val")
    assert "[red]<b>$(touch ran)</b>?[2J" in message
