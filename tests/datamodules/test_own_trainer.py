"""The parts in a researcher's own Lightning code."""

import re
import warnings
from pathlib import Path

import datasets
import lightning
import numpy as np
import pytest
import pytorch_lightning
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from transformers.modeling_outputs import ImageClassifierOutput

import gda_lightning
from gda_lightning.callbacks import GapMonitor, SampleGrid
from gda_lightning.classifier import Classifier
from gda_lightning.datamodules import GDADataModule
from gda_lightning.errors import InputError
from tests.helpers import ROOT, random_images

PACKAGES = pytest.mark.parametrize(
    "package", [lightning.pytorch, pytorch_lightning], ids=["L", "pl"]
)
QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False}
QUIET |= {"enable_progress_bar": False, "enable_model_summary": False}
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)


def linear():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))


def own_module(package, wrap=lambda logits: logits):
    class Own(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers, self.sizes = linear(), []

        def forward(self, images):
            return wrap(self.layers(images))

        def training_step(self, batch, batch_idx):
            self.sizes.append(len(batch[0]))
            return F.cross_entropy(self.layers(batch[0]), batch[1])

        def validation_step(self, batch, batch_idx):
            self.log("epochs", float(self.current_epoch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Own()


def test_both_lightning_packages_train_resume_and_measure_alike(digits):
    def run(package, stop_at=None):
        data = GDADataModule(digits.train, validation=digits.validation, test=digits.test)
        module, monitor, grid = Classifier(linear(), 10), GapMonitor(3), SampleGrid()
        options = QUIET | {"enable_checkpointing": True}
        saver = package.callbacks.ModelCheckpoint(package.__name__, "{epoch}", save_top_k=-1)
        trainer = package.Trainer(max_epochs=2, callbacks=[monitor, grid, saver], **options)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            trainer.fit(module, data, ckpt_path=stop_at and f"{package.__name__}/{stop_at}")
            (tested,) = trainer.test(module, data, verbose=False)
        assert grid.image is not None
        kinds = {str(warning.message)[:20] for warning in warned}
        return tested["test/accuracy"], [x["gap"] for x in monitor.history], kinds

    accuracy, gaps, warned = run(pytorch_lightning)
    assert accuracy > 0.8
    assert len(gaps) == 3
    assert run(lightning.pytorch) == (accuracy, gaps, warned)
    assert run(lightning.pytorch, "epoch=0.ckpt")[:2] == (accuracy, gaps)


@PACKAGES
def test_the_tuner_sets_the_size_of_the_batches(package, digits):
    data, module = GDADataModule(digits.train, batch_size=16), own_module(package)
    trainer = package.Trainer(max_epochs=1, limit_val_batches=0, **QUIET)
    found = package.tuner.Tuner(trainer).scale_batch_size(module, datamodule=data, max_trials=6)
    module.sizes.clear()
    trainer.fit(module, data)
    assert module.sizes[0] == data.batch_size == found > 16
    assert sum(module.sizes) == len(digits.train)


OUTPUTS = {
    "dict": lambda x: {"features": -x, "logits": x},
    "dict of other names": lambda x: {"embedding": x[:, :4], "out": x},
    "tuple": lambda x: (x.sum(), x.repeat(1, 2).flip(1), x, -x),
    "transformers": lambda x: ImageClassifierOutput(logits=x),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_the_monitor_finds_the_logits(name, digits):
    module, monitor = own_module(pytorch_lightning, OUTPUTS[name]), GapMonitor(1)
    trainer = pytorch_lightning.Trainer(max_epochs=2, callbacks=monitor, **QUIET)
    trainer.fit(module, data := GDADataModule(digits.train, validation=digits.validation))
    images, labels = map(torch.cat, zip(*data.val_dataloader(), strict=True))
    error = (module.layers(images).argmax(1) != labels).double().mean().item()
    assert monitor.history[-1]["gap"]["heldout"] == pytest.approx(error)


@PACKAGES
@pytest.mark.parametrize("max_epochs", [1000, -1])
def test_early_stopping_leaves_a_curve_and_no_guarantee(package, max_epochs, digits):
    monitor = GapMonitor(4, untouched_heldout=True)
    stopper = package.callbacks.EarlyStopping("epochs", patience=6)  # It ends the seventh epoch.
    trainer = package.Trainer(max_epochs=max_epochs, callbacks=[monitor, stopper], **QUIET)
    data = GDADataModule(digits.train, validation=digits.validation, batch_size=450)
    trainer.fit(own_module(package), data)
    assert [record["step"] for record in monitor.history] == [2, 4, 6, 8, 12, 14]
    assert monitor.history[-1]["gap_limit"]["label"] == "estimate"


@pytest.fixture
def known():
    """Twelve colour images in three classes, also as class folders."""
    images = random_images(12, (10, 10, 3), 3).subset(np.arange(12).reshape(4, 3).T.ravel())
    for row, (image, label) in enumerate(zip(images.images, images.labels, strict=True)):
        (folder := Path("photos", "abc"[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{row:02}.png")
    return images


def hugging_face(images, names="abc", **options):
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=list(names))}
    labels = [names.index("abc"[label]) for label in images.labels]
    columns = {"image": [*map(Image.fromarray, images.images)], "label": labels}
    return datasets.Dataset.from_dict(columns, datasets.Features(features)).with_format(**options)


def tensors(images, scale):
    pixels = torch.tensor(images.images).permute(0, 3, 1, 2)
    return TensorDataset(scale(pixels), torch.tensor(images.labels))


NORMALISED = v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD)])
DATASETS = {
    "PIL": lambda _: ImageFolder("photos"),
    "ToTensor": lambda _: ImageFolder("photos", v1.ToTensor()),
    "Normalize": lambda _: ImageFolder("photos", NORMALISED),
    "random": lambda _: ImageFolder("photos", v1.RandomHorizontalFlip()),
    "wrapped": lambda _: ConcatDataset(
        [Subset(ImageFolder("photos", NORMALISED), rows) for rows in (range(5), range(5, 12))]
    ),
    "uint8": lambda x: tensors(x, lambda pixels: pixels),
    "-1..1": lambda x: tensors(x, lambda pixels: pixels / 127.5 - 1),
    "list": lambda x: list(zip(x.images, x.labels, strict=True)),
    "Hugging Face": hugging_face,
    "Hugging Face tensors": lambda x: hugging_face(x, type="torch"),
}


@pytest.mark.parametrize("name", DATASETS)
def test_any_dataset_gives_its_own_pixels_and_labels(name, known):
    data = GDADataModule(DATASETS[name](known), DATASETS[name](known), test=DATASETS[name](known))
    for images in (data.real, data.synthetic, data.test):
        assert np.array_equal(images.images, known.images)
        assert np.array_equal(images.labels, known.labels)


def test_datasets_are_matched_by_their_class_names(known):
    data = GDADataModule(ImageFolder("photos"), hugging_face(known, "cab"))
    assert data.classes == ["a", "b", "c"]
    assert np.array_equal(data.synthetic.labels, known.labels)
    with pytest.raises(InputError, match="the class 'c', which the data lacks"):
        GDADataModule(ImageFolder("photos"), classes=["a", "b", "d"])


def test_a_datasets_own_transform_still_shapes_the_batches(known):
    flipping = v1.Compose([v1.RandomHorizontalFlip(), NORMALISED])
    train, test = ImageFolder("photos", flipping), ImageFolder("photos", NORMALISED)
    data = GDADataModule(train, test=test, steps=8, batch_size=12)
    expected, _ = next(iter(DataLoader(test, 12)))
    torch.testing.assert_close(next(iter(data.test_dataloader()))[0], expected)
    shown = torch.cat([images for images, _ in data.train_dataloader()])
    same, flipped = (
        ((shown - x).abs().amax((1, 2, 3)) < 1e-5).sum() for x in (expected[0], expected[0].flip(2))
    )
    assert same + flipped == 8
    assert 0 < same < 8
    assert train.transform is flipping


class Noisy(TensorDataset):
    def __getitem__(self, index):
        return torch.rand(3, 6, 6), 0


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Noisy(torch.zeros(4)), "another image each time"),
        (TensorDataset(5 * torch.randn(4, 3, 6, 6), torch.arange(4)), "black and white"),
        (TensorDataset(torch.rand(4, 3, 6, 6)), r"must be \(image, label\)"),
        (TensorDataset(torch.rand(4, 3, 6, 6), torch.eye(4)), "names or numbers"),
        (DataLoader(range(4)), "got DataLoader"),
    ],
)
def test_a_dataset_that_cannot_be_read_rightly_is_refused(dataset, message):
    with pytest.raises(InputError, match=message):
        GDADataModule(dataset)


def test_a_generator_fitted_in_memory_is_the_one_that_a_run_fits(digits, sample):
    keys = {"steps": 6, "width": 16, "batch_size": 8}
    generator = gda_lightning.fit_generator(
        "edm", (digits.train.images, digits.train.labels), **keys
    )
    assert not list(Path().iterdir())
    results = sample(generator="edm", mS=900, **{f"generator.{x}": keys[x] for x in keys})
    with np.load(Path(results["out"], "samples.npz")) as stored:
        assert np.array_equal(generator.sample(200).images, stored["image"])


@pytest.mark.slow
def test_the_code_on_the_page_runs():
    names = {}
    page = (ROOT / "docs" / "own-trainer.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert len(names["monitor"].history) > 3
    assert names["monitor"].history[-1]["gap"]["heldout"] < 0.2
