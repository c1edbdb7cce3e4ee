"""Seeded properties of the readers of YOLO, COCO, data.yaml and lists of clips."""

import csv
import json
from contextlib import suppress

import numpy as np
import pytest
import yaml
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from PIL import Image

from detection_data import catalogue, write_yolo
from raysearch import InputError, csv_text
from raysearch_trainables.clip_classifier.sources import find_entries
from raysearch_trainables.clip_classifier.spec import Spec as Clips
from raysearch_trainables.clip_classifier.tables import read_table

WIDTH, HEIGHT, NAMES = 80, 50, ["a", "b", "c"]


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate, Phase.shrink],
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """One image, as `yolo.yaml` with `labels/a.txt`, and as `coco.yaml` with `a.json`."""
    root = tmp_path_factory.mktemp("properties") / "inner" / "set"
    write_yolo(root / "whole", (2, 1, 1))
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    Image.new("RGB", (WIDTH, HEIGHT)).save(root / "images" / "a.png")
    (root / "yolo.yaml").write_text(f"train: images\nnames: {NAMES}")
    (root / "coco.yaml").write_text(f"train: a.json\nnames: {NAMES}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(root.parent / "torch"))
        patch.setenv("HOME", str(root))
        yield root


def save(file, text, style=("utf-8", "\n")):
    encoding, ending = style
    file.write_bytes(text.replace("\n", ending).encode(encoding))
    return file


def boxes_of(root, kind):
    (item,) = catalogue(root / f"{kind}.yaml").splits["train"]
    return item.boxes


def assert_sound(found):
    for item in (item for items in found.splits.values() for item in items):
        for boxes in (item.boxes, item.crowds):
            assert set(boxes[:, 0]) <= set(range(len(found.names)))
            assert ((boxes[:, 1:] >= 0) & (boxes[:, 1:] <= 1)).all()
            assert (boxes[:, 1:3] < boxes[:, 3:]).all()
            assert len(np.unique(boxes, axis=0)) == len(boxes)


def sound_or_refused(file, blamed):
    try:
        found = catalogue(file)
    except InputError as error:
        assert str(blamed) in str(error)
    else:
        assert_sound(found)


styles = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", " \r\n\r\n", "\r"]),
)
# Class, left, top, width and height in pixels. Some reach outside, and some have no size.
pixel_boxes = st.lists(
    st.tuples(
        st.integers(0, 2),
        st.integers(-5, WIDTH - 1),
        st.integers(-5, HEIGHT - 1),
        st.integers(0, 30),
        st.integers(0, 30),
    ).filter(lambda box: box[1] + box[3] and box[2] + box[4]),
    max_size=5,
).map(lambda boxes: boxes + boxes[:1])


@seeded(60)
@given(
    pixel_boxes,
    styles,
    st.sampled_from(["", ".9f", ".9e"]),
    st.booleans(),
    st.lists(st.integers(0, 99), min_size=3, max_size=3, unique=True),
)
def test_yolo_and_coco_give_back_the_boxes_that_were_written(
    root, boxes, style, digits, polygons, ids
):
    def line(label, x, y, w, h):
        points = (
            [x, y + h, x + w / 2, y, x + w, y + h] if polygons else [x + w / 2, y + h / 2, w, h]
        )
        shares = (value / (WIDTH, HEIGHT)[place % 2] for place, value in enumerate(points))
        return " ".join([str(label), *(format(share, digits) for share in shares)]) + "\n"

    save(root / "labels" / "a.txt", "".join(line(*box) for box in boxes), style)
    content = {
        "images": [{"id": ids[0], "file_name": "a.png", "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": key, "name": name} for key, name in zip(ids, NAMES, strict=True)],
        "annotations": [
            {"image_id": ids[0], "category_id": ids[c], "bbox": box} for c, *box in boxes
        ],
    }
    save(root / "a.json", json.dumps(content, indent=1), style)

    clipped = (
        (c, max(x, 0), max(y, 0), min(x + w, WIDTH), min(y + h, HEIGHT)) for c, x, y, w, h in boxes
    )
    expected = [*dict.fromkeys(box for box in clipped if box[1] < box[3] and box[2] < box[4])]
    for kind in ("yolo", "coco"):
        found = boxes_of(root, kind) * (1, WIDTH, HEIGHT, WIDTH, HEIGHT)
        assert found == pytest.approx(np.reshape(expected, (-1, 5)), abs=1e-4), kind


numbers = st.floats(-0.6, 1.6) | st.floats() | st.integers(-1, 3)
fields = numbers.map(str) | st.text(max_size=3)
rows = st.tuples(st.integers(0, 2), *[st.floats(0, 1.2)] * 4) | st.lists(fields, max_size=9)
yolo_junk = st.lists(rows.map(lambda row: " ".join(map(str, row))), max_size=3).map("\n".join)


@seeded(100)
@given(yolo_junk.map(str.encode) | st.binary(max_size=30))
@example(b"0 0.5 0.5 1e-9 0.5")
def test_any_yolo_file_gives_sound_boxes_or_is_named(root, content):
    (root / "labels" / "a.txt").write_bytes(content)
    sound_or_refused(root / "yolo.yaml", root / "labels" / "a.txt")


