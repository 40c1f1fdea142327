"""A generator around pretrained networks, whose weights are in memory only while it works."""

import gc
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from gda_lightning.classifier.backbones.libraries import blamed_on
from gda_lightning.data.images import ImageSet
from gda_lightning.engine.fitting import Session, seeded
from gda_lightning.engine.memory import memory_advice
from gda_lightning.errors import InputError, import_extra
from gda_lightning.generators.base import Generator, Task
from gda_lightning.generators.diffusers.lora import LoraRecipe, LoraTraining, StoredLora
from gda_lightning.generators.sampling import in_bfloat16
from gda_lightning.generators.training import training_batches

ATTENTION_LAYERS = ["to_q", "to_k", "to_v", "to_out.0"]
GRADIENT_CHECKPOINTING_PARAMETERS = 10**9  # Larger denoisers recompute their activations.


class Pretrained(Generator):
    """It trains and stores nothing but an adapter. Its networks are submodules after `load`.

    Attributes:
        denoiser_name: The denoiser's attribute name, here and in diffusers.
        recipe: How `fit` trains an adapter, if it does.
        stored_lora: Weights that are merged in whenever the networks are loaded.
    """

    tolerates_bfloat16 = True
    denoiser_name = "unet"
    recipe: LoraRecipe | None = None
    stored_lora: StoredLora | None = None

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        # This follows `to(device)`, and so tells where the networks belong once they are loaded.
        self.register_buffer("_place", torch.empty(0), persistent=False)
        self._adapter: Mapping[str, Tensor] = {}

    def load_networks(self) -> dict[str, nn.Module]:
        """Read the pretrained networks from their files."""
        raise NotImplementedError

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the denoiser's training loss on (N, C, H, W) images in -1..1."""
        raise NotImplementedError

    @property
    def is_loaded(self) -> bool:
        return hasattr(self, self.denoiser_name)

    @property
    def denoiser(self) -> Any:
        return getattr(self.load(), self.denoiser_name)

    def load(self) -> Self:
        if self.is_loaded:
            return self
        device, advice = self.device, self.memory_advice or "End the other programs that use it."
        with memory_advice("Loading the pipeline", advice), torch.autocast("cpu", enabled=False):
            for name, network in self.load_networks().items():
                self.add_module(name, network.requires_grad_(False).eval())
            if self.stored_lora:
                self.stored_lora.merge_into(self)
            if self.recipe:
                self._add_adapter(self.recipe)
            return self.eval().to(device)

    def release(self) -> None:
        if self.is_loaded:
            self._adapter = {name: x.cpu() for name, x in self.state_dict().items()}
            for name in [name for name, _ in self.named_children()]:
                delattr(self, name)
            gc.collect()  # The libraries' modules refer to each other.
            torch.cuda.empty_cache()
        self.cpu()

    def plan_adapter(self, recipe: LoraRecipe) -> None:
        """Have `fit` train LoRA layers on the denoiser's attention."""
        import_extra("peft", "generator.lora", "diffusers")
        self.recipe = recipe

    def _add_adapter(self, recipe: LoraRecipe) -> None:
        import peft

        config = peft.LoraConfig(
            r=recipe.rank, lora_alpha=recipe.rank, target_modules=ATTENTION_LAYERS
        )
        with (
            blamed_on("generator.lora.steps needs a network with attention"),
            seeded(recipe.seed, "generator"),
        ):
            peft.inject_adapter_in_model(config, self.denoiser)
        for parameter in self.denoiser.parameters():
            if parameter.requires_grad:  # Small updates would vanish in bfloat16.
                parameter.data = parameter.data.float()
        if self._adapter:
            self.load_state_dict(self._adapter)

    def fit(self, real: ImageSet, session: Session) -> None:
        if self.recipe is None:
            return
        self.to(session.ranks.device)
        if self.denoiser.num_parameters() > GRADIENT_CHECKPOINTING_PARAMETERS:
            self.denoiser.enable_gradient_checkpointing()
        batches = training_batches(real, session, self.recipe.batch_size, self.recipe.steps)
        bfloat16 = in_bfloat16(self, session.ranks.settings)
        training = LoraTraining(self.denoiser, self.loss, self.recipe, bfloat16)
        session.fit(training, batches, "Fitting LoRA")

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """Return the adapter alone, under the names that diffusers' LoRA files use."""
        if self.recipe is None or not self.is_loaded:
            return dict(self._adapter)
        from peft import get_peft_model_state_dict

        weights = get_peft_model_state_dict(self.denoiser)
        return {f"{self.denoiser_name}.{name}": weight for name, weight in weights.items()}

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *_: Any, **__: Any) -> Any:
        self._adapter = state_dict
        if not self.is_loaded:
            return None
        from peft import set_peft_model_state_dict

        if state_dict.keys() != self.state_dict().keys():
            raise InputError("the stored adapter is for other layers than this pipeline has.")
        weights = {name.partition(".")[2]: weight for name, weight in state_dict.items()}
        return set_peft_model_state_dict(self.denoiser, weights)
