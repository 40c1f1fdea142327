"""timm's networks, behind the input convention of this package."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.errors import InputError, RunError, import_extra, nearest


def activates_in_batch_norm(network: nn.Module) -> bool:
    """As timm's EfficientNets and MobileNets do. torch's SyncBatchNorm keeps only the norm."""
    return any(isinstance(x, nn.BatchNorm2d) and hasattr(x, "act") for x in network.modules())


class TimmNetwork(nn.Module):
    """Takes grey or colour images in -1..1 of any size. With 0 classes it gives features."""

    mean: Tensor
    spread: Tensor

    def __init__(
        self, name: str, classes: int, pretrained: bool, size: int | None, key: str = "model.name"
    ) -> None:
        """`size` is the side to scale images to, by default that of pretraining."""
        super().__init__()
        timm = import_extra("timm", f"{key}={name}")
        # Only registered names: timm would also take addresses and folders.
        if name not in {*timm.list_models(), *timm.list_pretrained()}:
            closest = nearest(name, timm.list_pretrained())
            raise InputError(f"unknown {key} '{name}'. Did you mean '{closest}'?")
        try:
            self.model = timm.create_model(name, pretrained=pretrained, num_classes=classes)
        except Exception as error:  # The hub's errors have no common base across its versions.
            raise RunError(f"could not load {key}={name}: {error}") from error
        expects = timm.data.resolve_model_data_config(self.model)
        native = tuple(expects["input_size"][1:])
        fixed = self.model.pretrained_cfg.get("fixed_input_size")
        self.size = native if fixed or size is None else (size, size)
        self.register_buffer("mean", torch.tensor(expects["mean"]).view(-1, 1, 1))
        self.register_buffer("spread", torch.tensor(expects["std"]).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        images = F.interpolate(images, self.size, mode="bilinear", antialias=True)
        return self.model(((images + 1) / 2 - self.mean) / self.spread)
