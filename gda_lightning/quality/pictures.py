"""Grids of images with a caption on each row."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gda_lightning.datamodules.images import ImageSet

CELL, SPACE, GROUP_SPACE, HEADER = 56, 2, 14, 24  # pixels
MOST_ROWS, LONGEST_CAPTION, FONT_SIZE = 20, 24, 14
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
Row = tuple[str, Sequence[np.ndarray]]  # A caption, and groups of (n, H, W, C) images.


@cache
def _font_with(characters: frozenset[str]) -> Font | None:
    """Matplotlib's own font or else an installed one, if any has all these characters."""
    from matplotlib import font_manager, ft2font

    installed = sorted(font_manager.findSystemFonts(), key=lambda file: (len(file), file))
    for file in [str(font_manager.findfont("DejaVu Sans")), *installed]:
        with suppress(OSError, RuntimeError):  # a damaged font, or one of fixed sizes
            face = ft2font.FT2Font(file)
            if "LastResort" not in file and all(face.get_char_index(ord(x)) for x in characters):
                return ImageFont.truetype(file, FONT_SIZE)
    return None


def _legible(name: str, number: int) -> tuple[str, Font]:
    """One line, whatever a class is called. Without its glyphs, the class's number."""
    caption = " ".join(name.split())[:LONGEST_CAPTION]
    if not caption.isascii():
        if font := _font_with(frozenset(caption)):
            return caption, font
        latin = "".join(filter(str.isascii, caption)).strip()
        caption = f"class {number} ({latin})" if latin else f"class {number}"
    return caption, ImageFont.load_default(FONT_SIZE)


def _draw(
    rows: Sequence[Row], headings: Sequence[str], per_group: int, shape: tuple[int, ...]
) -> Image.Image:
    font = ImageFont.load_default(FONT_SIZE)
    zoom = max(1, round(CELL / max(shape[:2])))
    height, width = shape[0] * zoom, shape[1] * zoom
    captions = [_legible(name, number) for number, (name, _) in enumerate(rows)]
    margin = int(max((its_font.getlength(text) for text, its_font in captions), default=0)) + 16
    stride = per_group * (width + SPACE) + GROUP_SPACE
    size = (margin + len(headings) * stride, HEADER + len(rows) * (height + SPACE) + SPACE)
    page = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(page)
    for column, heading in enumerate(headings):
        pen.text((margin + column * stride, HEADER / 2), heading, "black", font, "lm")
    for index, ((caption, its_font), (_, groups)) in enumerate(zip(captions, rows, strict=True)):
        top = HEADER + index * (height + SPACE)
        pen.text((margin - 8, top + height / 2), caption, "black", its_font, "rm")
        for column, group in enumerate(groups):
            for place, image in enumerate(group):
                pixels = np.broadcast_to(image, (*shape[:2], 3)).repeat(zoom, 0).repeat(zoom, 1)
                left = margin + column * stride + place * (width + SPACE)
                page.paste(Image.fromarray(pixels), (left, top))
    return page


def _first_of_class(images: ImageSet, label: int, count: int) -> ImageSet:
    return images.subset(np.flatnonzero(images.labels == label)[:count])


def class_grid(
    sets: dict[str, ImageSet], classes: Sequence[str], columns: int = 8, most_rows: int = MOST_ROWS
) -> Image.Image:
    """A row for each of the first classes, with each named set's first images side by side."""
    rows = [
        (name, [_first_of_class(images, label, columns).images for images in sets.values()])
        for label, name in enumerate(classes[:most_rows])
    ]
    return _draw(rows, list(sets), columns, next(iter(sets.values())).shape)


def neighbour_grid(
    samples: ImageSet, train: ImageSet, classes: Sequence[str], pairs: int = 6
) -> Image.Image:
    """Each class's first samples, each beside its nearest training image as it matches."""
    import torch  # `gda inspect` draws the other grid without it.

    from gda_lightning.quality.copies import find_neighbours

    shown = [np.flatnonzero(samples.labels == label)[:pairs] for label in range(len(classes))]
    chosen = samples.subset(np.concatenate(shown[:MOST_ROWS]))
    found = find_neighbours(chosen, train, torch.device("cpu"))
    nearest = train.gather(found.rows).numpy()
    nearest = np.where(found.mirrored[:, None, None, None], nearest[:, :, ::-1], nearest)
    side_by_side = np.stack([chosen.images, nearest], 1)
    rows = [
        (name, list(side_by_side[chosen.labels == label]))
        for label, name in enumerate(classes[:MOST_ROWS])
    ]
    return _draw(rows, ["sample  |  real"] * max(map(len, shown)), 2, train.shape)
