"""Size limits past which input is refused at once, and checks of free memory and disk space."""

import os
import shutil
from pathlib import Path

from gda_lightning.errors import InputError

MAX_PIXELS_IN_A_FILE = 80_000_000
MAX_VALUES_IN_A_FILE = 4 * MAX_PIXELS_IN_A_FILE  # A pixel has one value for each band.
MAX_RESOLUTION = 512
MAX_CLASSES = 10_000
MAX_MANIFEST_BYTES = 2**28
MAX_ARCHIVE_MEMBERS = 2_000_000
MAX_COMPRESSION_RATIO = 200
ALWAYS_UNPACKED_BYTES = 2**28  # Up to this size, any compression ratio is accepted.


def max_unpacked_bytes(packed_bytes: int) -> int:
    """Return the size to which a compressed file may expand."""
    return max(ALWAYS_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * packed_bytes)


def describe_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:.0f} bytes"


def check_memory(needed: int, what: str, advice: str) -> None:
    """Raise an InputError if `what` needs more bytes of memory than the machine has."""
    if not hasattr(os, "sysconf"):  # Windows does not offer it.
        return
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > total:
        raise InputError(
            f"{what} needs {describe_bytes(needed)} of memory, and this machine has "
            f"{describe_bytes(total)}. {advice}."
        )


def check_free_space(folder: Path, needed: int, what: str, advice: str) -> None:
    """Create a folder of the cache, and raise an InputError if its disk lacks `needed` bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{what} need {describe_bytes(needed)} in {folder}, which has {describe_bytes(free)} "
            f"free. {advice}, or set cache= to a larger disk."
        )
