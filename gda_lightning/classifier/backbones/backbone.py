"""Pretrained networks as fixed maps from images to features."""

import hashlib
import inspect
import math
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.classifier.backbones.architectures import Architecture, describe, locate
from gda_lightning.classifier.backbones.int8 import Int8Products, is_available
from gda_lightning.classifier.backbones.libraries import blamed_on, build_timm, build_transformers
from gda_lightning.classifier.backbones.model_files import ModelFiles
from gda_lightning.errors import InputError

DEFAULT_BACKBONE = "facebook/dinov2-small"
# Patches are pooled at these fractions of the network's depth.
DEPTHS = (0.5, 0.75, 1.0)


class Backbone(nn.Module):
    """Maps (N, C, H, W) floats in -1..1, grey or colour and of any size, to (N, features).

    The features come in `blocks`: the model's own summary of the image, such as its class token,
    and then each channel's mean, standard deviation and maximum over the patches, at three depths.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, model: nn.Module, architecture: Architecture, bfloat16: bool) -> None:
        super().__init__()
        self.model: Any = model.requires_grad_(False)
        self.architecture, self.in_bfloat16 = architecture, bfloat16
        self.in_int8, self._int8_products = False, Int8Products()
        for name in ("mean", "spread"):
            values = torch.tensor(getattr(architecture, name), dtype=torch.float32)
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)
        self.eval()
        example = self._blocks(torch.zeros(1, 3, self.side, self.side))
        self.blocks = tuple(block.shape[1] for block in example)

    @property
    def side(self) -> int:
        """The resolution to which images are scaled."""
        return self.architecture.side

    @property
    def description(self) -> dict[str, Any]:
        """The plain values that `rebuild_backbone` takes."""
        description = {"architecture": asdict(self.architecture), "bfloat16": self.in_bfloat16}
        return description | ({"int8": True} if self.in_int8 else {})

    @property
    def gains_from_int8(self) -> bool:
        """Whether it is on an x86 CPU, and linear layers hold most of its weights."""
        linear = sum(x.weight.numel() for x in self.modules() if isinstance(x, nn.Linear))
        is_mostly_linear = 2 * linear > sum(x.numel() for x in self.parameters())
        return is_mostly_linear and self.mean.is_cpu and is_available()

    @cached_property
    def weights_digest(self) -> str:
        weights = hashlib.sha256()
        for tensor in self.state_dict().values():
            weights.update(tensor.cpu().contiguous().numpy().tobytes())
        return weights.hexdigest()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self._blocks(images), 1)

    def _summary_and_layers(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the (N, features) summary, and each layer's (N, patches, channels)."""
        raise NotImplementedError

    def _blocks(self, images: Tensor) -> list[Tensor]:
        images = images.float()
        if images.shape[2:] != (self.side, self.side):
            shrinks = bool(max(images.shape[2:]) > self.side)
            images = F.interpolate(images, self.side, mode="bicubic", antialias=shrinks)
        if len(self.mean) == 1:
            images = images.mean(1, keepdim=True)
        inputs = ((images + 1) / 2 - self.mean) / self.spread
        if torch.compiler.is_exporting():  # ONNX Runtime lacks bfloat16 on a CPU.
            summary, layers = self._summary_and_layers(inputs)
        else:
            # Entering it even when disabled keeps a Trainer's mixed precision out.
            with (
                torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.in_bfloat16),
                self._int8_products if self.in_int8 else nullcontext(),
            ):
                summary, layers = self._summary_and_layers(inputs)
        if not layers:
            return [summary.float()]
        chosen = sorted({math.ceil(depth * len(layers)) - 1 for depth in DEPTHS})
        layers = [layers[index].float() for index in chosen]
        if all(x.shape[1:] == layers[0].shape[1:] for x in layers):
            # In a transformer, a few patches of huge norm would drown the others.
            layers = [F.layer_norm(x, x.shape[2:]) for x in layers]
        return [summary.float(), torch.cat([_pooled(x) for x in layers], 1)]


