"""Unpacks a zip or tar archive into the cache, once. Only regular files are ever written."""

import json
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from gda_lightning.data.notes import LeftOut
from gda_lightning.data.sources.walking import identity, is_visible
from gda_lightning.errors import InputError
from gda_lightning.store import limits
from gda_lightning.store.files import atomic, digest, locked

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
UTF8_NAMES = 0x800  # a zip member's flag
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError)
Member = tuple[str, int, Callable[[], IO[bytes] | None] | None]  # name, size, opener if regular


def is_archive(name: str | Path) -> bool:
    return str(name).lower().endswith(SUFFIXES)


def written_once(folder: Path, write: Callable[[Path], Any]) -> Any:
    """Have `write` fill a folder of the cache, and keep the JSON value that it returns."""
    record = folder.with_suffix(".json")
    with locked(record):
        if not (record.exists() and folder.exists()):
            record.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                content = json.dumps(write(folder))
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            with atomic(record) as temporary:
                temporary.write_text(content)
    return json.loads(record.read_text())


def _members(path: Path) -> Iterator[Member]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for info in zipped.infolist():
                name = info.filename
                if not info.flag_bits & UTF8_NAMES:  # macOS writes UTF-8 without saying so.
                    unflagged = name.encode("cp437", "replace").decode(errors="replace")
                    name = name if {"\ufffd", "?"} & set(unflagged) else unflagged
                if not name.endswith(("/", "\\")):
                    link = stat.S_ISLNK(info.external_attr >> 16)
                    yield name, info.file_size, None if link else partial(zipped.open, info)
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if not member.isdir():
                    opener = partial(tar.extractfile, member) if member.isreg() else None
                    yield member.name, member.size, opener


def _unpack(path: Path, target: Path) -> list[LeftOut]:
    left_out, total, most = [], 0, limits.max_unpacked_bytes(path.stat().st_size)
    for count, (name, size, opener) in enumerate(_members(path), 1):
        if count > limits.MAX_ARCHIVE_MEMBERS:
            raise InputError(
                f"{path} holds more than the limit of {limits.MAX_ARCHIVE_MEMBERS:,} files."
            )
        if (total := total + size) > most:
            raise InputError(
                f"{path} expands more than the limit of {limits.MAX_COMPRESSION_RATIO} times. "
                "If you trust it, unpack it yourself."
            )
        parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
        file = target.joinpath(*parts)
        if ".." in parts or name.startswith(("/", "\\")) or re.match(r"\w:", name):
            raise InputError(f"{path} holds '{name}', which points outside the archive.")
        if not all(map(is_visible, parts)):
            continue
        if opener is None or file.exists():
            reason = "a second file of that name" if opener else "a link or device in an archive"
            left_out.append(LeftOut(f"{path}/{name}", reason))
            continue
        limits.check_free_space(file.parent, size, f"the files of {path}", "Free some space")
        source = opener()
        assert source is not None
        with source, file.open("xb") as copy:
            shutil.copyfileobj(source, copy)
    return left_out


def unpack(path: Path, cache: Path) -> tuple[Path, list[LeftOut]]:
    """The folder that now holds the archive's files, and the members that were not written."""

    def write(target: Path) -> list[LeftOut]:
        try:
            return _unpack(path, target)
        except InputError:
            raise
        except (*_DAMAGE, RuntimeError, ValueError) as error:  # also a password, or a null byte
            raise InputError(f"{path} cannot be unpacked: {error}.") from error

    folder = cache / "unpacked" / digest(identity(path), str(path))
    return folder, [LeftOut(*pair) for pair in written_once(folder, write)]
