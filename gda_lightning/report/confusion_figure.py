"""Draws the confusion matrix with Pillow, since matplotlib is slow with hundreds of labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from gda_lightning.metrics.scores import Scores
from gda_lightning.report.lettering import distinct_names, fitted, font, save_picture
from gda_lightning.report.style import BLUE, GREY, RED

MAX_CLASSES = 100
SHADES = 64
MIN_SHADE = 0.15  # One image of a large class must still show.
# These sizes are in pixels.
GRID_SIZE = 560
MIN_CELL = 11
MAX_CELL = 72
MIN_CELL_WITH_COUNT = 20
NAME_WIDTH = 170
RECALL_WIDTH = 48
MARGIN = 12
HEADER = 56
MIN_PAGE_WIDTH = 520


def shown_counts(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels to draw and their matrix. Of too many, the most confused are kept."""
    true, predicted, counts = np.array(scores.confusion).T
    wrong, classes = counts * (true != predicted), len(scores.recall)
    mistakes = np.bincount(true, wrong, classes) + np.bincount(predicted, wrong, classes)
    labels = np.sort(np.argsort(-mistakes, kind="stable")[:MAX_CLASSES])
    kept = np.isin(true, labels) & np.isin(predicted, labels)
    matrix = np.zeros((len(labels), len(labels)), np.int64)
    matrix[labels.searchsorted(true[kept]), labels.searchsorted(predicted[kept])] = counts[kept]
    return labels, matrix


def _palette() -> bytes:
    """Return shades from white to blue, from white to red and from white to black."""
    ends = np.array([ImageColor.getrgb(x) for x in (BLUE, RED, "black")])[:, None]
    return (255 + np.linspace(0, 1, SHADES)[:, None] * (ends - 255)).astype(np.uint8).tobytes()


def _cells(intensities: np.ndarray, cell: int) -> Image.Image:
    """Draw the grid, blue on the diagonal and red elsewhere."""
    shades = (intensities * (SHADES - 1)).round() + SHADES * (1 - np.eye(len(intensities)))
    pixels = np.pad(shades.astype(np.uint8).repeat(cell, 0).repeat(cell, 1), (0, 1))
    pixels[::cell] = pixels[:, ::cell] = 2 * SHADES + 5
    cells = Image.fromarray(pixels)
    cells.putpalette(_palette())
    return cells


def _name_strip(names: Sequence[str], cell: int, size: int) -> Image.Image:
    """Draw the names one below the other, aligned right."""
    lines = [fitted(name, size, NAME_WIDTH) for name in names]
    width = int(max(its_font.getlength(text) for text, its_font in lines)) + 8
    strip = Image.new("L", (width, cell * len(names)), "white")
    pen = ImageDraw.Draw(strip)
    for row, (text, its_font) in enumerate(lines):
        pen.text((width - 6, (row + 0.5) * cell), text, "black", its_font, "rm")
    return strip


def draw_confusion(scores: Scores, classes: Sequence[str], path: Path, split: str = "test") -> None:
    """Write a PNG with a row for each true class, shaded by the fraction of its images."""
    labels, matrix = shown_counts(scores)
    true, _, counts = np.array(scores.confusion).T
    fractions = matrix / np.bincount(true, counts, len(classes))[labels, None].clip(1)
    intensities = np.where(matrix, MIN_SHADE + (1 - MIN_SHADE) * fractions, 0)
    cell = int(np.clip(GRID_SIZE // len(labels), MIN_CELL, MAX_CELL))
    size, extent = min(13, cell - 1), cell * len(labels)
    strip = _name_strip(distinct_names(classes, labels.tolist(), size, NAME_WIDTH), cell, size)
    left, top = MARGIN + strip.width, HEADER + size
    width = max(MIN_PAGE_WIDTH, left + extent + RECALL_WIDTH + MARGIN)
    page = Image.new("RGB", (width, top + extent + strip.width + MARGIN), "white")
    page.paste(strip, (MARGIN, top))
    page.paste(strip.transpose(Image.Transpose.ROTATE_90), (left, top + extent))
    page.paste(_cells(intensities, cell), (left, top))
    pen = ImageDraw.Draw(page)
    title = f"Confusion matrix of {scores.n:,} {split} images"
    if len(labels) < len(classes):
        title += f": the {len(labels)} most confused of {len(classes):,} classes"
    pen.text((MARGIN, 10), title, "black", font(15))
    legend = "Rows: true class. Columns: predicted class. Shade: fraction of the row."
    pen.text((MARGIN, 31), legend, GREY, font(12))
    right = left + extent + RECALL_WIDTH
    pen.text((right, top - 3), "recall", GREY, font(size), "rs")
    for row, label in enumerate(labels):
        recall = "none" if scores.recall[label] is None else f"{scores.recall[label]:.0%}"
        pen.text((right, top + (row + 0.5) * cell), recall, "black", font(size), "rm")
    count_size = min(size, int(1.45 * (cell - 2) / len(str(matrix.max()))))
    if cell >= MIN_CELL_WITH_COUNT and count_size >= 8:
        for row, column in np.argwhere(matrix):
            centre = left + (column + 0.5) * cell, top + (row + 0.5) * cell
            colour = "white" if intensities[row, column] > 0.65 else "black"
            pen.text(centre, str(matrix[row, column]), colour, font(count_size), "mm")
    save_picture(page, path)
