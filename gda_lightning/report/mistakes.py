"""Draws a classifier's most confident mistakes. Wrong labels tend to show up among them."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from gda_lightning.data.groups import group_numbers
from gda_lightning.data.images import ImageSet
from gda_lightning.report.lettering import distinct_names, fitted, font, save_picture

MAX_SHOWN = 18
MAX_COLUMNS = 6
MIN_COLUMNS = 3
RED = "#B84A00"
GREY = "#666666"
# These sizes are in pixels.
THUMBNAIL_HEIGHT = 128
MARGIN = 12
HEADER = 40
LINE_HEIGHT = 16
TEXT_SIZE = 12
PREFIX_WIDTH = 38
CELL_WIDTH = 176
CELL_HEIGHT = THUMBNAIL_HEIGHT + 3 * LINE_HEIGHT + 16
TEXT_WIDTH = CELL_WIDTH - 10


def most_confident_mistakes(
    images: ImageSet, probabilities: np.ndarray, predictions: np.ndarray
) -> np.ndarray:
    """Return the row of each group's most confident wrong prediction, the most confident first."""
    wrong = np.flatnonzero(predictions != images.labels)
    wrong = wrong[np.argsort(-probabilities[wrong, predictions[wrong]], kind="stable")]
    return wrong[np.sort(np.unique(group_numbers(images)[wrong], return_index=True)[1])]


def _thumbnail(pixels: np.ndarray) -> Image.Image:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    tiny = 2 * max(image.size) <= THUMBNAIL_HEIGHT
    scale = min((CELL_WIDTH - 12) / image.width, (THUMBNAIL_HEIGHT - 2) / image.height)
    width, height = (max(1, round(length * scale)) for length in image.size)
    method = Image.Resampling.NEAREST if tiny else Image.Resampling.BILINEAR
    # The frame shows where a white image ends.
    return ImageOps.expand(image.resize((width, height), method, reducing_gap=2), 1, "#CCCCCC")


def draw_mistakes(
    images: ImageSet,
    probabilities: np.ndarray,
    predictions: np.ndarray,
    classes: Sequence[str],
    path: Path,
    split: str,
) -> None:
    """Write a PNG. `probabilities` (N, classes) and `predictions` have a row for each image."""
    shown = most_confident_mistakes(images, probabilities, predictions)[:MAX_SHOWN]
    mistakes, files = np.flatnonzero(predictions != images.labels), images.names
    title = f"No mistakes on {len(images):,} {split} images"
    if len(shown):
        title = f"Most confident mistakes: {len(shown)} of {len(mistakes):,}"
        title += f", on {len(images):,} {split} images"
    columns = int(np.clip(len(shown), MIN_COLUMNS, MAX_COLUMNS))
    rows = math.ceil(len(shown) / MAX_COLUMNS)
    size = 2 * MARGIN + columns * CELL_WIDTH, HEADER + rows * CELL_HEIGHT
    page = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(page)
    pen.text((MARGIN, HEADER / 2), title, "black", font(15), "lm")

    def write(left: int, top: int, text: str, colour: str, width: int) -> None:
        text, its_font = fitted(text, TEXT_SIZE, width)
        pen.text((left, top), text, colour, its_font, "ls")

    name_width = TEXT_WIDTH - PREFIX_WIDTH
    labels = np.union1d(images.labels[shown], predictions[shown]).tolist()
    names = dict(zip(labels, distinct_names(classes, labels, TEXT_SIZE, name_width), strict=True))
    for position, (row, pixels) in enumerate(zip(shown, images.pixels(shown), strict=True)):
        left = MARGIN + position % MAX_COLUMNS * CELL_WIDTH
        top = HEADER + position // MAX_COLUMNS * CELL_HEIGHT
        thumbnail = _thumbnail(pixels)
        bottom = top + THUMBNAIL_HEIGHT
        page.paste(thumbnail, (left, bottom - thumbnail.height))
        true, predicted = names[images.labels[row]], names[predictions[row]]
        confidence = probabilities[row, predictions[row]]
        lines = ("true", true, "black"), (f"{confidence:.0%}", predicted, RED)
        for line, (prefix, name, colour) in enumerate(lines, 1):
            write(left, bottom + line * LINE_HEIGHT, prefix, colour, PREFIX_WIDTH)
            write(left + PREFIX_WIDTH, bottom + line * LINE_HEIGHT, name, colour, name_width)
        source = f"image {row}" if files is None else Path(files[row]).name
        write(left, bottom + 3 * LINE_HEIGHT, source, GREY, TEXT_WIDTH)
    save_picture(page, path)
