"""Folders of images as users have them, in every trainable that reads one."""

import io
import os
import re
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

import raysearch

pillow_heif.register_heif_opener()

TRAINABLES = pytest.mark.parametrize("name", ["adagan", "cyclegan", "raw_detector"])
PREDICTING = pytest.mark.parametrize("name", ["cyclegan", "raw_detector"])
STRAYS = (".DS_Store", "._00.jpg", "Thumbs.db", "notes.md", "desktop.ini", "__MACOSX/00.jpg")


def picture(seed):
    """Of a size of its own, with sides that are no multiple of 4."""
    return np.random.default_rng(seed).integers(0, 256, (21 + 4 * seed, 34, 3), np.uint8)


def encoded(array, kind, mode=None, **options):
    image = Image.fromarray(array)
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def lossy(rgb, kind="JPEG", mode=None):
    content = encoded(rgb, kind, mode)
    return content, np.array(Image.open(io.BytesIO(content)).convert("RGB"))


def grey(rgb, convert):
    return encoded(convert(rgb[..., 0]), "PNG"), rgb[..., [0, 0, 0]]


def holed(rgb, channels):
    alpha = np.uint8(255) * (rgb[..., 2:] > 99)
    upright = np.where(alpha, rgb[..., (channels * 3)[:3]], 255).astype(np.uint8)
    return encoded(np.dstack([rgb[..., channels], alpha]), "PNG"), upright


def rotated(rgb, kind):
    (exif := Image.Exif())[0x0112] = 6
    content, stored = encoded(np.rot90(rgb), kind, exif=exif), lossy(np.rot90(rgb), kind)[1]
    return content, np.rot90(stored, -1)


def deep(rgb, suffix):
    return cv2.imencode(suffix, rgb[..., ::-1].astype(np.uint16) * 257)[1].tobytes(), rgb


FORMS = {
    "a.JPG": lossy,
    "a.jpeg": lossy,
    "a.jfif": lossy,
    "a.webp": lambda rgb: lossy(rgb, "WEBP"),
    "a.bmp": lambda rgb: (encoded(rgb, "BMP"), rgb),
    "a.tif": lambda rgb: (encoded(rgb, "TIFF", compression="tiff_lzw"), rgb),
    "iphone.HEIC": lambda rgb: lossy(rgb, "HEIF"),
    "a.avif": lambda rgb: lossy(rgb, "AVIF"),
    "a.gif": lambda rgb: lossy(rgb, "GIF"),
    "sub/deeper/é [1] 5%d.png": lambda rgb: (encoded(rgb, "PNG"), rgb),
    os.fsdecode(b"latin caf\xe9.png"): lambda rgb: (encoded(rgb, "PNG"), rgb),
    "grey.png": lambda rgb: grey(rgb, np.array),
    "grey 16.png": lambda rgb: grey(rgb, lambda plane: plane.astype(np.uint16) * 257),
    "grey float.tif": lambda rgb: (
        encoded(rgb[..., 0] / np.float32(255), "TIFF"),
        rgb[..., [0, 0, 0]],
    ),
    "grey 16 with a clear shade.png": lambda rgb: (
        encoded(rgb[..., 0].astype(np.uint16) * 257, "PNG", transparency=257 * int(rgb[0, 0, 0])),
        np.where(rgb[..., :1] == rgb[0, 0, 0], 255, rgb[..., [0, 0, 0]]).astype(np.uint8),
    ),
    "rgb 16.png": lambda rgb: deep(rgb, ".png"),
    "rgb 16.tiff": lambda rgb: deep(rgb, ".tiff"),
    "grey alpha.png": lambda rgb: holed(rgb, [0]),
    "rgba.png": lambda rgb: holed(rgb, [0, 1, 2]),
    "palette.png": lambda rgb: lossy(rgb, "PNG", "P"),
    "cmyk.tif": lambda rgb: (encoded(rgb, "TIFF", "CMYK"), rgb),
    "cmyk.jpg": lambda rgb: lossy(rgb, "JPEG", "CMYK"),
    "turned.jpg": lambda rgb: rotated(rgb, "JPEG"),
    "turned.tif": lambda rgb: rotated(rgb, "TIFF"),
}


