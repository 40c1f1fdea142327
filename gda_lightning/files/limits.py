"""Sizes past which input is refused at once. All are far above real use."""

import shutil
from pathlib import Path

from gda_lightning.errors import InputError

MOST_PIXELS_IN_A_FILE = 80_000_000
LARGEST_SIDE = 512  # that is trained on
MOST_CLASSES = 10_000
MOST_EXPANSION, ALWAYS_UNPACKED = 200, 2**28  # times its packed size; bytes
LARGEST_MANIFEST = 2**28  # bytes


def most_unpacked(packed: int) -> int:
    return max(ALWAYS_UNPACKED, MOST_EXPANSION * packed)


def check_free_space(folder: Path, needed: int, what: str, advice: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{what} need {needed / 1e9:,.1f} GB in {folder}, which has {free / 1e9:,.1f} GB "
            f"free. {advice}, or set cache= to a larger disk."
        )
