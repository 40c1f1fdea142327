"""A classifier's network: built from its settings, saved, and loaded for use."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from gda_lightning.datamodules.decoding import conform
from gda_lightning.datamodules.images import Shape, to_float
from gda_lightning.errors import InputError
from gda_lightning.files.storage import FORMAT, atomic, check_format, read_json
from gda_lightning.networks.pretrained import TimmNetwork
from gda_lightning.networks.resnet import ResNet

WEIGHTS = "model.safetensors"
BATCH_SIZE = 128
TIMM_SIDES = 64, 224  # These networks shrink an image 32 times, and most learnt at 224.
AnyImage = str | os.PathLike[str] | Image.Image | np.ndarray


def build_network(model: dict[str, Any], shape: Shape, classes: int) -> nn.Module:
    if model.get("library") != "timm":
        return ResNet(model["name"], classes, shape[2], model["width"])
    size = model["size"] or int(np.clip(2 * max(shape[:2]), *TIMM_SIDES))
    return TimmNetwork(model["name"], classes, model["pretrained"], size)


def save_network(
    network: nn.Module, model: dict[str, Any], shape: Shape, classes: Sequence[str], file: Path
) -> None:
    """The weights, with all that is needed to rebuild the network."""
    header = {"format": FORMAT, "model": model, "shape": shape, "classes": classes}
    weights = {key: x.cpu().contiguous().clone() for key, x in network.state_dict().items()}
    with atomic(file) as temporary:
        save_file(weights, temporary, {"gda_classifier": json.dumps(header)})


@dataclass(frozen=True)
class TrainedClassifier:
    """`network` maps (N, C, H, W) floats in -1..1, for images of `shape` (H, W, C), to logits."""

    network: nn.Module
    classes: list[str]
    shape: Shape

    @torch.no_grad()
    def probabilities(self, images: Iterable[AnyImage]) -> np.ndarray:
        """(N, classes), for paths, PIL images or uint8 arrays of any size, grey or colour."""
        if isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        device, remaining = next(self.network.parameters()).device, iter(images)
        found = [torch.empty(0, len(self.classes))]
        while batch := [conform(image, self.shape) for image in islice(remaining, BATCH_SIZE)]:
            pixels = torch.from_numpy(np.stack(batch)).to(device)
            found.append(self.network(to_float(pixels)).softmax(1).cpu())
        return torch.cat(found).numpy()

    def predict(self, images: Iterable[AnyImage]) -> list[tuple[str, float]]:
        """Each image's most likely class, and its probability."""
        return [
            (self.classes[row.argmax()], float(row.max())) for row in self.probabilities(images)
        ]


def weights_file(run: Path) -> Path:
    if run.is_file():
        return run
    if not (run / "results.json").is_file():
        raise InputError(f"{run} is not the folder of a finished run: it has no results.json.")
    if recommended := read_json(run / "results.json").get("recommendation"):
        run = run / recommended["run"]
    if not (run / WEIGHTS).is_file():
        raise InputError(f"{run} holds no classifier. Give a run of train, or a study's cell.")
    return run / WEIGHTS


def load_classifier(run: str | os.PathLike[str], device: str = "cpu") -> TrainedClassifier:
    file = weights_file(Path(run))
    try:
        with safe_open(file, "pt") as opened:
            header = json.loads((opened.metadata() or {})["gda_classifier"])
        check_format(header["format"], file)
        classes, shape = header["classes"], tuple(header["shape"])
        with torch.random.fork_rng(devices=[]):
            network = build_network({**header["model"], "pretrained": False}, shape, len(classes))
        network.load_state_dict(load_file(file))
    except InputError:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{file} is not a classifier, or is damaged: {error}.") from error
    return TrainedClassifier(network.eval().to(device), classes, shape)
