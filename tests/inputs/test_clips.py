"""Clips and their lists as users have them, through `tune`, `evaluate` and `predict`."""

import csv
import hashlib
import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from raysearch._export.export import write_export
from support import drive

NAME = "clip_classifier"
FILES = ("a.npy", "~b é [1] 5%d.MP4", "c, d.avi", "=e;$(f).npy", os.fsdecode(b"caf\xe9.mp4"))
STRAYS, DAMAGED = (".DS_Store", "._a.npy", "notes.txt"), ("empty.mp4", "cut.npy")


def save(file, clip):
    if file.suffix == ".npy":
        return np.save(file, clip)
    draft, codec = f"draft{file.suffix.lower()}", "MJPG" if file.suffix == ".avi" else "mp4v"
    writer = cv2.VideoWriter(draft, cv2.VideoWriter.fourcc(*codec), 25, clip.shape[2:0:-1])
    for frame in clip:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    return Path(draft).rename(file)


def write_clips(classes=("a", "b"), files=FILES):
    """Flat colours, of mixed sizes and of lengths from 1 frame. Each one's file, label, colour."""
    rows = []
    for shade, label in zip((40, 200), classes, strict=True):
        Path("set", label).mkdir(parents=True)
        for index, name in enumerate(files):
            colour = (shade, 40 * index, 90)
            shape = (1 + 2 * index, 32 + 16 * (index % 2), 24 + 8 * index, 3)
            save(Path("set", label, name), np.full(shape, colour, np.uint8))
            rows.append((f"{label}/{name}", label, colour))
    for name in (*STRAYS, *DAMAGED):
        Path("set", classes[0], name).write_bytes(b"\x93NUMPY" * (name != "empty.mp4"))
    return rows


def dealt(model):
    return [
        [(clip.mark, clip.entry.label) for clip in part] for part in (model.train, model.validation)
    ]


def test_class_folders_of_every_kind_size_and_length_train(user):
    rows = {file: (label, colour) for file, label, colour in write_clips()}
    said = user.check(NAME, {"data": "set"}, epochs=1)
    (warning,) = said.warnings
    assert "Skipped 2" in warning and all(name in warning for name in DAMAGED) and not said.err
    model = user.started(NAME, {"data": "set", "test_holdout": 0, "batch": 12})
    assert len(model.train + model.validation) == len(rows)
    for clip in model.train + model.validation:
        label, colour = rows[clip.entry.name]
        assert clip.entry.label == label
        assert np.abs(clip.frames().astype(int) - colour).max() < 8
    assert model.step(0)["loss"].isfinite() and model.evaluate()["clips"] == 2
    scores, warnings = user.evaluate(NAME, {"data": "set"})
    assert (scores["metrics"]["clips"], scores["unseen"], len(warnings)) == (10, True, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", [",", ";", "json"])
def test_a_list_in_notepads_text_equals_the_class_folders(user, form, encoding):
    rows = [row[:2] for row in write_clips(files=FILES[:4])]
    expected = dealt(user.started(NAME, {"data": "set"}))
    Path("set", rows[1][0]).rename("set/~moved.mp4")
    rows[:2] = (f"~/set/{rows[0][0]}", "a"), ("~moved.mp4", "a")
    table = Path("set/labels.json" if form == "json" else "set/labels.csv")
    with table.open("w", encoding=encoding, newline="") as file:
        if form == "json":
            records = [{"file_name": name, "label": label} for name, label in rows]
            file.write(json.dumps(records, indent=1, ensure_ascii=False).replace("\n", " \r\n\r\n"))
        else:
            csv.writer(file, delimiter=form, lineterminator=" \r\n\r\n").writerows(
                [("file", "label"), *rows]
            )
    assert dealt(user.started(NAME, {"data": table})) == expected


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", b"file,label\na/a.npy,", ["a.csv, line 2", "Fill it in"]),
        ("a.csv", b"file,label\ncaf\xe9.mp4,a", ["a.csv, line 2", "as UTF-8"]),
        ("a.csv", b"file,label\n" + b"a" * 300 + b",a", ["a.csv has no readable clip", "no such"]),
        ("a.json", b'[\n{"file": }]', ["a.json, line 2", "Correct it"]),
        ("a.json", b"[" * 9999, ["a.json: this is not JSON"]),
    ],
    ids=["no label", "latin-1", "long name", "json", "deep json"],
)
def test_a_bad_list_is_an_error_in_tune_and_evaluate(user, name, content, words):
    Path(name).write_bytes(content)
    message = user.refused(NAME, {"data": name})
    assert all(word in message for word in words), message
    assert user.error("evaluate", user.export(NAME), f"params.data={name}") == message


def test_predictions_keep_formulas_and_markup_as_text(user):
    classes = ("=SUM(1;2)", '@[red]"é",<b>')
    rows = write_clips(classes)
    assert f"({', '.join(classes)})" in user.check(NAME, {"data": "set"}).out
    study = drive(source=user.stock.space(NAME, {"data": "set", "weights": None}))
    write_export(study, study.best, Path("model"))
    (warning,) = user.run("predict", "model", "set", "--to", "p").warnings
    assert "Skipped 2" in warning
    with Path("p/predictions.csv").open(newline="", errors="surrogateescape") as file:
        header, *found = csv.reader(file)
    assert header == ["file", "label", *(f"p_{name}" for name in classes)]
    assert {row[0] for row in found} == {str(Path("set", row[0]).absolute()) for row in rows}
    assert {row[1] for row in found} <= {f"'{name}" for name in classes}


def test_a_worker_hashes_no_clip_again_and_outlives_its_cache(user, tmp_path, monkeypatch):
    write_clips()
    user.check(NAME, {"data": "set"})
    monkeypatch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("a clip was hashed again"))
    model = user.started(NAME, {"data": "set"})
    before = model.evaluate()
    shutil.rmtree(tmp_path / "torch")
    assert model.evaluate() == before