def _pooled(patches: Tensor) -> Tensor:
    mean = patches.mean(1, keepdim=True)
    std = (patches - mean).square().mean(1).sqrt()
    return torch.cat([mean[:, 0], std, patches.amax(1)], 1)


def _as_patches(feature_map: Tensor) -> Tensor:
    return feature_map.flatten(2).transpose(1, 2)


class _TimmBackbone(Backbone):
    def _summary_and_layers(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        if not hasattr(self.model, "forward_intermediates"):
            return self.model(inputs), []
        last, maps = self.model.forward_intermediates(inputs)
        return self.model.forward_head(last, pre_logits=True), [_as_patches(x) for x in maps]


class _TransformersBackbone(Backbone):
    def __init__(self, model: Any, architecture: Architecture, bfloat16: bool) -> None:
        names = [name.rpartition(".")[2] for name, _ in model.named_parameters()]
        self._has_class_token = "cls_token" in names or "class_embedding" in names
        self._first_patch = self._has_class_token + ("distillation_token" in names)
        self._first_patch += getattr(model.config, "num_register_tokens", 0)
        self._options = {"output_hidden_states": True, "return_dict": True}
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            learnt_at = getattr(model.config, "image_size", None)
            self._options["interpolate_pos_encoding"] = architecture.side != learnt_at
        super().__init__(model, architecture, bfloat16)
        self.register_load_state_dict_pre_hook(_rename_stored_weights)

    def _summary_and_layers(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        output = self.model(pixel_values=inputs, **self._options)
        *layers, last = (
            _as_patches(x) if x.ndim == 4 else x[:, self._first_patch :]
            for x in (*output.hidden_states[1:], output.last_hidden_state)
        )
        summary = output.get("pooler_output")
        if summary is None:
            summary = output.last_hidden_state[:, 0] if self._has_class_token else last.mean(1)
        return summary.flatten(1), layers


def _rename_stored_weights(
    backbone: Backbone, stored: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Update old weight names through the loader of transformers, which alone knows them."""
    prefix += "model."
    given = [key for key in stored if key.startswith(prefix)]
    if given and set(given) != set(backbone.model.state_dict(prefix=prefix)):
        weights = {key.removeprefix(prefix): stored.pop(key) for key in given}
        try:
            renamed = build_transformers(backbone.architecture, weights)
        except InputError as error:
            advice = "If a newer transformers stored this classifier, upgrade transformers."
            raise InputError(f"{error} {advice}") from error
        stored.update(renamed.state_dict(prefix=prefix))


def _build(architecture: Architecture, files: ModelFiles | None, bfloat16: bool) -> Backbone:
    with torch.random.fork_rng(devices=[]):
        if architecture.library == "timm":
            model = build_timm(architecture, 0, files, architecture.side)
            return _TimmBackbone(model, architecture, bfloat16)
        model = build_transformers(architecture, files)
        return _TransformersBackbone(model, architecture, bfloat16)


def load_backbone(
    name: str = DEFAULT_BACKBONE,
    side: int | None = None,
    bfloat16: bool = False,
    key: str = "model.name",
) -> Backbone:
    """Load a pretrained backbone.

    Args:
        side: The input resolution, by default the model's own.
        key: The setting that messages name.
    """
    architecture = describe(name, key)
    architecture = replace(architecture, side=side or architecture.side)
    with blamed_on(f"{key}={name} does not work as a backbone at {architecture.side} pixels"):
        return _build(architecture, locate(name, key), bfloat16)


def rebuild_backbone(description: dict[str, Any]) -> Backbone:
    """Build a stored backbone with random weights, ready for `load_state_dict`.

    It reads no file and downloads nothing.
    """
    with blamed_on("the stored backbone cannot be rebuilt"):
        return _build(Architecture(**description["architecture"]), None, description["bfloat16"])
