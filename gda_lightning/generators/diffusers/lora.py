"""LoRA (Hu et al. 2022) for pretrained denoisers: training an adapter, and merging a stored one."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from gda_lightning.classifier.backbones.libraries import blamed_on
from gda_lightning.engine.accumulating import Accumulating, Loss
from gda_lightning.engine.loggers import worth_logging
from gda_lightning.errors import import_extra
from gda_lightning.pools.provenance import Provenance

WEIGHTS_KEY = "generator.lora.weights"
MAX_GRADIENT_NORM = 1.0

Predict = Callable[[Tensor, Tensor], Tensor]  # It takes noisy images and their timesteps.


@dataclass(frozen=True)
class LoraRecipe:
    steps: int
    rank: int
    lr: float
    batch_size: int
    seed: int = 0


def diffusion_loss(predict: Predict, clean: Tensor, scheduler: Any) -> Tensor:
    """Return the DDPM loss, for a network that predicts the noise, the velocity or the image."""
    noise = torch.randn_like(clean)
    timesteps = torch.randint(len(scheduler), (len(clean),), device=clean.device)
    velocity = scheduler.get_velocity(clean, noise, timesteps)
    targets = {"epsilon": noise, "v_prediction": velocity, "sample": clean}
    predicted = predict(scheduler.add_noise(clean, noise, timesteps), timesteps)
    return F.mse_loss(predicted.float(), targets[scheduler.config.prediction_type])


def flow_loss(predict: Predict, clean: Tensor, scheduler: Any) -> Tensor:
    """Return the rectified-flow loss at logit-normal times (Esser et al. 2024)."""
    noise = torch.randn_like(clean)
    times = torch.randn(len(clean), device=clean.device).sigmoid()
    noisy = clean.lerp(noise, times.view(-1, 1, 1, 1))
    return F.mse_loss(predict(noisy, times * len(scheduler)).float(), noise - clean)


class LoraTraining(Accumulating):
    """Trains a denoiser's adapter. Its checkpoints leave out the pretrained weights."""

    def __init__(self, denoiser: nn.Module, loss: Loss, recipe: LoraRecipe, bfloat16: bool) -> None:
        super().__init__()
        self.denoiser = denoiser
        self.loss = loss
        self.recipe = recipe
        self.autocast_enabled = bfloat16
        self.trainable = {
            name: parameter
            for name, parameter in self.named_parameters()
            if parameter.requires_grad
        }
        self.strict_loading = False

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.trainable.values(), self.recipe.lr)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast_enabled):
            loss = self.accumulated(self.loss, *batch)
        if worth_logging(self.trainer, batch_idx):
            self.log("generator/loss", loss)
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        nn.utils.clip_grad_norm_(self.trainable.values(), MAX_GRADIENT_NORM)
        # The learning rate is constant for the first half, and then decays linearly to 0.
        remaining = 1 - self.global_step / self.recipe.steps
        optimizer.param_groups[0]["lr"] = self.recipe.lr * min(1.0, 2 * remaining)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = {name: checkpoint["state_dict"][name] for name in self.trainable}


@dataclass(frozen=True)
class StoredLora:
    """LoRA weights to merge in: a run's generator.safetensors, or a file that diffusers reads."""

    file: Path
    scale: float

    @property
    def header(self) -> dict[str, Any] | None:
        """The header of a run's generator file, or None for any other."""
        with (
            blamed_on(f"{WEIGHTS_KEY}={self.file} cannot be read as safetensors"),
            safe_open(self.file, "pt") as opened,
        ):
            return json.loads((opened.metadata() or {}).get("gda_generator", "null"))

    def on_top_of(self, base: Provenance) -> Provenance:
        """Add the images that the adapter was trained on, if its file records them."""
        if not (header := self.header):
            return base
        seen = load_file(self.file)["gda_seen"].numpy()
        return Provenance(seen, **header["provenance"]).on_top_of(base)

    def merge_into(self, generator: nn.Module) -> None:
        header, weights = self.header, load_file(self.file)
        with blamed_on(f"{WEIGHTS_KEY}={self.file} does not fit this pipeline"):
            if header:
                _merge_generator_file(generator, header, weights, self.scale)
            elif hasattr(generator, "pipeline"):
                _merge_with_diffusers(generator.pipeline, self.file, weights, self.scale)
            else:
                raise ValueError(
                    "a pixel-space U-Net takes only the generator.safetensors of `gda sample`"
                )


@torch.no_grad()
def _merge_generator_file(
    generator: nn.Module, header: dict[str, Any], weights: dict[str, Tensor], scale: float
) -> None:
    base_weights = header["settings"].get("lora_weights")
    if base_weights:
        raise ValueError(f"it was trained on top of {base_weights}, and cannot be used alone")
    suffix = ".lora_A.weight"
    layers = [name.removesuffix(suffix) for name in weights if name.endswith(suffix)]
    if not layers:
        raise ValueError("it holds another kind of generator, and no adapter")
    for layer in layers:
        update = weights[f"{layer}.lora_B.weight"] @ weights[f"{layer}.lora_A.weight"]
        generator.get_submodule(layer).get_parameter("weight").add_(update, alpha=scale)


def _merge_with_diffusers(
    pipeline: Any, file: Path, weights: dict[str, Tensor], scale: float
) -> None:
    import_extra("peft", WEIGHTS_KEY, "diffusers")
    pipeline.load_lora_weights(str(file.parent), weight_name=file.name, use_safetensors=True)
    # diffusers silently skips the weights of layers that the pipeline lacks, so count them.
    in_file = sum(weight.numel() for weight in weights.values() if weight.ndim > 1)
    loaded = sum(
        parameter.numel()
        for component in pipeline.components.values()
        if isinstance(component, nn.Module)
        for name, parameter in component.named_parameters()
        if "lora_" in name
    )
    if not 0 < in_file <= loaded:
        raise ValueError(f"only {loaded:,} of its {in_file:,} weights match a layer")
    pipeline.fuse_lora(lora_scale=scale)
    pipeline.unload_lora_weights()
