"""Odd members of zip and tar files. Whole data sets in archives are in test_layouts.py."""

import io
import tarfile
import zipfile
from pathlib import Path

import pytest

from gda_lightning.data.sources.archives import unpack
from gda_lightning.errors import InputError
from gda_lightning.store import limits

CACHE = Path("cache")


@pytest.fixture(params=["zip", "tar", "tar without filters"])
def pack(request, monkeypatch):
    """Write pairs of name and content into an archive."""
    if request.param == "tar without filters":
        monkeypatch.delattr(tarfile, "data_filter", raising=False)

    def write_zip(*members):
        with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members:
                archive.writestr(name, content)
        return Path("set.zip")

    def write_tar(*members):
        with tarfile.open("set.tgz", "w:gz") as archive:
            for name, content in members:
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(content), 0o777
                archive.addfile(member, io.BytesIO(content))
        return Path("set.tgz")

    return write_zip if request.param == "zip" else write_tar


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_names_are_kept_and_the_first_of_two_wins(pack):
    members = ("./é/12:30.png", b"1"), ("b\\2.png", b"2"), ("b/2.png", b"3"), ("b/._2.png", b"4")
    folder, left_out = unpack(pack(*members), CACHE)
    assert contents(folder) == {"é/12:30.png": b"1", "b/2.png": b"2"}
    assert [x.reason for x in left_out] == ["a second file of that name"]
    assert not (folder / "b/2.png").stat().st_mode & 0o111


@pytest.mark.parametrize(
    "name", ["../out.png", "a\\..\\..\\out.png", "{here}/out.png", "C:out.png"]
)
def test_a_name_that_leaves_the_folder_is_refused(name, pack):
    with pytest.raises(InputError, match="outside the archive"):
        unpack(pack((name.format(here=Path.cwd()), b"x")), CACHE)
    assert not list(Path().rglob("*out.png"))


def test_the_size_limit_holds(pack, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED_BYTES", 0)
    with pytest.raises(InputError, match="expands more than the limit"):
        unpack(pack(("a/1.png", b"1"), ("a/2.png", bytes(10**6))), CACHE)
    assert not list(CACHE.rglob("*.png"))


def test_utf_8_names_that_macos_did_not_flag():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("cafXX/1.png", b"1")
    Path("set.zip").write_bytes(file.getvalue().replace(b"XX", "é".encode()))
    assert contents(unpack(Path("set.zip"), CACHE)[0]) == {"café/1.png": b"1"}
