import numpy as np
import pytest
from PIL import Image

from raysearch import InputError, read_images

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
GREY = np.repeat(RGB[..., :1], 3, 2)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(path, exif=exif)


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("a.PNG", Image.fromarray(RGB).save, RGB),
        ("a.bmp", Image.fromarray(RGB).save, RGB),
        ("a.webp", lambda path: Image.fromarray(RGB).save(path, lossless=True), RGB),
        ("cmyk.tif", Image.fromarray(RGB).convert("CMYK").save, RGB),
        ("grey.png", Image.fromarray(GREY[..., 0]).save, GREY),
        ("grey alpha.png", Image.fromarray(GREY[..., 0]).convert("LA").save, GREY),
        ("palette.png", Image.fromarray(GREY[..., 0]).convert("P").save, GREY),
        ("16 bit.png", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257).save, GREY),
        ("clear.png", Image.new("RGBA", (8, 6), (9, 9, 9, 0)).save, np.full_like(RGB, 255)),
        ("é [1] 50%.png", rotated, RGB),
    ],
)
def test_every_form_gives_the_upright_rgb_image(tmp_path, name, write, expected):
    write(tmp_path / name)
    (image,) = dict(read_images(tmp_path)).values()
    np.testing.assert_array_equal(image, expected)


def test_sorts_walks_and_skips(tmp_path, caplog):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    for name in ("b.jpg", "a.JPEG", "sub/c.png"):
        Image.fromarray(RGB).resize((64, 64)).save(tmp_path / name)
    for stray in (".DS_Store", "._a.jpg", "Thumbs.db", "notes.txt", "empty.png"):
        (tmp_path / stray).touch()
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:-300])
    Image.new("1", (15_000, 14_000)).save(tmp_path / "huge.png")

    assert [path.name for path in dict(read_images(tmp_path))] == ["a.JPEG", "b.jpg", "c.png"]
    (warning,) = caplog.messages
    assert "Skipped 3" in warning
    assert warning.endswith("cut.jpg, empty.png, huge.png")
    assert [path.name for path in dict(read_images(tmp_path, limit=1))] == ["a.JPEG"]


def test_no_images_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no readable images"):
        dict(read_images(tmp_path))
    with pytest.raises(InputError, match="does not exist"):
        dict(read_images(tmp_path / "gone"))
