"""How each family of latent pipelines calls its denoiser, which training must do just the same."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.generators.diffusers.lora import diffusion_loss, flow_loss

Text = tuple[Tensor, ...]  # A prompt's tokens, and its pooled embedding if the family has one.


@dataclass(frozen=True)
class Family:
    encode: Callable[[Any, str], Text]
    predict: Callable[..., Tensor]  # From the pipeline, latents, noise levels and the text.
    loss: Callable[..., Tensor]


def _text_sd(pipeline: Any, prompt: str) -> Text:
    return pipeline.encode_prompt(prompt, pipeline.device, 1, False)[:1]


def _text_xl(pipeline: Any, prompt: str) -> Text:
    return pipeline.encode_prompt(prompt, do_classifier_free_guidance=False)[::2]


def _text_sd3(pipeline: Any, prompt: str) -> Text:
    return pipeline.encode_prompt(prompt, None, None, do_classifier_free_guidance=False)[::2]


def _text_flux(pipeline: Any, prompt: str) -> Text:
    return pipeline.encode_prompt(prompt, None)[:2]


def _predict_sd(pipeline: Any, x: Tensor, levels: Tensor, tokens: Tensor) -> Tensor:
    return pipeline.unet(x, levels, encoder_hidden_states=tokens).sample


def _predict_xl(pipeline: Any, x: Tensor, levels: Tensor, tokens: Tensor, pooled: Tensor) -> Tensor:
    size = [side * pipeline.vae_scale_factor for side in x.shape[2:]]
    uncropped = x.new_tensor([*size, 0, 0, *size]).expand(len(x), -1)
    added = {"text_embeds": pooled, "time_ids": uncropped}
    return pipeline.unet(x, levels, encoder_hidden_states=tokens, added_cond_kwargs=added).sample


def _predict_sd3(
    pipeline: Any, x: Tensor, levels: Tensor, tokens: Tensor, pooled: Tensor
) -> Tensor:
    return pipeline.transformer(
        x, encoder_hidden_states=tokens, pooled_projections=pooled, timestep=levels
    ).sample


def _predict_flux(
    pipeline: Any, x: Tensor, levels: Tensor, tokens: Tensor, pooled: Tensor
) -> Tensor:
    """It takes a sequence of 2x2 patches, each with its row and column."""
    patches = F.pixel_unshuffle(x, 2)
    places = torch.cartesian_prod(*(torch.arange(count) for count in (1, *patches.shape[2:])))
    predicted = pipeline.transformer(
        patches.flatten(2).mT,
        encoder_hidden_states=tokens,
        pooled_projections=pooled,
        timestep=levels / len(pipeline.scheduler),
        img_ids=places.to(x),
        txt_ids=x.new_zeros(tokens.shape[1], 3),
        guidance=x.new_ones(len(x)) if pipeline.transformer.config.guidance_embeds else None,
    ).sample
    return F.pixel_shuffle(predicted.mT.reshape(patches.shape), 2)


FAMILIES = {
    "StableDiffusionPipeline": Family(_text_sd, _predict_sd, diffusion_loss),
    "StableDiffusionXLPipeline": Family(_text_xl, _predict_xl, diffusion_loss),
    "StableDiffusion3Pipeline": Family(_text_sd3, _predict_sd3, flow_loss),
    "FluxPipeline": Family(_text_flux, _predict_flux, flow_loss),
}
