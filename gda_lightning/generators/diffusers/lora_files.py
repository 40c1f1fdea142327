"""Merges a user's LoRA weights into a pretrained generator."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from gda_lightning.classifier.backbones.libraries import blamed_on
from gda_lightning.errors import import_extra
from gda_lightning.generators.diffusers.lora import Pretrained
from gda_lightning.pools.provenance import Provenance

KEY = "generator.lora.weights"


@torch.no_grad()
def _merge_ours(generator: Pretrained, weights: dict[str, Tensor], scale: float) -> None:
    layers = [x.removesuffix(".lora_A.weight") for x in weights if x.endswith(".lora_A.weight")]
    if not layers:
        raise ValueError("it holds another kind of generator, and no adapter")
    for name in layers:
        change = weights[f"{name}.lora_B.weight"] @ weights[f"{name}.lora_A.weight"]
        generator.get_submodule(name).get_parameter("weight").add_(change, alpha=scale)


def _merge_theirs(pipeline: Any, file: Path, weights: dict[str, Tensor], scale: float) -> None:
    import_extra("peft", KEY, "diffusers")
    pipeline.load_lora_weights(str(file.parent), weight_name=file.name, use_safetensors=True)
    networks = (x for x in pipeline.components.values() if isinstance(x, torch.nn.Module))
    loaded = sum(x.numel() for n in networks for name, x in n.named_parameters() if "lora_" in name)
    # diffusers passes over the weights of layers that the pipeline lacks.
    if not 0 < (held := sum(x.numel() for x in weights.values() if x.ndim > 1)) <= loaded:
        raise ValueError(f"only {loaded:,} of its {held:,} weights have a place")
    pipeline.fuse_lora(lora_scale=scale)
    pipeline.unload_lora_weights()


def merge_lora(generator: Pretrained, file: Path, scale: float) -> None:
    """From a run's generator.safetensors, or any file that diffusers' `load_lora_weights` reads."""
    with blamed_on(f"{KEY}={file} cannot be read as safetensors"), safe_open(file, "pt") as opened:
        header, weights = (opened.metadata() or {}).get("gda_generator"), load_file(file)
    with blamed_on(f"{KEY}={file} does not fit this pipeline"):
        if header:
            stored = json.loads(header)
            if below := stored["settings"].get("lora_weights"):
                raise ValueError(f"it was fitted on top of {below}, and means nothing alone")
            _merge_ours(generator, weights, scale)
            seen = Provenance(weights["gda_seen"].numpy(), **stored["provenance"])
            generator.provenance = seen.on_top_of(generator.provenance)
        elif pipeline := getattr(generator, "pipeline", None):
            _merge_theirs(pipeline, file, weights, scale)
        else:
            raise ValueError("one on pixels takes only the generator.safetensors of `gda sample`")
