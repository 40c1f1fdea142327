"""Users' names as one line of legible text in a Pillow picture, in any script."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib.font_manager import findSystemFonts
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageFont

from gda_lightning.store.files import atomic

USUAL_FONT = str(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf")
MOST_LETTERS = 120


@cache
def _letters_in(file: str) -> frozenset[int]:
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
def font(size: int, file: str = USUAL_FONT) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def fitted(text: str, size: int, width: float) -> tuple[str, ImageFont.FreeTypeFont]:
    """`text`, shortened in the middle to `width` pixels, and a font that has its letters.

    Letters that no installed font has become escapes, which unlike empty boxes can be told apart.
    """
    text = " ".join(unicodedata.normalize("NFC", text).split())
    needed, file = set(map(ord, text)), USUAL_FONT
    if not needed <= _letters_in(file):
        file = next((x for x in _installed_fonts() if needed <= _letters_in(x)), file)
        text = "".join(x if ord(x) in _letters_in(file) else ascii(x)[1:-1] for x in text)
    chosen, shown, kept = font(size, file), text, min(len(text), MOST_LETTERS)
    while kept and (length := chosen.getlength(shown)) > width:
        kept = min(kept - 1, int(kept * width / length))
        shown = f"{text[: (kept + 1) // 2]}…{text[len(text) - kept // 2 :]}"
    return shown, chosen


def distinct_names(
    classes: Sequence[str], labels: Sequence[int], size: int, width: float
) -> list[str]:
    """Those classes' names, with their labels in front if shortening would make two the same."""
    names = [classes[label] for label in labels]
    if len({fitted(name, size, width)[0] for name in names}) == len(names):
        return names
    return [f"{label}: {name}" for label, name in zip(labels, names, strict=True)]


def save_picture(picture: Image.Image, path: Path) -> None:
    with atomic(path) as temporary:
        picture.save(temporary, "PNG", compress_level=1)
