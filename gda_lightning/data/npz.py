"""Reads and writes npz files that may not fit in memory. NumPy ignores `mmap_mode` for them."""

import io
import math
import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from gda_lightning.errors import InputError, RunError
from gda_lightning.store.files import atomic, checksum, digest, file_stamp, locked
from gda_lightning.store.limits import MAX_COMPRESSION_RATIO, check_free_space, max_unpacked_bytes

# A zip member's header starts with a signature, and ends with the lengths of two further fields.
LOCAL_HEADER = struct.Struct("<4s22xHH")
UNPACK_IN_MEMORY_BELOW = 64 * 2**20
_READ_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    TokenError,
    EOFError,
    ValueError,
    SyntaxError,
    SystemError,  # Python 3.12's tokenizer raises it for a null byte in a header.
    RuntimeError,
    OSError,
    TypeError,
    OverflowError,
)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (InputError, RunError):
        raise
    except _READ_ERRORS as error:
        raise InputError(f"{path} cannot be read as an npz file: {error}.") from error


def member_names(path: Path) -> list[str]:
    """List the arrays of an npz file without reading them."""
    with _opened(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _read_npy_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], Any, np.dtype]:
    """Read the shape, order and type of an npy file of `size` bytes, and stop at its data."""
    start = file.tell()
    major_version, _ = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    if min(shape, default=0) < 0 or not dtype.itemsize:
        raise ValueError("an array's header is damaged")
    if file.tell() - start + math.prod(shape) * dtype.itemsize > size:
        raise ValueError("an array is shorter than its header says")
    return shape, "F" if fortran_order else "C", dtype


def _map_npy(path: Path, offset: int, size: int) -> np.ndarray:
    """Map the npy file that starts at `offset` within `path`."""
    with path.open("rb") as file:
        file.seek(offset)
        shape, order, dtype = _read_npy_header(file, size)
        data_offset = file.tell()
    if 0 in shape:
        return np.empty(shape, dtype)  # An empty array cannot be mapped.
    return np.memmap(path, dtype, "r", data_offset, shape, order)


def _content_offset(path: Path, member: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        signature, *lengths = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
    if signature != b"PK\x03\x04":
        raise ValueError("a member's header is damaged")
    return member.header_offset + LOCAL_HEADER.size + sum(lengths)


def _unpack_once(archive: zipfile.ZipFile, member: zipfile.ZipInfo, target: Path) -> None:
    with locked(target):
        if target.exists() and checksum(target) == member.CRC:
            return
        check_free_space(target.parent, member.file_size, "its arrays", "Save it uncompressed")
        with (
            atomic(target) as temporary,
            temporary.open("wb") as unpacked,
            archive.open(member) as packed,
        ):
            shutil.copyfileobj(packed, unpacked, 2**22)


def map_member(path: Path, name: str, cache: Path) -> np.ndarray:
    """Open one array of an npz file. A large compressed one is unpacked into `cache`, once."""
    with _opened(path) as archive:
        member = archive.getinfo(f"{name}.npy")
        if member.file_size > max_unpacked_bytes(path.stat().st_size):
            raise ValueError(f"it expands more than the limit of {MAX_COMPRESSION_RATIO} times")
        # Reading a member checks its CRC, which would take too long for a large pool.
        content = archive.read(member) if member.file_size < UNPACK_IN_MEMORY_BELOW else None
        if member.compress_type == zipfile.ZIP_STORED:
            return _map_npy(path, _content_offset(path, member), member.file_size)
        if content is not None:
            stream = io.BytesIO(content)
            shape, order, dtype = _read_npy_header(stream, len(content))
            return np.ndarray(shape, dtype, content, stream.tell(), order=order)
        unpacked = cache / "unpacked" / f"{digest(file_stamp(path), name)}.npy"
        _unpack_once(archive, member, unpacked)
        return _map_npy(unpacked, 0, member.file_size)


@dataclass(frozen=True)
class Streamed:
    """A uint8 array that is written piece by piece, because it may not fit in memory."""

    shape: tuple[int, ...]
    pieces: Iterable[np.ndarray]


def write_npz(path: Path, arrays: Iterable[tuple[str, np.ndarray | Streamed]]) -> None:
    """Write an npz file atomically, and uncompressed so that its arrays can be mapped."""
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, Streamed):
                    header = {"descr": "|u1", "fortran_order": False, "shape": array.shape}
                    npy.write_array_header_1_0(member, header)
                    written = sum(member.write(piece.tobytes()) for piece in array.pieces)
                    if written != math.prod(array.shape):
                        raise RuntimeError(f"{written} bytes do not fill shape {array.shape}")
                else:
                    npy.write_array(member, array, allow_pickle=False)
