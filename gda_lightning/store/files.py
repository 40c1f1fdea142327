"""Files that are either whole or absent, and the names that the cache gives them."""

import csv
import errno
import glob
import hashlib
import json
import logging
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from gda_lightning.errors import InputError, RunError

FORMAT = 1
READ_WHOLE_BELOW = 2**26  # bytes
FORMULA = re.compile(r"(?![+-]\d+\Z)(\s*[=+@-]|[\t\r])")
log = logging.getLogger(__name__)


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
            os.fsync(file.fileno())  # Or a power cut could leave the name without the content.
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
    """Remove what killed processes left of `path`. Only for whoever alone may write it."""
    for draft in path.parent.glob(f".{'[0-9a-f]' * 8}-{glob.escape(path.name)}"):
        draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes away from the cache entry at `path`."""
    from filelock import FileLock, Timeout  # Slow to import, and settings do without.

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


def write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value

    with (
        atomic(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns := dict.fromkeys(name for row in rows for name in row))
        writer.writerows((inert(row.get(name)) for name in columns) for row in rows)


def read_json(path: Path) -> dict[str, Any]:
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
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_stamp(path: Path) -> tuple[str, int, int]:
    """What changes when a file does, without reading it."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def content_digest(path: Path) -> str:
    """A name for a file's content. Of a huge npz only the ends are read: they hold its CRCs."""
    size, content = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        if size > READ_WHOLE_BELOW and path.suffix == ".npz":
            content.update(file.read(2**20))
            file.seek(-(2**20), os.SEEK_END)
        while piece := file.read(2**20):
            content.update(piece)
    return digest(size, content.hexdigest())
