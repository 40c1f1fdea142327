"""A picture of the mistakes that a classifier is surest of. Wrong labels tend to show up here."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from gda_lightning.data.images import ImageSet
from gda_lightning.report.lettering import distinct_names, fitted, font, save_picture

MOST_SHOWN, COLUMNS, FEWEST_COLUMNS = 18, 6, 3
SIDE, CELL_WIDTH, MARGIN, HEADER, LINE, TEXT_SIZE = 128, 176, 12, 40, 16, 12  # pixels
CELL_HEIGHT, TEXT_WIDTH, PREFIX_WIDTH = SIDE + 3 * LINE + 16, CELL_WIDTH - 10, 38
RED, GREY = "#B84A00", "#666666"


def most_confident_mistakes(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows of all wrong answers, the surest first."""
    wrong = np.flatnonzero(probabilities.argmax(1) != labels)
    return wrong[np.argsort(-probabilities.max(1)[wrong], kind="stable")]


def _thumbnail(pixels: np.ndarray) -> Image.Image:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    tiny = 2 * max(image.size) <= SIDE
    scale = min((CELL_WIDTH - 12) / image.width, (SIDE - 2) / image.height)
    width, height = (max(1, round(side * scale)) for side in image.size)
    method = Image.Resampling.NEAREST if tiny else Image.Resampling.BILINEAR
    # The frame shows where a white image ends.
    return ImageOps.expand(image.resize((width, height), method, reducing_gap=2), 1, "#CCCCCC")


def draw_mistakes(
    images: ImageSet,
    probabilities: np.ndarray,
    classes: Sequence[str],
    path: Path,
    files: Sequence[str] | None = None,
    split: str = "test",
) -> None:
    """Write a PNG. `probabilities` (N, classes) and `files` have a row for each of `images`."""
    mistakes = most_confident_mistakes(probabilities, images.labels)
    shown = mistakes[:MOST_SHOWN]
    title = f"No mistakes on {len(images):,} {split} images"
    if len(shown):
        title = f"Most confident mistakes: {len(shown)} of {len(mistakes):,}"
        title += f", on {len(images):,} {split} images"
    columns, rows = int(np.clip(len(shown), FEWEST_COLUMNS, COLUMNS)), -(-len(shown) // COLUMNS)
    size = 2 * MARGIN + columns * CELL_WIDTH, HEADER + rows * CELL_HEIGHT
    page = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(page)
    pen.text((MARGIN, HEADER / 2), title, "black", font(15), "lm")

    def write(left: int, top: int, text: str, colour: str, width: int) -> None:
        text, its_font = fitted(text, TEXT_SIZE, width)
        pen.text((left, top), text, colour, its_font, "ls")

    name_width, answers = TEXT_WIDTH - PREFIX_WIDTH, probabilities[shown].argmax(1)
    labels = np.union1d(images.labels[shown], answers).tolist()
    names = dict(zip(labels, distinct_names(classes, labels, TEXT_SIZE, name_width), strict=True))
    for place, (row, pixels) in enumerate(zip(shown, images.pixels(shown), strict=True)):
        left, top = MARGIN + place % COLUMNS * CELL_WIDTH, HEADER + place // COLUMNS * CELL_HEIGHT
        thumbnail = _thumbnail(pixels)
        page.paste(thumbnail, (left, top + SIDE - thumbnail.height))
        true, predicted = names[images.labels[row]], names[answers[place]]
        lines = ("true", true, "black"), (f"{probabilities[row].max():.0%}", predicted, RED)
        for line, (prefix, name, colour) in enumerate(lines, 1):
            write(left, top + SIDE + line * LINE, prefix, colour, PREFIX_WIDTH)
            write(left + PREFIX_WIDTH, top + SIDE + line * LINE, name, colour, name_width)
        source = f"image {row}" if files is None else Path(files[row]).name
        write(left, top + SIDE + 3 * LINE, source, GREY, TEXT_WIDTH)
    save_picture(page, path)
