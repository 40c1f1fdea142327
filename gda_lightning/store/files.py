"""Atomic writes, locks, digests and checksums, so that a stored file is either whole or absent."""

import csv
import errno
import glob
import hashlib
import json
import logging
import os
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from gda_lightning.errors import InputError, RunError

log = logging.getLogger(__name__)

FORMAT = 1  # This version number is written into every stored file.
MAX_NPZ_BYTES_HASHED = 2**26
SPREADSHEET_FORMULA = re.compile(r"(?![+-]\d+\Z)(\s*[=+@-]|[\t\r])")
ZIP_SUFFIXES = (".npz", ".ckpt")  # Zip files carry their own checksums.


def default_cache() -> Path:
    return user_cache_path("gda_lightning")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            # Without this, a power cut could leave the final name on an empty file.
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except Exception as error:
        # Some libraries wrap the system's error in one of their own.
        if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            raise RunError(
                f"the disk is full, so {path} was not written. Free some space, and the same "
                "command continues."
            ) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Delete the temporary files of `path` that killed processes left behind.

    The caller must be the only process that can be writing `path`.
    """
    for draft in path.parent.glob(f".{'[0-9a-f]' * 8}-{glob.escape(path.name)}"):
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes away from the cache entry at `path`."""
    # filelock is slow to import, and checking the settings does not need it.
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(path.name + ".lock"))
    try:
        lock.acquire(timeout=2)
    except Timeout:
        log.info("Waiting for another process that is writing %s", path)
        lock.acquire()
    try:
        remove_drafts(path)
        yield
    finally:
        lock.release()


def write_csv(path: Path, rows: Sequence[dict[str, Any]], lowercase_switches: bool = True) -> None:
    """Write rows atomically. Text that a spreadsheet would run gets a leading apostrophe."""

    def escaped(value: Any) -> Any:
        if isinstance(value, bool):
            return str(value).lower() if lowercase_switches else value
        is_formula = isinstance(value, str) and SPREADSHEET_FORMULA.match(value)
        return f"'{value}" if is_formula else value

    columns = dict.fromkeys(name for row in rows for name in row)
    with (
        atomic(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows((escaped(row.get(name)) for name in columns) for row in rows)


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON file that gda_lightning stored, and check its format version."""
    content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    check_format(content.get("format"), path)
    return content


def check_format(version: object, path: Path) -> None:
    if version != FORMAT:
        raise InputError(
            f"{path} has format version {version}, and this release reads version {FORMAT}. "
            "If a later release wrote it, upgrade gda_lightning."
        )


def digest(*parts: Any) -> str:
    """Return a short, stable hash of JSON-like values, such as the name of a cache entry."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_stamp(path: Path) -> tuple[str, int, int]:
    """Return a file's path, size and modification time, which reveal a change without a read."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def content_digest(path: Path) -> str:
    """Hash a file's content.

    Only the two ends of a large npz file are read, since its end holds every member's CRC.
    """
    size = path.stat().st_size
    content = hashlib.sha256()
    with path.open("rb") as file:
        if size > MAX_NPZ_BYTES_HASHED and path.suffix == ".npz":
            content.update(file.read(2**20))
            file.seek(-(2**20), os.SEEK_END)
        while piece := file.read(2**20):
            content.update(piece)
    return digest(size, content.hexdigest())


def checksum(path: Path) -> int:
    """Return the CRC-32 of a file."""
    value = 0
    with path.open("rb") as file:
        while piece := file.read(2**22):
            value = zlib.crc32(piece, value)
    return value


def _checksum_file(path: Path) -> Path:
    return path.with_name(path.name + ".crc")


def store_checksum(path: Path) -> None:
    """Store a checksum beside a file. Without one, `intact` accepts only zip files."""
    with atomic(_checksum_file(path)) as temporary:
        temporary.write_text(str(checksum(path)))


def intact(path: Path) -> bool:
    """Tell whether a file exists and is undamaged. A damaged one is renamed, to be made again."""
    zipped = path.suffix in ZIP_SUFFIXES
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
