"""Adapts a pretrained denoiser to the real images with LoRA (Hu et al. 2022), through peft."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda_lightning.classifier.backbones.libraries import blamed_on
from gda_lightning.data.images import ImageSet
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.accumulating import Accumulating
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.loggers import worth_logging
from gda_lightning.engine.seeding import derive_seed
from gda_lightning.errors import InputError, import_extra
from gda_lightning.generators.base import Generator
from gda_lightning.generators.sampling import in_bfloat16

ATTENTION = ["to_q", "to_k", "to_v", "to_out.0"]
RECOMPUTES_ABOVE = 10**9  # parameters
Loss = Callable[[Tensor, Tensor], Tensor]
Predict = Callable[[Tensor, Tensor], Tensor]  # From noisy images and their noise levels.


@dataclass(frozen=True)
class Recipe:
    steps: int
    rank: int
    lr: float
    batch_size: int


def diffusion_loss(predict: Predict, clean: Tensor, schedule: Any) -> Tensor:
    """DDPM's, for whichever of the noise, the velocity and the image the network predicts."""
    noise = torch.randn_like(clean)
    levels = torch.randint(len(schedule), (len(clean),), device=clean.device)
    velocity = schedule.get_velocity(clean, noise, levels)
    targets = {"epsilon": noise, "v_prediction": velocity, "sample": clean}
    predicted = predict(schedule.add_noise(clean, noise, levels), levels)
    return F.mse_loss(predicted.float(), targets[schedule.config.prediction_type])


def flow_loss(predict: Predict, clean: Tensor, schedule: Any) -> Tensor:
    """Rectified flow's, at logit-normal times (Esser et al. 2024)."""
    noise, times = torch.randn_like(clean), torch.randn(len(clean), device=clean.device).sigmoid()
    noisy = clean.lerp(noise, times.view(-1, 1, 1, 1))
    return F.mse_loss(predict(noisy, times * len(schedule)).float(), noise - clean)


class LoraTraining(Accumulating):
    """Its checkpoints hold the adapter, and not the pretrained weights."""

    def __init__(self, denoiser: nn.Module, loss: Loss, recipe: Recipe, bfloat16: bool) -> None:
        super().__init__()
        self.denoiser, self.loss, self.recipe, self.autocasts = denoiser, loss, recipe, bfloat16
        self.learnt = {name: x for name, x in self.named_parameters() if x.requires_grad}
        self.strict_loading = False

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.learnt.values(), self.recipe.lr)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocasts):
            loss = self.accumulated(self.loss, *batch)
        if worth_logging(self.trainer, batch_idx):
            self.log("generator/loss", loss)
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        nn.utils.clip_grad_norm_(self.learnt.values(), 1.0)
        left = 1 - self.global_step / self.recipe.steps
        optimizer.param_groups[0]["lr"] = self.recipe.lr * min(1.0, 2 * left)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = {name: checkpoint["state_dict"][name] for name in self.learnt}


class Pretrained(Generator):
    """A generator around someone else's denoiser. All that it learns and stores is an adapter."""

    tolerates_bfloat16 = True
    denoiser_name = "unet"  # Its attribute, here and in diffusers' pipelines.
    recipe: Recipe | None = None

    @property
    def denoiser(self) -> Any:
        return getattr(self, self.denoiser_name)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """The denoiser's training loss on (N, C, H, W) images in -1..1."""
        raise NotImplementedError

    def add_adapter(self, recipe: Recipe) -> None:
        peft = import_extra("peft", "generator.lora", "diffusers")
        config = peft.LoraConfig(r=recipe.rank, lora_alpha=recipe.rank, target_modules=ATTENTION)
        with blamed_on("generator.lora.steps needs a network with attention"):
            peft.inject_adapter_in_model(config, self.denoiser)
        for parameter in self.denoiser.parameters():
            if parameter.requires_grad:  # Small updates would vanish in bfloat16.
                parameter.data = parameter.data.float()
        self.recipe = recipe

    def fit(self, real: ImageSet, session: Session) -> None:
        if not (recipe := self.recipe):
            return
        if self.denoiser.num_parameters() > RECOMPUTES_ABOVE:
            self.denoiser.enable_gradient_checkpointing()
        self.to(session.ranks.device)
        seed = derive_seed(session.seed, "generator batches")
        data = GDADataModule(real, batch_size=recipe.batch_size, steps=recipe.steps, seed=seed)
        bfloat16 = in_bfloat16(self, session.ranks.settings)
        session.fit(LoraTraining(self.denoiser, self.loss, recipe, bfloat16), data, "Fitting LoRA")

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """The adapter, under the names that diffusers' LoRA files use."""
        if not self.recipe:
            return {}
        from peft import get_peft_model_state_dict

        weights = get_peft_model_state_dict(self.denoiser)
        return {f"{self.denoiser_name}.{name}": x for name, x in weights.items()}

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *_: Any, **__: Any) -> Any:
        from peft import set_peft_model_state_dict

        if state_dict.keys() != self.state_dict().keys():
            raise InputError("the stored adapter is for other layers than this pipeline has.")
        weights = {name.partition(".")[2]: x for name, x in state_dict.items()}
        return set_peft_model_state_dict(self.denoiser, weights)