# No text begins with a slash or climbs far, so that none names a folder outside the test's own.
texts = st.text(st.characters(exclude_characters="/\\.~"), max_size=6) | st.sampled_from(
    ["~a b", "a" * 300, "a\0", "."]
)
scalars = st.none() | st.booleans() | numbers | st.just(10**400) | texts
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)


def places(node):
    """Every container, with each of its keys."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def spoilt(content, data):
    """With one part removed, or replaced by anything."""
    node, key = data.draw(st.sampled_from([*places(content)]))
    if data.draw(st.integers(0, 5)) == 5:
        del node[key]
    else:
        node[key] = data.draw(values)
    return content


@seeded(150)
@given(st.data())
def test_any_coco_file_gives_sound_boxes_or_is_named(root, data):
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [70, 5, 20, 20], "iscrowd": 0}],
    }
    save(root / "a.json", json.dumps(spoilt(content, data)))
    sound_or_refused(root / "coco.yaml", root)


@seeded(120)
@given(st.data())
def test_any_data_yaml_gives_sound_boxes_or_is_named(root, data):
    content = {"path": ".", "train": ["images/train"], "val": "images/val", "test": "images/test"}
    content |= data.draw(
        st.sampled_from([{"names": ["a", "b"]}, {"names": {0: "a", 1: "b"}}, {"nc": 2}]).map(
            lambda part: yaml.safe_load(yaml.safe_dump(part))
        )
    )
    text = yaml.safe_dump(spoilt(content, data))
    at = data.draw(st.integers(0, len(text)))
    text = text[:at] + data.draw(st.sampled_from(["", "", "", *"\t:[{\"'&*!%\0"])) + text[at:]
    sound_or_refused(save(root / "whole" / "any.yaml", text), root)


names = st.text(st.characters(exclude_categories=["C", "Zl", "Zp"]), min_size=1, max_size=8)
words = st.sampled_from(["no", "007", "1e3", "null", "~", "a: b", "#1", "0.50"]) | names


@seeded(40)
@given(
    st.lists(words, min_size=2, max_size=4),
    st.booleans(),
    st.sampled_from([None, "", "./", "../whole"]),
    st.sampled_from(["val", "valid"]),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_data_yaml_gives_back_its_names_and_splits(
    root, names, as_map, path, val, flow, encoding
):
    content = {"train": "images/train", val: ["./images/val"], "path": path}
    content["names"] = dict(reversed([*enumerate(names)])) if as_map else names
    text = yaml.safe_dump(content, default_flow_style=flow, allow_unicode=True, sort_keys=False)
    found = catalogue(save(root / "whole" / "any.yaml", text, (encoding, "\r\n")))
    assert found.names == names
    assert [[item.name for item in items] for items in found.splits.values()] == [
        ["im 00.png", "im 01.png"],
        ["im 02.png"],
        [],
    ]


cells = (
    (st.sampled_from(['a "b"', "a,b;c", "=1", "NaN", "0", "label"]) | names)
    .map(str.strip)
    .filter(bool)
)


@seeded(80)
@given(
    st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=4),
    st.sampled_from([",", ";", "\t", "json"]),
    st.permutations(range(3)),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    styles,
)
def test_a_list_of_clips_gives_back_its_rows(root, rows, form, order, quoting, style):
    header, rows = ("file", "label", "camera"), [(f"{file}.mp4", *rest) for file, *rest in rows]
    table = root / ("clips.json" if form == "json" else "clips.csv")
    with table.open("w", newline="") as file:
        if form == "json":
            json.dump([dict(zip(header, row, strict=True)) for row in rows], file, indent=1)
        else:
            writer = csv.writer(file, delimiter=form, quoting=quoting, lineterminator="\n")
            writer.writerows([row[place] for place in order] for row in (header, *rows))
    found = read_table(save(table, table.read_text(), style), "camera")
    assert [(row["file"], row["label"], row["group"]) for row in found.values()] == rows


pieces = st.sampled_from(["file,label\n", "file;label;split\n", "a.mp4,x\n", *',;"\n']) | texts


@seeded(120)
@given(st.data())
def test_any_list_of_clips_gives_labelled_files_or_is_named(root, data):
    if data.draw(st.booleans()):
        records = spoilt([[{"file_name": "a", "label": 1, "split": "val"}]], data)
        table = save(root / "any.json", json.dumps(records[0] if records else records))
    else:
        text = "file,label\n" * data.draw(st.booleans()) + "".join(data.draw(st.lists(pieces)))
        (table := root / "any.csv").write_bytes(text.encode(errors="surrogatepass"))
    with suppress(InputError):
        assert Clips.data_paths(Clips.Params(data=str(table))) == []
    try:
        entries = find_entries(str(table), None)
    except InputError as error:
        assert str(table) in str(error)
    else:
        assert entries and all(entry.name and entry.label for entry in entries)
        assert {entry.split for entry in entries} <= {"", "train", "validation", "test"}


@seeded(60)
@given(st.text("=+-@\t\r\n,\"'1.a", max_size=5))
def test_a_written_cell_is_its_text_and_never_a_formula(text):
    ((cell, number),) = csv.reader(csv_text([[text, -1]]).splitlines(keepends=True))
    assert cell in (text, f"'{text}") and number == "-1"
    if cell.startswith(tuple("=+-@\t\r")):
        assert float(cell) <= 0
    assert cell == text or not text[0].isalnum()
