import json
import shutil

import numpy as np
import pytest
from PIL import Image

from detection_data import NAMES, catalogue, scene, write_coco, write_yolo
from raysearch import InputError
from raysearch._space.loading import load_space
from raysearch._study.problem.identity import identify
from raysearch_trainables.raw_detector.spec import Params
from raysearch_trainables.raw_detector.trainable import RawDetector


def assert_clean(found, counts=(8, 4, 2)):
    assert found.names == NAMES
    assert tuple(map(len, found.splits.values())) == counts
    for index, item in enumerate(item for items in found.splits.values() for item in items):
        image, boxes = scene(index)
        corners = [(c, x, y, x + w, y + h) for c, x, y, w, h in boxes]
        assert np.array_equal(item.load(), image)
        assert item.boxes * (1, *(item.width, item.height) * 2) == pytest.approx(
            np.array(corners), abs=1e-3
        )


def first_label(data):
    return data.parent / "labels" / "train" / "im 00.txt"


@pytest.mark.parametrize(
    "text",
    [
        "train: images/train\nval: images/val\ntest: images/test\nnames: {1: green, 0: red}",
        "path: ./\ntrain: [images/train]\nvalid: ./images/val\ntest: images/test\nnames: [red, green]",
        "path: images\ntrain: train\nval: val\ntest: test\nnames: [red, green]",
        "path: /gone\ntrain: images\\train\nval: images/val\ntest: images/test\nnames: [red, green]",
        "train: lists/train.txt\nval: images/val\ntest: images/test\nnames: [red, green]",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_forms_of_data_yaml(data, text, encoding):
    (data.parent / "lists").mkdir()
    listed = "".join(f"./../images/train/im {i:02}.png \r\n\r\n" for i in reversed(range(8)))
    (data.parent / "lists" / "train.txt").write_bytes(listed.encode(encoding))
    data.write_bytes(text.replace("\n", " \r\n\r\n").encode(encoding))
    for stray in (".DS_Store", "._im 00.png", "notes.txt"):
        (data.parent / "images" / "train" / stray).write_text("x")
    assert_clean(catalogue(data))
    assert_clean(catalogue(data.parent))


def test_roboflows_layout_beside_a_neighbours(tmp_path):
    write_yolo(tmp_path, (1,), "{split}/{kind}")
    data = write_yolo(tmp_path / "own", (8, 4), "{split}/{kind}", ("train", "valid"))
    data.write_text(
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [red, green]"
    )
    assert_clean(found := catalogue(data), (8, 4, 0))
    assert found.notes[0].startswith("There is no test split")


def test_a_list_names_the_folder_that_labels_replaces(data):
    (data.parent / "images").rename(data.parent / "dark")
    for split, numbers in (("train", range(8)), ("val", range(8, 12))):
        lines = [f"./dark/{split}/im {i:02}.png\n" for i in numbers]
        (data.parent / f"{split}.txt").write_text("".join(lines))
    data.write_text("train: train.txt\nval: val.txt\nnames: [red, green]")
    assert_clean(catalogue(data), (8, 4, 0))


@pytest.mark.parametrize(
    ("images", "labels", "ids", "unused"),
    [
        ("{}", "{}/_annotations.coco.json", (1, 2), [(0, "things")]),
        ("{}2017", "annotations/instances_{}2017.json", (3, 17), [(9, "blue")]),
        ("images/{}", "annotations/{}.json", (0, 1), []),
        ("images", "annotations/{}.json", (9, 10), []),
    ],
)
def test_forms_of_coco(tmp_path, images, labels, ids, unused):
    found = catalogue(write_coco(tmp_path, images, labels, ids, unused))
    assert_clean(found)
    assert found.ids == list(ids)


def test_coco_backgrounds_crowds_and_faults(tmp_path):
    file = write_coco(tmp_path, "{}", "{}/a.json") / "train" / "a.json"
    content = json.loads(file.read_text())
    del content["annotations"][:2]
    content["annotations"][0]["iscrowd"], content["annotations"][1]["iscrowd"] = 1, "0"
    file.write_text(json.dumps(content))
    first, second, *_ = catalogue(tmp_path).splits["train"]
    assert (len(first.boxes), len(second.boxes), len(second.crowds)) == (0, 1, 1)
    content["annotations"][3]["category_id"] = 8
    file.write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"a\.json, annotation 4: "):
        catalogue(tmp_path)
    file.write_text('{"images":\n[')
    with pytest.raises(InputError, match=r"a\.json, line 2"):
        catalogue(tmp_path)


def test_rows_are_fixed_and_counted_and_the_image_stays(data):
    first_label(data).write_text(
        "1.0 0.9004 0.5 0.2 0.2\n0 .5 .5 .2 .2\n0 0.5 0.5 0.2 0.2\n1 0.3 0.3 0 0.1\n\n"
        "1 0.1 0.2 0.4 0.1 0.3 0.6\n"
    )
    first_label(data).with_stem("im 01").unlink()
    first_label(data).with_stem("im 02").write_text("")
    found = catalogue(data)
    items = found.splits["train"]
    expected = [[1, 0.8004, 0.4, 1, 0.6], [0, 0.4, 0.4, 0.6, 0.6], [1, 0.1, 0.1, 0.4, 0.6]]
    assert items[0].boxes == pytest.approx(np.array(expected))
    assert [len(item.boxes) for item in items[:4]] == [3, 0, 0, 2]
    for count in ("1 boxes clipped", "1 boxes of no size", "1 repeated", "1 images without"):
        assert count in found.notes[0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 40 30 12 12", "40 looks like pixels"),
        ("2 0.5 0.5 0.1 0.1", "there is no class 2"),
        ("0.5 0.5 0.5 0.1 0.1", "there is no class 0.5"),
        ("0 0.5 0.5 -0.1 0.1", "the box has a negative side"),
        ("red 0.5 0.5 0.1 0.1", "'red .* is no label"),
        ("0 0,5 0,5 0,1 0,1", "'0 0,5 .* is no label"),
        ("0 nan 0.5 0.1 0.1", "'0 nan .* is no label"),
        ("0 0.5 0.5 0.1", "'0 0.5 .* is no label"),
    ],
)
def test_a_bad_label_is_named_by_file_and_line(data, line, cause):
    first_label(data).write_text(f"0 0.5 0.5 0.1 0.1\n\n{line}\n")
    with pytest.raises(InputError, match=rf"im 00\.txt, line 3: {cause}"):
        RawDetector.check(Params(data=str(data)), "map50")


