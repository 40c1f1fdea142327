"""Converts NVIDIA's StyleGAN2-ADA and EDM networks to our generators."""

import logging
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gda_lightning.data.download import download
from gda_lightning.errors import InputError
from gda_lightning.generators.base import Generator, Task
from gda_lightning.generators.edm.generator import EDM
from gda_lightning.generators.nvidia_pickle import Record, read_pickle, weights_of
from gda_lightning.generators.stylegan2_ada.generator import StyleGAN2ADA

log = logging.getLogger(__name__)
M = TypeVar("M", bound=nn.Module)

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
MOST_LAYERS = 256


class _Options:
    """A constructor's arguments. Whatever is left unread is an option that we do not support."""

    def __init__(self, given: dict[str, Any] | None) -> None:
        self.left = dict(given or {})

    def take(self, name: str, default: Any = None) -> Any:
        return self.left.pop(name, default)

    def finish(self, ignored: tuple[str, ...], **required: Any) -> None:
        for name, value in self.left.items():
            value = list(value) if isinstance(value, tuple) else value
            if name not in ignored and (name not in required or value != required[name]):
                raise ValueError(f"its option {name}={value!r} is not supported")


def _task(side: int, channels: int, classes: int) -> Task:
    if not 0 < classes <= 10**5:
        raise ValueError(f"it has {classes} classes; only class-conditional networks are supported")
    return Task((side, side, channels), (1,) * classes)


def _layer_count(count: int) -> int:
    if count > MOST_LAYERS:
        raise ValueError(f"it claims {count} layers")
    return count


def with_weights(build: Callable[[], M], weights: dict[str, Tensor]) -> M:
    """Load strictly. Nothing is allocated for sizes that a file claims but does not hold."""
    with torch.device("meta"):
        module = build()
    module.load_state_dict(weights, assign=True)
    return module


def stylegan_settings(arguments: dict[str, Any]) -> tuple[Task, dict[str, Any]]:
    top = _Options(arguments)
    mapping, synthesis = (_Options(top.take(f"{part}_kwargs")) for part in ("mapping", "synthesis"))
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
    # The filter's values are read from the buffers; one of another length fails to load.
    synthesis.finish(
        ("num_fp16_res", "fp16_channels_last", "resample_filter"),
        architecture="skip",
        activation="lrelu",
        use_noise=True,
    )
    return task, settings


def edm_settings(arguments: dict[str, Any]) -> tuple[Task, dict[str, Any]]:
    options = _Options({"model_type": "DhariwalUNet", **arguments})
    side, channels = options.take("img_resolution"), options.take("img_channels")
    task = _task(side, channels, options.take("label_dim", 0))
    lowest, highest = options.take("sigma_min", 0), options.take("sigma_max", math.inf)
    settings = {
        "width": options.take("model_channels", 128),
        "multipliers": list(options.take("channel_mult", (1, 2, 2, 2))),
        "blocks": _layer_count(options.take("num_blocks", 4)),
        "attention": list(options.take("attn_resolutions", (16,))),
        "dropout": options.take("dropout", 0.1),
        "augment_labels": options.take("augment_dim", 0),
        "embedding_multiplier": options.take("channel_mult_emb", 4),
        "sigma_data": options.take("sigma_data", 0.5),
        "sigma_range": [max(0.002, lowest), min(80.0, highest)],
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
    """EDM's format may omit the constructor's arguments; the shapes then tell them."""
    embedding, width = weights["model.map_layer0.weight"].shape
    outputs = {
        (int(match[1]), int(match[2])): len(weight)
        for key, weight in weights.items()
        if (match := re.fullmatch(r"model\.enc\.(\d+)x\d+_block(\d+)\.conv0\.weight", key))
    }
    sides = sorted({side for side, _ in outputs}, reverse=True)
    plain = ("img_resolution", "img_channels", "label_dim", "sigma_min", "sigma_max", "sigma_data")
    return {
        **{name: network.state[name] for name in plain},
        "model_type": network.state["_modules"]["model"].class_name,
        "model_channels": width,
        "channel_mult": [outputs[side, 0] // width for side in sides],
        "channel_mult_emb": embedding // width,
        "num_blocks": len(outputs) // len(sides),
        "attn_resolutions": [s for s in sides if f"model.enc.{s}x{s}_block0.qkv.weight" in weights],
        "augment_dim": weights.get("model.map_augment.weight", torch.empty(0, 0)).shape[1],
    }


def _convert(root: dict[str, Any]) -> Generator:
    network = root.get("G_ema") or root.get("ema")
    if not isinstance(network, Record):
        raise ValueError("it holds neither 'G_ema' (StyleGAN2-ADA) nor 'ema' (EDM)")
    weights, arguments = weights_of(network), network.state.get("_init_kwargs")
    kind: type[Generator]
    if network.class_name == "Generator":
        kind, prefix, (task, settings) = StyleGAN2ADA, "network.", stylegan_settings(arguments)
    elif network.class_name == "EDMPrecond":
        arguments = arguments or _infer_edm_arguments(network, weights)
        kind, prefix, (task, settings) = EDM, "denoiser.", edm_settings(arguments)
    else:
        raise ValueError(f"its network is a {network.class_name}, not a Generator or an EDMPrecond")
    renamed = {prefix + key: value for key, value in weights.items()}
    return with_weights(lambda: kind.create(task, settings, {}), renamed)


def import_pickle(path: Path) -> Generator:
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


def fetch_released(kind: str, cache: Path) -> Path:
    url, licence = RELEASED_WEIGHTS[kind]
    log.info(
        "NVIDIA's released weights are under %s: non-commercial use only, and derived works too.",
        licence,
    )
    target = cache / "downloads" / "nvidia" / url.rpartition("/")[2]
    otherwise = "With a copy at hand, give it as generator.source=PATH."
    # No checksums are published, so reading the file is what tells it from an error page.
    return download([url], target, read_pickle, otherwise)
