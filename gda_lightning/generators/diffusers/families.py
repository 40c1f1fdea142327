"""Calls the denoiser of each family of latent pipelines as diffusers does, for LoRA training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gda_lightning.generators.diffusers.lora import diffusion_loss, flow_loss

# A prompt is encoded as token embeddings, and a pooled embedding if the family has one.
EncodedPrompt = tuple[Tensor, ...]


@dataclass(frozen=True)
class Family:
    """The functions that differ between families of pipelines.

    Attributes:
        encode: Encodes a prompt, given the pipeline.
        predict: Calls the denoiser, given the pipeline, latents, timesteps and encoded prompts.
        loss: `diffusion_loss` or `flow_loss`.
    """

    encode: Callable[[Any, str], EncodedPrompt]
    predict: Callable[..., Tensor]
    loss: Callable[..., Tensor]


def _encode_sd(pipeline: Any, prompt: str) -> EncodedPrompt:
    return pipeline.encode_prompt(prompt, pipeline.device, 1, False)[:1]


def _encode_xl(pipeline: Any, prompt: str) -> EncodedPrompt:
    return pipeline.encode_prompt(prompt, do_classifier_free_guidance=False)[::2]


def _encode_sd3(pipeline: Any, prompt: str) -> EncodedPrompt:
    return pipeline.encode_prompt(prompt, None, None, do_classifier_free_guidance=False)[::2]


def _encode_flux(pipeline: Any, prompt: str) -> EncodedPrompt:
    return pipeline.encode_prompt(prompt, None)[:2]


def _predict_sd(pipeline: Any, x: Tensor, timesteps: Tensor, tokens: Tensor) -> Tensor:
    return pipeline.unet(x, timesteps, encoder_hidden_states=tokens).sample


def _predict_xl(
    pipeline: Any, x: Tensor, timesteps: Tensor, tokens: Tensor, pooled: Tensor
) -> Tensor:
    size = [length * pipeline.vae_scale_factor for length in x.shape[2:]]
    # SDXL is conditioned on the original size, the crop's corner and the target size.
    time_ids = x.new_tensor([*size, 0, 0, *size]).expand(len(x), -1)
    added = {"text_embeds": pooled, "time_ids": time_ids}
    return pipeline.unet(x, timesteps, encoder_hidden_states=tokens, added_cond_kwargs=added).sample


def _predict_sd3(
    pipeline: Any, x: Tensor, timesteps: Tensor, tokens: Tensor, pooled: Tensor
) -> Tensor:
    return pipeline.transformer(
        x, encoder_hidden_states=tokens, pooled_projections=pooled, timestep=timesteps
    ).sample


def _predict_flux(
    pipeline: Any, x: Tensor, timesteps: Tensor, tokens: Tensor, pooled: Tensor
) -> Tensor:
    """Call FLUX, which takes a sequence of 2x2 patches, each with its row and column."""
    patches = F.pixel_unshuffle(x, 2)
    positions = torch.cartesian_prod(*(torch.arange(count) for count in (1, *patches.shape[2:])))
    predicted = pipeline.transformer(
        patches.flatten(2).mT,
        encoder_hidden_states=tokens,
        pooled_projections=pooled,
        timestep=timesteps / len(pipeline.scheduler),
        img_ids=positions.to(x),
        txt_ids=x.new_zeros(tokens.shape[1], 3),
        guidance=x.new_ones(len(x)) if pipeline.transformer.config.guidance_embeds else None,
    ).sample
    return F.pixel_shuffle(predicted.mT.reshape(patches.shape), 2)


FAMILIES = {
    "StableDiffusionPipeline": Family(_encode_sd, _predict_sd, diffusion_loss),
    "StableDiffusionXLPipeline": Family(_encode_xl, _predict_xl, diffusion_loss),
    "StableDiffusion3Pipeline": Family(_encode_sd3, _predict_sd3, flow_loss),
    "FluxPipeline": Family(_encode_flux, _predict_flux, flow_loss),
}
