"""Fits class and file names, in any script, into the pictures that Pillow draws."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib.font_manager import findSystemFonts
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageFont

from gda_lightning.store.files import atomic

DEFAULT_FONT = str(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf")
MAX_CHARACTERS = 120


@cache
def _code_points(file: str) -> frozenset[int]:
    """Return the characters that a font file can draw."""
    try:
        face = FT2Font(file)
    except (OSError, RuntimeError):  # A font that FreeType cannot open is of no use here.
        return frozenset()
    only_boxes = face.family_name.replace(" ", "").lstrip(".").startswith("LastResort")
    return frozenset(face.get_charmap() if face.scalable and not only_boxes else ())


@cache
def _installed_fonts() -> list[str]:
    return sorted(findSystemFonts(), key=lambda file: (len(Path(file).name), file))


@cache
def font(size: int, file: str = DEFAULT_FONT) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def fitted(text: str, size: int, width: float) -> tuple[str, ImageFont.FreeTypeFont]:
    """Return `text`, shortened in the middle to `width` pixels, and a font that can draw it.

    Characters that no installed font has become escapes, which unlike empty boxes can be told
    apart.
    """
    text = " ".join(unicodedata.normalize("NFC", text).split())
    needed, file = set(map(ord, text)), DEFAULT_FONT
    if not needed <= _code_points(file):
        file = next((x for x in _installed_fonts() if needed <= _code_points(x)), file)
        text = "".join(x if ord(x) in _code_points(file) else ascii(x)[1:-1] for x in text)
    chosen, shown, kept = font(size, file), text, min(len(text), MAX_CHARACTERS)
    while kept and chosen.getlength(shown) > width:
        kept = min(kept - 1, int(kept * width / chosen.getlength(shown)))
        shown = f"{text[: (kept + 1) // 2]}…{text[len(text) - kept // 2 :]}"
    return shown, chosen


def distinct_names(
    classes: Sequence[str], labels: Sequence[int], size: int, width: float
) -> list[str]:
    """Return the names of `labels`, numbered if shortening would make two of them the same."""
    names = [classes[label] for label in labels]
    if len({fitted(name, size, width)[0] for name in names}) == len(names):
        return names
    return [f"{label}: {name}" for label, name in zip(labels, names, strict=True)]


def save_picture(picture: Image.Image, path: Path) -> None:
    with atomic(path) as temporary:
        picture.save(temporary, "PNG", compress_level=1)
