"""timm's networks, behind the input convention of this package."""

from dataclasses import asdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.classifier.backbones.architectures import Architecture, describe, locate
from gda_lightning.classifier.backbones.libraries import blamed_on, build_timm
from gda_lightning.errors import InputError


class TimmNetwork(nn.Module):
    """Takes grey or colour images in -1..1 of any size. With 0 classes it gives features.

    Args:
        name: One of timm's, a timm model on the Hugging Face hub, or a folder with one.
        size: The resolution to scale images to, by default that of pretraining.
        description: A stored network's. With it and without `pretrained`, no file is read.
    """

    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        name: str,
        classes: int,
        pretrained: bool,
        size: int | None,
        key: str = "model.name",
        description: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        architecture = Architecture(**description) if description else describe(name, key)
        if architecture.library != "timm":
            raise InputError(
                f"{key}={name} is a transformers model, and a timm model is needed here. "
                "model=frozen takes both kinds."
            )
        with blamed_on(f"could not load {key}={name}"):
            files = locate(name, key) if pretrained else None
            self.model: Any = build_timm(architecture, classes, files, architecture.side)
        self.description = asdict(architecture)
        native = tuple(architecture.config["input_size"][1:])
        fixed = architecture.config["fixed_input_size"]
        self.size = native if fixed or size is None else (size, size)
        self.register_buffer("mean", torch.tensor(architecture.mean).view(-1, 1, 1))
        self.register_buffer("spread", torch.tensor(architecture.spread).view(-1, 1, 1))

    @property
    def classifier(self) -> nn.Module:
        """The new last layer. Distilled models have two."""
        found = self.model.get_classifier()
        return nn.ModuleList(found) if isinstance(found, tuple) else found

    def forward(self, images: Tensor) -> Tensor:
        images = F.interpolate(images, self.size, mode="bilinear", antialias=True)
        return self.model(((images + 1) / 2 - self.mean) / self.spread)
