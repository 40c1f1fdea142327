"""Downloads NVIDIA's StyleGAN2-ADA and EDM networks, and converts them to generators."""

import logging
import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gda_lightning.data.download import download
from gda_lightning.errors import InputError
from gda_lightning.generators.base import Generator, Task
from gda_lightning.generators.edm.generator import EDM
from gda_lightning.generators.nvidia_pickle import Record, read_pickle, weights_of
from gda_lightning.generators.stylegan2_ada.generator import StyleGAN2ADA

log = logging.getLogger(__name__)

# Each entry is the weights' URL and their licence.
RELEASED_WEIGHTS = {
    "stylegan2_ada": (
        "https://nvlabs-fi-cdn.nvidia.com/stylegan2-ada-pytorch/pretrained/cifar10.pkl",
        "the NVIDIA Source Code License",
    ),
    "edm": (
        "https://nvlabs-fi-cdn.nvidia.com/edm/pretrained/edm-cifar10-32x32-cond-vp.pkl",
        "CC BY-NC-SA 4.0",
    ),
}
MAX_LAYERS = 256  # A file's claims are bounded, so that building its network cannot hang.
MAX_CLASSES = 10**5


class _Options:
    """Holds the arguments of one of NVIDIA's constructors, and refuses those left unread."""

    def __init__(self, given: dict[str, Any] | None) -> None:
        self.unread = dict(given or {})

    def take(self, name: str, default: Any = None) -> Any:
        return self.unread.pop(name, default)

    def finish(self, ignored: tuple[str, ...], **required: Any) -> None:
        """Check that each unread argument is either ignored or has its required value."""
        for name, value in self.unread.items():
            value = list(value) if isinstance(value, tuple) else value
            if name not in ignored and (name not in required or value != required[name]):
                raise ValueError(f"its option {name}={value!r} is not supported")


def _task(resolution: int, channels: int, classes: int) -> Task:
    if not 0 < classes <= MAX_CLASSES:
        raise ValueError(f"it has {classes} classes; only class-conditional networks are supported")
    return Task((resolution, resolution, channels), (1,) * classes)


def _layer_count(count: int) -> int:
    if count > MAX_LAYERS:
        raise ValueError(f"it claims {count} layers")
    return count


def build_with_weights(
    generator_class: type[Generator],
    task: Task,
    settings: dict[str, Any],
    sampling: dict[str, Any],
    weights: dict[str, Tensor],
) -> Generator:
    """Build a generator around a file's weights, which must match it exactly.

    It is built on the meta device, so no memory is taken for sizes that a file merely claims.
    """
    with torch.device("meta"):
        generator = generator_class.create(task, settings, sampling)
    generator.load_state_dict(weights, assign=True)
    return generator


def stylegan_settings(arguments: dict[str, Any]) -> tuple[Task, dict[str, Any]]:
    """Translate the arguments of NVIDIA's `Generator` into those of `StyleGAN2ADA`."""
    top = _Options(arguments)
    mapping = _Options(top.take("mapping_kwargs"))
    synthesis = _Options(top.take("synthesis_kwargs"))
    task = _task(top.take("img_resolution"), top.take("img_channels"), top.take("c_dim", 0))
    settings = {
        "latent": top.take("z_dim"),
        "style": top.take("w_dim"),
        "mapping_layers": _layer_count(mapping.take("num_layers", 8)),
        "mapping_rate": mapping.take("lr_multiplier", 0.01),
        "embedded": mapping.take("embed_features"),
        "mapping_width": mapping.take("layer_features"),
        "channel_base": synthesis.take("channel_base", 32768),
        "channel_max": synthesis.take("channel_max", 512),
        "clamp": synthesis.take("conv_clamp"),
    }
    top.finish(())
    mapping.finish(("w_avg_beta",), activation="lrelu")
    # The filter is read from the buffers, and one of another length fails to load.
    synthesis.finish(
        ("num_fp16_res", "fp16_channels_last", "resample_filter"),
        architecture="skip",
        activation="lrelu",
        use_noise=True,
    )
    return task, settings


