"""LoRA (Hu et al. 2022) for pretrained denoisers: training an adapter, and merging a stored one."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from gda_lightning.classifier.backbones.libraries import blamed_on
from gda_lightning.data.images import ImageSet
from gda_lightning.engine.accumulating import Accumulating, Loss
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.loggers import worth_logging
from gda_lightning.errors import InputError, import_extra
from gda_lightning.generators.base import Generator
from gda_lightning.generators.sampling import in_bfloat16
from gda_lightning.generators.training import training_batches
from gda_lightning.pools.provenance import Provenance

WEIGHTS_KEY = "generator.lora.weights"
ATTENTION_LAYERS = ["to_q", "to_k", "to_v", "to_out.0"]
GRADIENT_CHECKPOINTING_PARAMETERS = 10**9  # Larger denoisers recompute their activations.
MAX_GRADIENT_NORM = 1.0

Predict = Callable[[Tensor, Tensor], Tensor]  # It takes noisy images and their timesteps.


@dataclass(frozen=True)
class LoraRecipe:
    steps: int
    rank: int
    lr: float
    batch_size: int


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


class Pretrained(Generator):
    """A generator around a pretrained denoiser. It trains and stores nothing but an adapter."""

    tolerates_bfloat16 = True
    denoiser_name = "unet"  # The denoiser has this attribute name, here and in diffusers.
    recipe: LoraRecipe | None = None

    @property
    def denoiser(self) -> Any:
        return getattr(self, self.denoiser_name)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the denoiser's training loss on (N, C, H, W) images in -1..1."""
        raise NotImplementedError

    def add_adapter(self, recipe: LoraRecipe) -> None:
        """Add untrained LoRA layers to the denoiser's attention, for `fit` to train."""
        peft = import_extra("peft", "generator.lora", "diffusers")
        config = peft.LoraConfig(
            r=recipe.rank, lora_alpha=recipe.rank, target_modules=ATTENTION_LAYERS
        )
        with blamed_on("generator.lora.steps needs a network with attention"):
            peft.inject_adapter_in_model(config, self.denoiser)
        for parameter in self.denoiser.parameters():
            if parameter.requires_grad:  # Small updates would vanish in bfloat16.
                parameter.data = parameter.data.float()
        self.recipe = recipe

    def fit(self, real: ImageSet, session: Session) -> None:
        if self.recipe is None:
            return
        if self.denoiser.num_parameters() > GRADIENT_CHECKPOINTING_PARAMETERS:
            self.denoiser.enable_gradient_checkpointing()
        self.to(session.ranks.device)
        batches = training_batches(real, session, self.recipe.batch_size, self.recipe.steps)
        bfloat16 = in_bfloat16(self, session.ranks.settings)
        training = LoraTraining(self.denoiser, self.loss, self.recipe, bfloat16)
        session.fit(training, batches, "Fitting LoRA")

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """Return the adapter alone, under the names that diffusers' LoRA files use."""
        if self.recipe is None:
            return {}
        from peft import get_peft_model_state_dict

        weights = get_peft_model_state_dict(self.denoiser)
        return {f"{self.denoiser_name}.{name}": weight for name, weight in weights.items()}

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *_: Any, **__: Any) -> Any:
        from peft import set_peft_model_state_dict

        if state_dict.keys() != self.state_dict().keys():
            raise InputError("the stored adapter is for other layers than this pipeline has.")
        weights = {name.partition(".")[2]: weight for name, weight in state_dict.items()}
        return set_peft_model_state_dict(self.denoiser, weights)


def merge_lora(generator: Pretrained, file: Path, scale: float) -> None:
    """Merge in a run's generator.safetensors, or a file that `load_lora_weights` reads."""
    with blamed_on(f"{WEIGHTS_KEY}={file} cannot be read as safetensors"):
        with safe_open(file, "pt") as opened:
            header = (opened.metadata() or {}).get("gda_generator")
        weights = load_file(file)
    with blamed_on(f"{WEIGHTS_KEY}={file} does not fit this pipeline"):
        if header:
            _merge_generator_file(generator, json.loads(header), weights, scale)
        elif hasattr(generator, "pipeline"):
            _merge_with_diffusers(generator.pipeline, file, weights, scale)
        else:
            raise ValueError(
                "a pixel-space U-Net takes only the generator.safetensors of `gda sample`"
            )


@torch.no_grad()
def _merge_generator_file(
    generator: Pretrained, header: dict[str, Any], weights: dict[str, Tensor], scale: float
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
    provenance = Provenance(weights["gda_seen"].numpy(), **header["provenance"])
    generator.provenance = provenance.on_top_of(generator.provenance)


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