def oversized():
    """A whole, black PNG of 210 megapixels."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">IIBBBBB", 16_000, 13_125, 1, 0, 0, 0, 0)
    rows = zlib.compress(bytes(2001 * 13_125), 1)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


DAMAGED = {
    "empty.jpg": b"",
    "page.png": b"<html>404</html>",
    "huge.png": oversized(),
    **{f"cut.{kind}": encoded(picture(9), kind)[:-700] for kind in ("jpeg", "png", "bmp", "tiff")},
    "cut.heic": encoded(picture(9), "HEIF")[:-99],
    "cut.webp": encoded(picture(9), "webp")[:-99],
}


def write(root, files):
    """As a YOLO set, whose images any of the trainables can read."""
    Path(root, "images").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        image, label = Path(root, "images", name), Path(root, "labels", name).with_suffix(".txt")
        for file, held in ((image, content), (label, b"0 0.5 0.5 0.9 0.9")):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(held)
    return root


def clean(count):
    return {f"{seed:02}.png": encoded(picture(seed), "PNG") for seed in range(count)}


def both_ways():
    """The folders `forms`, with strays and damaged files too, and `clean`, of upright RGB."""
    forms, upright = dict.fromkeys(STRAYS, b"x") | DAMAGED, {}
    for seed, (name, make) in enumerate(FORMS.items()):
        name = Path(f"{seed:02}{name}")
        forms[name], array = make(picture(seed))
        upright[name.with_suffix(".png")] = encoded(array, "PNG")
    return write("~forms", forms), write("clean", upright)


def data(user, name, root, split="train"):
    """With `root` as the one folder that is not the stock's."""
    images, stock = f"{root}/images", user.stock.folder / "boxes" / "images"
    if name == "raw_detector":
        splits = {"train": stock / "train", "val": stock / "val", split: "images"}
        lines = [f"{key}: {path}" for key, path in splits.items()]
        Path(root, "data.yaml").write_text("\n".join([*lines, "names: [red, green]"]))
        return {"data": f"{root}/data.yaml"}
    if name == "cyclegan":
        other = write("other", {f"{i}.png": encoded(picture(i)[::-1], "PNG") for i in range(6)})
        return {"data": [images, f"{other}/images"]}
    return {"data": images, "max_images": 100}


def assert_names_the_damaged(warnings):
    (warning,) = warnings
    assert f"Skipped {len(DAMAGED)} unreadable image(s)" in warning
    assert all(name in warning for name in DAMAGED)


@TRAINABLES
def test_every_form_trains_as_the_upright_rgb_image(user, name):
    forms, plain = (user.started(name, data(user, name, root)).seen for root in both_ways())
    assert len(plain) >= len(FORMS)
    assert forms.tolist() == plain.tolist()


@TRAINABLES
def test_damaged_images_get_one_warning_however_many_hooks_read_the_data(user, name, caplog):
    params = data(user, name, write("~set", clean(8) | DAMAGED))
    said = user.check(name, params, epochs=2, resources={"workers": 2, "cpus": 0.1, "gpus": 0})
    assert_names_the_damaged(said.warnings + [m for m in caplog.messages if "Skipped" in m])


@TRAINABLES
def test_a_folder_that_changes_is_read_anew(user, name):
    params = data(user, name, write("set", clean(8)))
    count = int(user.check(name, params).out.partition("Data: ")[2].split()[0])
    write("set", clean(9))
    assert f"Data: {count + 1} " in user.check(name, params).out


@TRAINABLES
def test_every_form_evaluates_as_the_upright_rgb_image(user, name):
    noiseless = {"kind": "srgb"} if name == "raw_detector" else {}  # noise follows a file's name
    (forms, warnings), (plain, none) = (
        user.evaluate(name, data(user, name, root, "val") | noiseless) for root in both_ways()
    )
    assert forms == plain and plain["unseen"] and not none
    assert_names_the_damaged(warnings)


@PREDICTING
def test_every_form_is_predicted_as_the_upright_rgb_image_at_its_size(user, name):
    options = ["params.kind=srgb"] * (name == "raw_detector")  # else 16 bits mean RAW
    made = []
    for root in both_ways():
        said = user.run(
            "predict", user.export(name), f"{root}/images", *options, "--to", f"{root}_"
        )
        files = sorted(Path(f"{root}_").rglob("*.png"))
        made.append(([np.array(Image.open(file)) for file in files], said.warnings))
    (forms, warnings), (plain, _) = made
    assert [image.shape for image in forms] == [picture(i).shape for i in range(len(FORMS))]
    assert all(map(np.array_equal, forms, plain))
    assert_names_the_damaged(warnings)


