"""Tells a whole cache entry or checkpoint from a damaged one."""

import logging
import zipfile
import zlib
from pathlib import Path

from gda_lightning.store.files import atomic

log = logging.getLogger(__name__)
WITH_OWN_CHECKSUMS = (".npz", ".ckpt")  # Both are zip files.


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while piece := file.read(2**22):
            value = zlib.crc32(piece, value)
    return value


def _checksum_file(path: Path) -> Path:
    return path.with_name(path.name + ".crc")


def store_checksum(path: Path) -> None:
    """Note the checksum of a file that has none inside. Until then it counts as absent."""
    with atomic(_checksum_file(path)) as temporary:
        temporary.write_text(str(checksum(path)))


def intact(path: Path) -> bool:
    """Whether the file is there and whole. A damaged one is renamed, so that it is made again."""
    zipped = path.suffix in WITH_OWN_CHECKSUMS
    if not path.exists() or not (zipped or _checksum_file(path).exists()):
        return False
    try:
        if zipped:
            with zipfile.ZipFile(path) as archive:
                whole = archive.testzip() is None
        else:
            whole = _checksum_file(path).read_bytes() == str(checksum(path)).encode()
    except (PermissionError, MemoryError):
        raise
    except Exception:  # A damaged zip file can raise nearly anything.
        whole = False
    if not whole:
        log.warning("%s is damaged, so it is set aside and its work is done again.", path)
        _checksum_file(path).unlink(missing_ok=True)
        path.replace(path.with_name(path.name + ".damaged"))
    return whole
