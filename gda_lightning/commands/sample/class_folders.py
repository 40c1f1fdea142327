"""Writes samples as image files, in a folder for each class."""

import re
import shutil
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from PIL import Image

from gda_lightning.data.images import ImageSet

JPEG_QUALITY = 95


def _folder_names(classes: Sequence[str]) -> list[str]:
    """Replace what would hide a folder or lead out of it, and number names that then agree."""
    names = [re.sub(r"[/\\\x00]|^\.", "_", name) for name in classes]
    return [f"{x}_{label}" if names.count(x) > 1 else x for label, x in enumerate(names)]


def write_class_folders(
    images: ImageSet, classes: Sequence[str], folder: Path, suffix: str
) -> None:
    """Make `folder` appear whole. Each file's number is its row in samples.npz."""
    if folder.exists():  # The run was stopped just after this step.
        return
    draft, names = folder.with_name(f".{folder.name}"), _folder_names(classes)
    shutil.rmtree(draft, ignore_errors=True)
    digits = len(str(len(images)))
    for row, pixels in enumerate(chain.from_iterable(images.blocks())):
        file = draft / names[images.labels[row]] / f"{row:0{digits}}.{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.save(file, quality=JPEG_QUALITY)
    draft.rename(folder)