@PREDICTING
def test_predict_takes_what_a_shells_star_gives_it(user, name):
    files = {
        "~a.png": clean(1)["00.png"],
        "~a.bmp": encoded(picture(1), "BMP"),
        "blob": clean(3)["02.png"],
    }
    for file, content in (files | {"Thumbs.db": b"x", "cut.jpg": b""}).items():
        Path(file).write_bytes(content)
    Path("$(link).png").symlink_to("blob")
    inputs = ["~a.png", "~/~a.bmp", "$(link).png", "Thumbs.db", "cut.jpg"]
    (warning,) = user.run("predict", user.export(name), *inputs, "--to", "~/out").warnings
    assert warning.endswith("Skipped 2 unreadable image(s): Thumbs.db, cut.jpg")
    heights = {file.name: Image.open(file).height for file in Path("out").glob("*.png")}
    assert heights == {"~a.png": 21, "~a_.png": 25, "$(link).png": 29}


@TRAINABLES
@pytest.mark.parametrize(
    "files", [dict.fromkeys(STRAYS, b"x"), {"cut.jpg": b""}], ids=["strays", "damaged"]
)
def test_no_images_is_an_error_that_names_the_folder(user, name, files):
    params = data(user, name, write("set", files))
    assert str(Path("set/images").absolute()) in user.refused(name, params)
    if name != "adagan":
        assert "no readable image in" in user.error(
            "predict", user.export(name), "set/images", "--to", "p"
        )
        assert not Path("p").exists()


@pytest.mark.parametrize(
    ("name", "count", "way_out"), [("adagan", 6, "Add images"), ("cyclegan", 5, "needs 6")]
)
def test_too_few_images_is_an_error(user, name, count, way_out):
    message = user.refused(name, data(user, name, write("set", clean(count))))
    assert "set/images" in message and way_out in message


@pytest.mark.parametrize(("name", "count"), [("adagan", 7), ("cyclegan", 6), ("raw_detector", 1)])
def test_the_fewest_images_fill_no_batch_or_grid_and_still_work(user, name, count):
    model = user.started(name, data(user, name, write("set", clean(count))) | {"batch": 8})
    assert model.step(0)["loss"].isfinite()
    assert np.isfinite(model.evaluate()[model.metric])
    assert model.pictures()


def twelve_bits(root, colour):
    """The set in 16-bit files that use 12 bits, with one image so dark that it needs only 9."""
    images = [picture(seed) // (8 if seed == 0 else 1) for seed in range(8)]
    images = [rgb if colour else rgb[..., 0] for rgb in images]
    stored = [(np.uint16(image * (4095 / 255) + 0.5)) for image in images]
    deep = [cv2.imencode(".png", x[..., ::-1] if colour else x)[1].tobytes() for x in stored]
    plain = [encoded(image, "PNG") for image in images]
    return [
        write(name, {f"{i}.png": content for i, content in enumerate(files)})
        for name, files in ((root, deep), (f"{root} clean", plain))
    ]


@TRAINABLES
@pytest.mark.parametrize("colour", [False, True])
def test_a_set_is_scaled_by_the_bits_that_it_uses(user, name, colour):
    pictures = {"kind": "srgb"} if name == "raw_detector" else {}
    deep, plain = (
        user.started(name, data(user, name, root) | pictures).seen
        for root in twelve_bits("deep", colour)
    )
    assert deep.tolist() == plain.tolist()


@PREDICTING
def test_a_dark_image_alone_is_predicted_at_the_depth_of_the_training_set(user, name):
    roots, pictures = twelve_bits("deep", True), {"kind": "srgb"} if name == "raw_detector" else {}
    model = user.started(name, data(user, name, roots[0]) | pictures)
    model.load_export(model.params, model.state_dict(), 0)
    assert raysearch.image_bits(["deep/images/0.png"]) == 10
    for root in roots:
        model.predict([Path(root, "images/0.png")], Path(f"{root} out").absolute())
    assert np.array_equal(*(Image.open(f"{root} out/0.png") for root in roots))


@PREDICTING
def test_checking_and_predicting_show_progress_once_they_take_a_while(user, name, monkeypatch):
    params, export = data(user, name, write("set", clean(8))), user.export(name)
    assert "0/8" not in user.run("predict", export, "set/images", "--to", "quiet").err
    for module in ("raysearch._trainable.readers.images", "raysearch_trainables.files"):
        monkeypatch.setattr(f"{module}._PROGRESS_AFTER_S", 0)
    doing = "Reading images" if name == "cyclegan" else "Checking files"
    assert re.search(f"{doing}: .* 0/8", user.check(name, params).err)
    said = user.run("predict", export, "set/images", "--to", "p")
    assert re.search("Predicting: .* 0/8", said.err)
