"""Draws grids of images with a caption on each row."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from gda_lightning.data.images import ImageSet
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.report.lettering import distinct_names, fitted, font

MAX_ROWS = 20
DEFAULT_COLUMNS = 8
# These sizes are in pixels.
CELL = 56
SPACE = 2
GROUP_SPACE = 14
HEADER = 24
FONT_SIZE = 14
CAPTION_WIDTH = 190
SET_WIDTH = 900  # Large images get fewer columns, to stay within it.
# A row is a caption, and groups of (n, H, W, C) images.
Row = tuple[str, Sequence[np.ndarray]]


def _draw(
    rows: Sequence[Row], headings: Sequence[str], per_group: int, shape: tuple[int, ...]
) -> Image.Image:
    zoom = max(1, round(CELL / max(shape[:2])))
    height, width = shape[0] * zoom, shape[1] * zoom
    # A page shrinks a grid of large images to fit, so their text grows with them.
    scale = max(1, round(height / (2 * CELL)))
    font_size, caption_width, header = scale * FONT_SIZE, scale * CAPTION_WIDTH, scale * HEADER
    names = distinct_names([name for name, _ in rows], range(len(rows)), font_size, caption_width)
    captions = [fitted(name, font_size, caption_width) for name in names]
    margin = int(max((its_font.getlength(text) for text, its_font in captions), default=0)) + 16
    stride = per_group * (width + SPACE) + GROUP_SPACE
    size = (margin + len(headings) * stride, header + len(rows) * (height + SPACE) + SPACE)
    page = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(page)
    for column, heading in enumerate(headings):
        pen.text((margin + column * stride, header / 2), heading, "black", font(font_size), "lm")
    for index, ((caption, its_font), (_, groups)) in enumerate(zip(captions, rows, strict=True)):
        top = header + index * (height + SPACE)
        pen.text((margin - 8, top + height / 2), caption, "black", its_font, "rm")
        for column, group in enumerate(groups):
            for place, image in enumerate(group):
                pixels = np.broadcast_to(image, (*shape[:2], 3)).repeat(zoom, 0).repeat(zoom, 1)
                left = margin + column * stride + place * (width + SPACE)
                page.paste(Image.fromarray(pixels), (left, top))
    return page


def pictured_rows(labels: np.ndarray, classes: int, count: int) -> list[np.ndarray]:
    """Choose up to `count` rows of each class at random, since neighbouring files are alike."""
    shuffled = lasting_permutation(len(labels), 0, "pictures")
    return [shuffled[labels[shuffled] == label][:count] for label in range(classes)]


def class_grid(
    sets: dict[str, ImageSet],
    classes: Sequence[str],
    columns: int | None = None,
    most_rows: int = MAX_ROWS,
) -> Image.Image:
    """Draw a row for each class, with random images of each named set side by side."""
    shape = next(iter(sets.values())).shape
    columns = columns or max(2, min(DEFAULT_COLUMNS, SET_WIDTH // shape[1]))
    shown = classes[:most_rows]
    groups = [map(x.pixels, pictured_rows(x.labels, len(shown), columns)) for x in sets.values()]
    rows = [(name, pixels) for name, *pixels in zip(shown, *groups, strict=True)]
    return _draw(rows, list(sets), columns, shape)


def neighbour_grid(
    samples: ImageSet, train: ImageSet, classes: Sequence[str], pairs: int = 6
) -> Image.Image:
    """Draw random samples of each class beside their nearest training images.

    A training image is shown mirrored if that is how it matches.
    """
    import torch  # `gda inspect` draws the other grid without it.

    from gda_lightning.pools.copies import find_neighbours

    shown = pictured_rows(samples.labels, min(len(classes), MAX_ROWS), pairs)
    chosen = samples.subset(np.concatenate(shown))
    found = find_neighbours(chosen, train, torch.device("cpu"))
    nearest = train.gather(found.rows).numpy()
    nearest = np.where(found.mirrored[:, None, None, None], nearest[:, :, ::-1], nearest)
    side_by_side = np.stack([chosen.images, nearest], 1)
    rows = [
        (name, list(side_by_side[chosen.labels == label]))
        for label, name in enumerate(classes[:MAX_ROWS])
    ]
    return _draw(rows, ["sample  |  real"] * max(map(len, shown)), 2, train.shape)
