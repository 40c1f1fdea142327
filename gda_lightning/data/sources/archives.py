"""Unpacks a zip or tar archive into the cache, once. Only regular files are ever written."""

import json
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from gda_lightning.data.notes import LeftOut
from gda_lightning.data.sources.walking import identity, is_visible
from gda_lightning.errors import InputError
from gda_lightning.store import limits
from gda_lightning.store.files import atomic, digest, locked

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
ZIP_UTF8_FLAG = 0x800
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,  # zipfile raises it for a member that needs a password.
    ValueError,  # A null byte in a name raises it.
)


def is_archive(name: str | Path) -> bool:
    return str(name).lower().endswith(SUFFIXES)


def written_once(folder: Path, write: Callable[[Path], Any]) -> Any:
    """Fill a folder of the cache with `write`, unless that has been done before.

    Returns:
        The JSON value that `write` returned, now or then.
    """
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


class _MemberFilter:
    """Chooses the members to extract, and stops at an archive that is too large or unsafe."""

    def __init__(self, archive: Path, target: Path) -> None:
        self.archive = archive
        self.target = target
        self.members_left = limits.MAX_ARCHIVE_MEMBERS
        self.bytes_left = limits.max_unpacked_bytes(archive.stat().st_size)
        self.left_out: list[LeftOut] = []

    def _count(self, size: int) -> None:
        self.members_left -= 1
        self.bytes_left -= size
        if self.members_left < 0:
            raise InputError(
                f"{self.archive} holds more than the limit of {limits.MAX_ARCHIVE_MEMBERS:,} files."
            )
        if self.bytes_left < 0:
            raise InputError(
                f"{self.archive} expands more than the limit of {limits.MAX_COMPRESSION_RATIO} "
                "times. If you trust it, unpack it yourself."
            )

    def destination(self, name: str, size: int, is_regular: bool) -> str | None:
        """Return a member's path below the target folder, or None if it is to be skipped."""
        self._count(size)
        # Some Windows programs write backslashes, and zipfile would drop ".." in silence.
        path = PureWindowsPath(name)
        if path.anchor or ".." in path.parts:
            raise InputError(f"{self.archive} holds '{name}', which points outside the archive.")
        if not all(map(is_visible, path.parts)):
            return None
        if not is_regular or (self.target / path.as_posix()).exists():
            reason = (
                "a second file of that name" if is_regular else "a link or device in an archive"
            )
            self.left_out.append(LeftOut(f"{self.archive}/{name}", reason))
            return None
        limits.check_free_space(
            self.target, size, f"the files of {self.archive}", "Free some space"
        )
        return path.as_posix()


def _zip_name(member: zipfile.ZipInfo) -> str:
    """Return a member's name. macOS writes UTF-8 without setting the flag that says so."""
    if not member.flag_bits & ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _extract_zip(path: Path, members: _MemberFilter) -> None:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(("/", "\\")):
                continue
            is_link = stat.S_ISLNK(member.external_attr >> 16)
            destination = members.destination(_zip_name(member), member.file_size, not is_link)
            if destination:
                member.filename = destination
                archive.extract(member, members.target)


def _extract_tar(path: Path, members: _MemberFilter) -> None:
    with tarfile.open(path) as archive:
        # This is filter="data". Python has it only from 3.11.4, and Debian 12 ships 3.11.2.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        for member in archive:
            if member.isdir():
                continue
            destination = members.destination(member.name, member.size, member.isreg())
            if destination:
                member.name = destination
                archive.extract(member, members.target, set_attrs=False)


def unpack(path: Path, cache: Path) -> tuple[Path, list[LeftOut]]:
    """Return the folder that holds an archive's files, and the members that were left out."""

    def write(target: Path) -> list[LeftOut]:
        members = _MemberFilter(path, target)
        extract = _extract_zip if path.suffix.lower() == ".zip" else _extract_tar
        try:
            extract(path, members)
        except InputError:
            raise
        except _ARCHIVE_ERRORS as error:
            raise InputError(f"{path} cannot be unpacked: {error}.") from error
        return members.left_out

    folder = cache / "unpacked" / digest(identity(path), str(path))
    return folder, [LeftOut(*pair) for pair in written_once(folder, write)]
