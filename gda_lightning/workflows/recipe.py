"""From a config to a fitted classifier."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Callback
from torch import Tensor

from gda_lightning.classifier import Classifier
from gda_lightning.classifier.trained import build_network, save_network
from gda_lightning.datamodules import CropFlip, GDADataModule, ImageSet
from gda_lightning.datamodules.images import to_float
from gda_lightning.datamodules.mixing import batch_count
from gda_lightning.datamodules.readers import load_dataset
from gda_lightning.datamodules.splits import Dataset
from gda_lightning.runtime.fitting import Session, seeded
from gda_lightning.runtime.ranks import Ranks
from gda_lightning.settings import Config
from gda_lightning.system.hardware import evaluation_batch_size

SIDE_PER_PADDING = 8  # The paper pads 32 pixels by 4.
FEWEST_STEPS_TO_COMPILE = 10_000  # Compiling takes about a minute, and saves milliseconds a step.
RECIPE_KEYS = ("model", "optim", "augment", "batch_size")


def read_data(config: Config) -> Dataset:
    data = config["data"]
    return load_dataset(
        data["name"],
        Path(config["cache"]),
        data["path"] and Path(data["path"]),
        data["size"],
        config["mS"],
        data["validation"],
        config["seed"] if data["subset_seed"] is None else data["subset_seed"],
        data["skip_unreadable"],
    )


def total_steps(config: Config, m_S: int, m_G: int) -> int:
    return config["steps"] or config["epochs"] * batch_count(m_S + m_G, config["batch_size"])


def mix(
    config: Config, data: Dataset, synthetic: ImageSet | None = None, spare: ImageSet | None = None
) -> GDADataModule:
    padding = max(1, round(min(data.train.shape[:2]) / SIDE_PER_PADDING))
    steps = total_steps(config, len(data.train), len(synthetic or ()))
    return GDADataModule(
        data.train,
        synthetic,
        validation=data.validation,
        test=data.test,
        heldout_synthetic=spare,
        batch_size=config["batch_size"],
        real_fraction=config["real_fraction"],
        real_only_from=round((1 - config["finish_on_real"]) * steps),
        augment=CropFlip(padding, config["data"]["flip"]) if config["augment"] != "none" else None,
        steps=config["steps"],
        seed=config["seed"],
        channels_last=True,
    )


def _compiles(config: Config, steps: int, ranks: Ranks) -> bool:
    if config["compile"] != "auto":
        return config["compile"]
    whole_graph = not config["trainer"]["sync_batchnorm"]
    return ranks.accelerator == "cuda" and whole_graph and steps >= FEWEST_STEPS_TO_COMPILE


def build_classifier(
    config: Config, data: Dataset, m_G: int = 0, compile_for: int | None = None
) -> Classifier:
    model, optim, classes = config["model"], dict(config["optim"]), len(data.classes)
    steps_per_epoch = batch_count(len(data.train) + m_G, config["batch_size"])
    with seeded(config["seed"], "classifier"):
        network = build_network(model, data.train.shape, classes)
    optim["lr"] *= model.get("lr_scale", 1)
    hold = steps_per_epoch if optim.pop("per_epoch") else 1
    return Classifier(network, classes, hold=hold, compile_for=compile_for, **optim)


def fit_classifier(
    config: Config,
    data: Dataset,
    mixed: GDADataModule,
    session: Session,
    name: str,
    callbacks: Sequence[Callback] = (),
) -> tuple[Classifier, int]:
    """The classifier, the same on every rank, and the step that it resumed from."""
    epochs, ranks = config["epochs"] or 1, session.ranks
    compiles = _compiles(config, epochs * mixed.batches_per_pass, ranks)
    compile_for = mixed.batch_size // ranks.world_size if compiles else None
    classifier = build_classifier(config, data, mixed.m_G, compile_for)
    resumed = session.fit(classifier, mixed, name, epochs, callbacks, for_generator=False)
    # Each rank has its own batch statistics.
    classifier.load_state_dict(ranks.share(classifier.cpu().state_dict()))
    return classifier.eval(), resumed


@torch.no_grad()
def predict(
    classifier: Classifier, images: ImageSet, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's most likely label, and its probability."""
    classifier.eval().to(device)

    def probabilities(pixels: Tensor) -> Tensor:
        return classifier(to_float(pixels.to(device))).softmax(1).cpu()

    chunks = images.chunks(evaluation_batch_size(images.shape, device.type))
    confidence, labels = torch.cat([probabilities(chunk) for chunk in chunks]).max(1)
    return labels.numpy(), confidence.numpy()


def save_classifier(classifier: Classifier, config: Config, data: Dataset, file: Path) -> None:
    save_network(classifier.network, config["model"], data.train.shape, data.classes, file)
