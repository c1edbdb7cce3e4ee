"""Data sets as labelling tools export them, and as they look after a move or a clean-up."""

import shutil

import pytest

from detection_data import catalogue, write_coco, write_yolo
from raysearch import InputError
from raysearch_trainables.raw_detector.spec import Params
from raysearch_trainables.raw_detector.trainable import RawDetector

ROBOFLOW = {"pattern": "{split}/{kind}", "splits": ("train", "valid")}
YAML = "train: train/images\nval: valid/images\nnames: [red, green]\n"


def contents(found, *splits):
    items = [item for split in splits for item in found.splits[split]]
    return sorted((i.fingerprint, i.boxes.astype(float).round(4).tolist()) for i in items)


def label_studio(root):
    write_yolo(root, (8,), "{kind}").unlink()
    (root / "classes.txt").write_text("red\ngreen\n")
    (root / "notes.json").write_text("{}")


def labelimg(root):
    write_yolo(root, (8,), "").unlink()
    (root / "classes.txt").write_text("red\ngreen\n")


def cvat_darknet(root):
    write_yolo(root, (8,), "obj_train_data").unlink()
    (root / "obj.names").write_text("red\ngreen\n")
    (root / "train.txt").write_text("".join(f"data/obj_train_data/im 0{i}.png\n" for i in range(8)))


def cvat_ultralytics(root):
    cvat_darknet(root)
    (root / "data.yaml").write_text("train: train.txt\nnames: {0: red, 1: green}")


def cvat_coco(root):
    write_coco(other := root.with_name("other"), "{}", "{}.json")
    (root / "annotations").mkdir(parents=True)
    (other / "train.json").rename(root / "annotations" / "instances_default.json")
    shutil.copytree(other / "train", root / "images" / "default")


def no_val(root):
    write_yolo(root, (8,), **ROBOFLOW).write_text(YAML)


def empty_val(root):
    write_yolo(root, (8, 0), **ROBOFLOW).write_text(YAML)


@pytest.mark.parametrize(
    "export",
    [label_studio, labelimg, cvat_darknet, cvat_ultralytics, cvat_coco, no_val, empty_val],
)
def test_without_val_a_share_is_held_out_and_a_line_says_so(data, tmp_path, export):
    export(tmp_path / "set")
    found = catalogue(tmp_path / "set")
    assert contents(found, "train", "val") == contents(catalogue(data), "train")
    assert [item.name for item in found.splits["val"]] == ["im 01.png", "im 06.png"]
    assert "2 of the 8 training images are held out" in found.notes[-1]
    assert not found.orphans
    assert len(catalogue(tmp_path / "set", holdout=0.5).splits["val"]) == 4


def test_copies_of_an_image_are_held_out_together(tmp_path):
    label_studio(tmp_path)
    for file in sorted(tmp_path.glob("*/im *")):
        index = int(file.stem[-2:])
        file = file.rename(file.with_stem(f"{index // 2}_jpg.rf.{index}"))
        shutil.copy(file, file.with_stem(f"copy {index}"))
    names = sorted(item.name for item in catalogue(tmp_path).splits["val"])
    first = 2 * int(names[0][0])
    stems = [f"{first // 2}_jpg.rf.", "copy "]
    assert names == [f"{stem}{index}.png" for stem in stems for index in (first, first + 1)]


def test_a_val_that_is_partly_there_or_has_no_labels_is_an_error(data):
    data.write_text("train: images/train\nval: [images/val, gone]\nnames: [red, green]")
    with pytest.raises(InputError, match="val is 'gone'"):
        catalogue(data)
    data.write_text("train: images/train\nval: images/val\nnames: [red, green]")
    shutil.rmtree(data.parent / "labels" / "val")
    with pytest.raises(InputError, match="no labels for"):
        catalogue(data)


@pytest.mark.parametrize(
    ("shape", "points"), [("[2, 2]", ".45 .55 .9 .9"), ("[2, 3]", ".45 .55 2 0 0 0")]
)
def test_keypoints_are_left_out_of_the_box(data, shape, points):
    data.write_text(f"{data.read_text()}kpt_shape: {shape}\n")
    label = data.parent / "labels" / "train" / "im 00.txt"
    label.write_text(f"0 0.5 0.5 0.2 0.2 {points}")
    (box,) = catalogue(data).splits["train"][0].boxes
    assert box.tolist() == pytest.approx([0, 0.4, 0.4, 0.6, 0.6])
    label.write_text(f"0 0.5 0.5 0.2 0.2 {points} .1 .1")
    with pytest.raises(InputError, match=r"im 00\.txt, line 1: .* but kpt_shape means"):
        catalogue(data)


def test_label_files_without_an_image_get_a_warning(data, caplog):
    for index in range(4):
        (data.parent / "images" / "train" / f"im 0{index}.png").unlink()
    (data.parent / "labels" / "train" / "classes.txt").write_text("red\ngreen\n")
    network = {"backbone": "timm/test_resnet", "pretrained": False}
    RawDetector.check(Params(data=str(data), detector=network), "map50")
    (warning,) = caplog.messages
    assert warning.startswith("4 label file(s) have no image") and "im 03.txt" in warning


@pytest.mark.parametrize("before", ["/gone/train set", "C:\\Users\\me\\set", "datasets/set"])
def test_a_set_that_has_moved_is_found_beside_its_data_yaml(data, tmp_path, before):
    moved = write_yolo(tmp_path / "set", (8, 4), **ROBOFLOW)
    moved.write_text(f"train: {before}/train/images\nval: {before}/valid/images\nnames: [a, b]")
    found = catalogue(moved)
    for split in ("train", "val"):
        assert contents(found, split) == contents(catalogue(data), split)
    assert found.notes[0].endswith(f"train is read from {moved.parent / 'train' / 'images'}.")


def test_a_stale_path_is_not_cut_down_to_another_splits_images(data):
    data.write_text("train: /gone/train/images\nnames: [red, green]")
    with pytest.raises(InputError, match="which was not found"):
        catalogue(data)
