"""Splits, and the user's own folders and npz files."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gda_lightning.data import npz
from gda_lightning.errors import InputError
from gda_lightning.pools.pool import open_pool
from tests.helpers import load_dataset, random_images

CACHE = Path("cache")


def save(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def grey(value, dtype=np.uint8):
    return np.full((8, 8), value, dtype)


def test_the_digits_split_is_fixed_and_disjoint(digits):
    parts = digits.train, digits.validation, digits.test
    assert [len(part) for part in parts] == [900, 300, 597]
    assert len(set(np.concatenate([part.fingerprints() for part in parts]))) == 1797
    assert digits.train.images.max() == 255
    assert load_dataset("digits", CACHE, seed=5).test.digest() == digits.test.digest()


def test_m_S_is_stratified_nested_and_seeded():
    small, large, other = (
        load_dataset("digits", CACHE, m_S=m_S, seed=seed).train
        for m_S, seed in ((100, 0), (300, 0), (100, 1))
    )
    assert np.bincount(small.labels).tolist() == [10] * 10
    assert set(small.fingerprints()) < set(large.fingerprints())
    assert set(small.fingerprints()) != set(other.fingerprints())


def test_a_class_missing_from_one_split_shifts_no_label():
    for split, names in (("train", "abc"), ("val", "abc"), ("test", "ac")):
        for name in names:
            save(f"set/{split}/{name}/1.png", grey(ord(name)))
    save("set/train/.ipynb_checkpoints/1.png", grey(0))
    Path("set/train/a/._1.png").write_text("a resource fork")
    data = load_dataset("files", CACHE, Path("set"))
    assert data.classes == ["a", "b", "c"]
    assert data.test.labels.tolist() == [0, 2]
    assert data.train.images[:, 0, 0, 0].tolist() == list(b"abc")


def test_sixteen_bit_images_keep_their_brightness():
    for number in range(10):
        save(f"set/{number % 2}/{number}.png", grey(100 * 257, np.uint16))
    assert np.unique(load_dataset("files", CACHE, Path("set")).train.images).tolist() == [100]


def test_every_unreadable_file_is_named_at_once():
    for name in ("a/good", "a/cut", "b/empty"):
        save(f"set/{name}.png", random_images(1, (8, 8, 3)).images[0])
    Path("set/a/cut.png").write_bytes(Path("set/a/cut.png").read_bytes()[:80])
    Path("set/b/empty.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"(?s)2 file.*cut\.png.*empty\.png"):
        load_dataset("files", CACHE, Path("set"))


def test_medmnist_files_keep_their_splits():
    parts = {x: random_images(n, seed=n) for x, n in (("train", 40), ("val", 10), ("test", 20))}
    arrays = {f"{name}_images": part.images[..., 0] for name, part in parts.items()}
    arrays |= {f"{name}_labels": x.labels[:, None].astype(np.uint8) for name, x in parts.items()}
    np.savez_compressed("med.npz", **arrays)
    data = load_dataset("files", CACHE, Path("med.npz"))
    found = [part.digest() for part in (data.train, data.validation, data.test)]
    assert found == [part.digest() for part in parts.values()]


def test_one_npz_is_split_without_loss_and_can_be_resized():
    images = random_images(100)
    np.savez("all.npz", image=images.images, label=images.labels)
    data = load_dataset("files", CACHE, Path("all.npz"))
    found = [part.fingerprints() for part in (data.train, data.validation, data.test)]
    assert [len(part) for part in found] == [64, 16, 20]
    assert sorted(np.concatenate(found)) == sorted(images.fingerprints())
    assert load_dataset("files", CACHE, Path("all.npz"), size=12).test.shape == (12, 12, 1)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_pool_is_mapped_and_not_loaded(compression, monkeypatch):
    monkeypatch.setattr(npz, "UNPACK_IN_MEMORY_BELOW", 0)
    images = random_images(50)
    with zipfile.ZipFile("pool.npz", "w", compression) as archive:
        for name, array in (("label", images.labels), ("image", images.images)):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    found = open_pool(Path("pool.npz"), CACHE).samples
    assert found.digest() == images.digest()
    assert isinstance(found.images.base, np.memmap)


def test_pickled_arrays_are_refused():
    np.savez("pool.npz", image=np.array([{}], object), label=[0])
    with pytest.raises(InputError, match="object"):
        open_pool(Path("pool.npz"), CACHE)
