"""Sizes past which input is refused at once. All are far above real use."""

import os
import shutil
from pathlib import Path

from gda_lightning.errors import InputError

MOST_PIXELS_IN_A_FILE = 80_000_000
MAX_VALUES_IN_A_FILE = 4 * MOST_PIXELS_IN_A_FILE  # Pixels times bands.
LARGEST_SIDE = 512  # that is trained on
MOST_CLASSES = 10_000
MOST_EXPANSION, ALWAYS_UNPACKED = 200, 2**28  # times its packed size; bytes
LARGEST_MANIFEST = 2**28  # bytes
MOST_MEMBERS = 2_000_000  # of an archive


def most_unpacked(packed: int) -> int:
    return max(ALWAYS_UNPACKED, MOST_EXPANSION * packed)


def describe_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:.0f} bytes"


def check_memory(needed: int, what: str, advice: str) -> None:
    if not hasattr(os, "sysconf"):  # Windows
        return
    if needed > (total := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise InputError(
            f"{what} needs {describe_bytes(needed)} of memory, and this machine has "
            f"{describe_bytes(total)}. {advice}."
        )


def check_free_space(folder: Path, needed: int, what: str, advice: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{what} need {describe_bytes(needed)} in {folder}, which has {describe_bytes(free)} "
            f"free. {advice}, or set cache= to a larger disk."
        )