def edm_settings(arguments: dict[str, Any]) -> tuple[Task, dict[str, Any]]:
    """Translate the arguments of NVIDIA's `EDMPrecond` into those of `EDM`."""
    options = _Options({"model_type": "DhariwalUNet", **arguments})
    resolution, channels = options.take("img_resolution"), options.take("img_channels")
    task = _task(resolution, channels, options.take("label_dim", 0))
    sigma_min, sigma_max = options.take("sigma_min", 0), options.take("sigma_max", math.inf)
    settings = {
        "width": options.take("model_channels", 128),
        "multipliers": list(options.take("channel_mult", (1, 2, 2, 2))),
        "blocks": _layer_count(options.take("num_blocks", 4)),
        "attention": list(options.take("attn_resolutions", (16,))),
        "dropout": options.take("dropout", 0.1),
        "augment_labels": options.take("augment_dim", 0),
        "embedding_multiplier": options.take("channel_mult_emb", 4),
        "sigma_data": options.take("sigma_data", 0.5),
        "sigma_range": [max(0.002, sigma_min), min(80.0, sigma_max)],
    }
    options.finish(
        ("use_fp16", "label_dropout"),
        model_type="SongUNet",
        embedding_type="positional",
        encoder_type="standard",
        decoder_type="standard",
        channel_mult_noise=1,
        resample_filter=[1, 1],
    )
    return task, settings


def _infer_edm_arguments(network: Record, weights: dict[str, Tensor]) -> dict[str, Any]:
    """Work out the constructor's arguments from the weights, for a file that omits them."""
    embedding, width = weights["model.map_layer0.weight"].shape
    outputs = {}  # It maps an encoder block's resolution and index to its channels.
    for key, weight in weights.items():
        match = re.fullmatch(r"model\.enc\.(\d+)x\d+_block(\d+)\.conv0\.weight", key)
        if match:
            outputs[int(match[1]), int(match[2])] = len(weight)
    resolutions = sorted({resolution for resolution, _ in outputs}, reverse=True)
    attributes = (
        "img_resolution",
        "img_channels",
        "label_dim",
        "sigma_min",
        "sigma_max",
        "sigma_data",
    )
    return {
        **{name: network.state[name] for name in attributes},
        "model_type": network.state["_modules"]["model"].class_name,
        "model_channels": width,
        "channel_mult": [outputs[resolution, 0] // width for resolution in resolutions],
        "channel_mult_emb": embedding // width,
        "num_blocks": len(outputs) // len(resolutions),
        "attn_resolutions": [
            size for size in resolutions if f"model.enc.{size}x{size}_block0.qkv.weight" in weights
        ],
        "augment_dim": weights.get("model.map_augment.weight", torch.empty(0, 0)).shape[1],
    }


def _convert(root: dict[str, Any]) -> Generator:
    network = root.get("G_ema") or root.get("ema")
    if not isinstance(network, Record):
        raise ValueError("it holds neither 'G_ema' (StyleGAN2-ADA) nor 'ema' (EDM)")
    weights = weights_of(network)
    arguments = network.state.get("_init_kwargs")
    kind: type[Generator]
    if network.class_name == "Generator":
        kind, prefix = StyleGAN2ADA, "network."
        task, settings = stylegan_settings(arguments)
    elif network.class_name == "EDMPrecond":
        kind, prefix = EDM, "denoiser."
        task, settings = edm_settings(arguments or _infer_edm_arguments(network, weights))
    else:
        raise ValueError(f"its network is a {network.class_name}, not a Generator or an EDMPrecond")
    renamed = {prefix + key: value for key, value in weights.items()}
    return build_with_weights(kind, task, settings, {}, renamed)


def import_pickle(path: Path) -> Generator:
    """Convert the EMA network in one of NVIDIA's pickles, without running any of its code."""
    root = read_pickle(path)
    try:
        return _convert(root)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        raise InputError(f"{path} cannot be imported: {error}.") from error


def download_released(kind: str, cache: Path) -> Path:
    """Download NVIDIA's CIFAR-10 weights for this generator, and state their licence."""
    url, licence = RELEASED_WEIGHTS[kind]
    log.info(
        "NVIDIA's released weights are under %s. They, and works derived from them, are for "
        "non-commercial use only.",
        licence,
    )
    target = cache / "downloads" / "nvidia" / url.rpartition("/")[2]
    advice = "If you have a copy, give it as generator.source=PATH."
    # No checksums are published, so reading the file is what tells it from an error page.
    return download([url], target, read_pickle, advice)
