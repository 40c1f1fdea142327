"""The image files below a folder."""

from pathlib import Path

from gda_lightning.datamodules.reading.options import ReadOptions
from gda_lightning.datamodules.reading.walking import walk


def image_files(folder: Path) -> list[Path]:
    return [folder / place for place in walk(folder, folder, ReadOptions()).images]
