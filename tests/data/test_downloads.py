"""The real download code, against a loopback server that holds stand-ins in the real formats."""

import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants as hub
from safetensors.torch import load_file
from torchvision import datasets

import gda_lightning
from gda_lightning.errors import InputError, RunError
from tests import stand_ins
from tests.helpers import load_dataset, random_images

CACHE = Path("cache")
COLOUR = (32, 32, 3)


def serve_cifar(server, monkeypatch, source, classes):
    train, test = random_images(100, COLOUR, classes), random_images(20, COLOUR, classes, seed=1)
    archive = server.folder / source.filename
    stand_ins.write_cifar(archive, source, train, test, [f"class {x}" for x in range(classes)])
    monkeypatch.setattr(source, "url", f"{server.url}/{source.filename}")
    monkeypatch.setattr(source, "tgz_md5", stand_ins.md5(archive))
    return train, test


def assert_holds(data, train, test):
    assert data.test.digest() == test.digest()
    assert dict(zip(data.train.fingerprints(), data.train.labels, strict=True)) == dict(
        zip(train.fingerprints(), train.labels, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "source", "classes"),
    [("cifar10", datasets.CIFAR10, 10), ("cifar100", datasets.CIFAR100, 100)],
)
def test_cifar_downloads_once_and_opens_from_a_local_copy(
    name, source, classes, server, monkeypatch
):
    parts = serve_cifar(server, monkeypatch, source, classes)
    assert_holds(load_dataset(name, CACHE, validation=0), *parts)
    server.requests.clear()
    assert load_dataset(name, CACHE, validation=0).classes[3] == "class 3"
    with tarfile.open(server.folder / source.filename) as archive:
        archive.extractall("unpacked", filter="data")
    for path in (server.folder / source.filename, server.folder, Path("unpacked")):
        assert_holds(load_dataset(name, Path("elsewhere"), path, validation=0), *parts)
    assert not server.requests


@pytest.mark.parametrize(
    ("name", "source"), [("mnist", datasets.MNIST), ("fashion_mnist", datasets.FashionMNIST)]
)
def test_idx_sets_fall_back_to_the_next_mirror(name, source, server, monkeypatch):
    train, test = random_images(30, (28, 28, 1)), random_images(10, (28, 28, 1), seed=1)
    arrays = train.images[..., 0], train.labels, test.images[..., 0], test.labels
    resources = []
    for (filename, _), array in zip(source.resources, arrays, strict=True):
        stand_ins.write_idx(server.folder / filename, array)
        resources.append((filename, stand_ins.md5(server.folder / filename)))
    monkeypatch.setattr(source, "resources", resources)
    monkeypatch.setattr(source, "mirrors", [f"{server.url}/gone/", f"{server.url}/"])
    assert_holds(load_dataset(name, CACHE, validation=0), train, test)
    assert_holds(load_dataset(name, CACHE, server.folder, validation=0), train, test)


def test_svhn_calls_its_tenth_class_zero(server, monkeypatch):
    parts = {"train": random_images(30, COLOUR), "test": random_images(10, COLOUR, seed=1)}
    for split, images in parts.items():
        stand_ins.write_svhn(file := server.folder / f"{split}_32x32.mat", images)
        entry = [f"{server.url}/{file.name}", file.name, stand_ins.md5(file)]
        monkeypatch.setitem(datasets.SVHN.split_list, split, entry)
    assert_holds(load_dataset("svhn", CACHE, validation=0), *parts.values())


def test_an_error_page_is_not_kept_as_the_archive(server, monkeypatch):
    serve_cifar(server, monkeypatch, datasets.CIFAR10, 10)
    (server.folder / datasets.CIFAR10.filename).write_text("<html>Try again later</html>")
    with pytest.raises(RunError, match=r"data\.path"):
        load_dataset("cifar10", CACHE)
    assert not [file for file in CACHE.rglob("*") if file.is_file() and file.stat().st_size]


def test_a_cifar_batch_cannot_run_code():
    class Planted:
        def __reduce__(self):
            return open, ("planted", "w")

    Path("batches.meta").write_bytes(pickle.dumps(Planted()))
    with pytest.raises(InputError, match="open"):
        load_dataset("cifar10", CACHE, Path.cwd())
    assert not Path("planted").exists()


@pytest.mark.slow
def test_the_full_width_cifar10_preset_trains_on_the_released_pool(server, monkeypatch, capsys):
    serve_cifar(server, monkeypatch, datasets.CIFAR10, 10)
    file = server.folder / "datasets/P2333/DM-Improves-AT/resolve/main/cifar10/5m.npz"
    file.parent.mkdir(parents=True)
    pool = random_images(60, COLOUR, seed=2)
    np.savez(file, image=pool.images, label=np.sort(pool.labels))
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hub, "ENDPOINT", server.url)
    monkeypatch.setattr(hub, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", False)
    results = gda_lightning.train(
        *("data=cifar10", "generator=edm", "mS=80", "mG=40", "steps=2", "batch_size=8"),
        *("monitor.evaluations=1", "monitor.samples=10", "trainer.accelerator=cpu"),
    )
    weights = load_file(Path(results["out"]) / "model.safetensors")
    learned = [x for name, x in weights.items() if name.endswith(("weight", "bias"))]
    assert sum(x.numel() for x in learned) == 11_173_962
    assert "15 GB" in capsys.readouterr().out
    assert results["provenance"]["seen"] == {"train": 80, "validation": 20, "test": 0}
    assert any("leak" in warning for warning in results["warnings"])
    assert results["error_limit"] is None
