"""Draws boxes on images, and the sheet of a report."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from .isp.filters import Recipe

_PANEL, _LINE, _GAP = 320, 22, 4
_HEADINGS = ("input", "processed", "detected", "labelled")


def to_image(planes: Tensor) -> Image.Image:
    return Image.fromarray((planes.permute(1, 2, 0) * 255).round().byte().cpu().numpy())


def draw_boxes(image: Image.Image, rows: np.ndarray, names: Sequence[str]) -> Image.Image:
    """Draw rows of class, x0, y0, x1, y1 and, for a detection, its score."""
    image, unit = image.copy(), max(1, round(max(image.size) / 600))
    pen, font, tags = ImageDraw.Draw(image), _font(10 * unit), []
    for label, x0, y0, x1, y1, *score in rows[::-1].tolist():
        shade = colorsys.hsv_to_rgb((0.15 + label * 0.382) % 1, 0.65, 1)
        colour = tuple(round(255 * channel) for channel in shade)
        text = " ".join([*names[int(label)].split(), *(f"{value:.2f}" for value in score)])
        # A dark rim shows it on a background of its own colour too.
        pen.rectangle((x0 - 1, y0 - 1, x1 + 1, y1 + 1), outline="black")
        pen.rectangle((x0, y0, x1, y1), outline=colour, width=unit)
        *_, width, height = font.getbbox(text)
        corner = max(0, min(x0 + 1, image.width - width)), min(y0, image.height - height)
        tags.append((corner, text, colour))
    for corner, text, colour in tags:  # last, so that no box strikes one through
        pen.rectangle(pen.textbbox(corner, text, font), colour)
        pen.text(corner, text, "black", font)
    return image


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Load matplotlib's font, since Pillow's own has no accents."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def describe(recipe: Recipe) -> str:
    steps = [f"{name} {p.item():.2f}" if p.numel() == 1 else name for name, p in recipe]
    return " > ".join(steps) or "no filters"


def sheet_row(
    raw: Tensor,
    processed: Tensor,
    found: np.ndarray,
    truth: np.ndarray,
    names: Sequence[str],
    caption: str,
) -> Image.Image:
    """Draw one image's four panels. The boxes' corners are shares of the image's sides."""
    zoom = _PANEL / max(raw.shape[1:])
    size = max(1, round(raw.shape[2] * zoom)), max(1, round(raw.shape[1] * zoom))
    panels = [to_image(planes).resize(size) for planes in (raw, processed)]
    for rows in (found.copy(), truth.copy()):
        rows[:, 1:5] *= size * 2
        panels.append(draw_boxes(panels[1], rows, names))
    row = Image.new("RGB", (len(panels) * (_PANEL + _GAP), size[1] + _LINE), "white")
    for place, panel in enumerate(panels):
        row.paste(panel, (place * (_PANEL + _GAP), 0))
    ImageDraw.Draw(row).text((2, size[1] + 2), caption, "black", _font(13))
    return row


def sheet(rows: Sequence[Image.Image]) -> np.ndarray:
    heading = Image.new("RGB", (rows[0].width, _LINE), "white")
    for place, text in enumerate(_HEADINGS):
        spot = (place * (_PANEL + _GAP) + 2, 2)
        ImageDraw.Draw(heading).text(spot, text, "black", _font(15))
    return np.vstack([np.array(part) for part in (heading, *rows)])