def test_what_is_not_found_lists_the_places_tried(data):
    shutil.rmtree(data.parent / "labels")
    with pytest.raises(InputError, match=r"no labels .* Tried .*labels/train/im 00\.txt"):
        catalogue(data)
    data.write_text("path: sub\ntrain: pics\nnames: [a]")
    with pytest.raises(InputError, match=r"train is 'pics'.* Tried .*sub/pics, .*5%/pics"):
        catalogue(data)
    data.write_text("train: a\n\tval: b")
    with pytest.raises(InputError, match=r"data\.yaml, line 2"):
        catalogue(data)


def test_class_names_stay_text(data):
    data.write_text("train: images/train\nnames: [no, 007]")
    assert catalogue(data).names == ["no", "007"]


def test_damaged_and_tiny_images_are_skipped_and_named(data):
    assert_clean(catalogue(data))  # so that the cached survey must notice the change
    folder = data.parent / "images" / "train"
    (folder / "im 00.png").write_bytes((folder / "im 00.png").read_bytes()[:60])
    Image.new("RGB", (9, 50)).save(folder / "im 01.png")
    found = catalogue(data)
    assert len(found.splits["train"]) == 6
    assert found.skipped == ["im 00.png", "im 01.png"]


def test_splits_are_disjoint(data):
    data.write_text("train: images/train\nval: images/val\ntest: images\nnames: [red, green]")
    assert_clean(catalogue(data))
    data.write_text("train: images/train\nval: images/train\nnames: [red, green]")
    assert [len(items) for items in catalogue(data).splits.values()] == [6, 2, 0]
    with pytest.raises(InputError, match="no validation image with a box"):
        RawDetector.check(Params(data=str(data), holdout=0), "map50")


def test_limit_half_split_and_single_class(data):
    found = catalogue(data, loader={"limit": 5, "half_split": "True", "single_class": "False"})
    names = {split: [item.name[3:5] for item in items] for split, items in found.splits.items()}
    assert names == {"train": ["00", "01"], "val": ["02", "03", "04"], "test": ["12", "13"]}
    assert found.names == NAMES
    found = catalogue(data, loader={"single_class": True})
    assert {row[0] for item in found.splits["val"] for row in item.boxes} == {0}
    assert len(found.names) == 1


def test_a_function_gives_the_same_as_files(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from PIL import Image\nfrom detection_data import scene\n"
        "def item(i):\n"
        "    image, boxes = scene(i)\n"
        "    H, W = image.shape[:2]\n"
        "    rows = [(c, (x + w / 2) / W, (y + h / 2) / H, w / W, h / H) for c, x, y, w, h in boxes]\n"
        "    return Image.fromarray(image), rows\n"
        "def make():\n"
        "    items = [item(i) for i in range(12)]\n"
        "    return {'names': ['red', 'green'], 'train': items[:8], 'valid': items[8:]}\n"
        "def wrong():\n"
        "    return {'names': ['a'], 'train': [3]}\n"
    )
    assert_clean(catalogue(tmp_path / "mine.py:make"), (8, 4, 0))
    with pytest.raises(InputError, match="must return a dict"):
        catalogue(tmp_path / "mine.py:wrong")


def test_a_study_knows_the_files_behind_its_data_yaml(data, tmp_path):
    def identity(file):
        return identify(load_space("raw_detector", [f"params.data={file}"]))

    before = identity(data)
    assert identity(shutil.copytree(data.parent, tmp_path / "moved") / data.name) == before
    first_label(data).write_text("")
    assert identity(data) != before
