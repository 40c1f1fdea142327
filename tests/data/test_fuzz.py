"""Whatever our parsers are fed, they answer or raise InputError."""

import io
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

from gda_lightning.config.overrides import parse
from gda_lightning.config.rules import count
from gda_lightning.data.reading import read_images
from gda_lightning.data.sources.listing import read_table
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.errors import InputError
from gda_lightning.generators import load_generator
from tests.generators.test_nvidia import write_stylegan
from tests.helpers import random_images

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
IMAGES = random_images(6, (4, 4, 1), classes=2)


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(content) + 1)
        new = rng.choice([rng.randbytes(1), rng.choice(b'09-,;"\n(').to_bytes(), b"", b"\xff" * 4])
        content[start : start + rng.choice([0, 1, 1, len(new), 9])] = new
    return bytes(content)


def fuzz(make, read, name):
    """Returns what was read from the files that were accepted."""
    rng, accepted = random.Random(0), []
    for _ in range(ROUNDS):
        Path(name).unlink(missing_ok=True)  # The last one may still be mapped.
        Path(name).write_bytes(make(rng))
        try:
            accepted.append(read(Path(name)))
        except InputError as error:
            assert name in str(error)  # noqa: PT017
    assert len(accepted) < ROUNDS
    return accepted


def read_npz(path):
    return read_images(path, Path("cache"), ReadOptions()).train.digest()


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_damaged_npz_is_refused_or_read_as_it_was(write):
    write(file := io.BytesIO(), image=IMAGES.images, label=IMAGES.labels)
    found = fuzz(lambda rng: mutated(file.getvalue(), rng), read_npz, "set.npz")
    assert set(found) <= {IMAGES.digest()}


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_odd_arrays_in_a_whole_archive(compression):
    def make(rng):
        with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
            for name, array in (("image", IMAGES.images), ("label", IMAGES.labels)):
                np.save(member := io.BytesIO(), array)
                content = member.getvalue()
                archive.writestr(f"{name}.npy", rng.choice([content, mutated(content, rng)]))
        return file.getvalue()

    assert fuzz(make, read_npz, "set.npz")


def test_the_pickle_reader():
    write_stylegan("whole.pkl", side=8)
    content = Path("whole.pkl").read_bytes()
    fuzz(lambda rng: mutated(content, rng), load_generator, "network.pkl")


def read_manifest(path):
    return read_table(path, Path("cache"), ReadOptions()).labels.tolist()


def test_json_tables():
    content = b'{"train": [{"path": "1.png", "label": ["a"]}], "test": {"2.png": 1, "3.png": [0]}}'
    assert fuzz(lambda rng: mutated(content, rng), read_manifest, "list.json")


def test_a_damaged_archive_is_refused_or_lists_images():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("a/1.png", "b/2.png"):
            archive.writestr(name, b"pixels" * 9)
    assert fuzz(lambda rng: mutated(file.getvalue(), rng), read_manifest, "set.zip")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_manifests(encoding):
    content = 'Title\npath,label,split\na\\1.png,"é, b",train\n2.png,1.0,test\n'.encode(encoding)
    assert fuzz(lambda rng: mutated(content, rng), read_manifest, "list.csv")


def test_counts():
    rng, accepted = random.Random(0), 0
    for _ in range(ROUNDS):
        text = "".join(rng.choices("0019_.eE+-kM []',${}é(", k=rng.randrange(1, 6)))
        try:
            value = count()("mG", parse([f"mG={text}"], {})["mG"])
        except (InputError, KeyError) as error:
            assert isinstance(error, InputError) or "{" in text  # noqa: PT017
            continue
        plain = text.strip(" '").replace("_", "")
        scale = {"k": 1e3, "M": 1e6}.get(plain[-1], 1)
        assert value == pytest.approx(float(plain.rstrip("kM")) * scale)
        accepted += 1
    assert accepted
