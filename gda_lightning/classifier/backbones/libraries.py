"""Builds timm's and transformers' models from an architecture, with or without weights."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from gda_lightning.classifier.backbones.architectures import Architecture
from gda_lightning.classifier.backbones.model_files import ModelFiles
from gda_lightning.errors import InputError, RunError

MAX_REASON_LENGTH = 300
# With these, and with private entries, a config.json could have other code or files loaded.
UNTRUSTED_ENTRIES = (
    "attn_implementation",
    "auto_map",
    "experts_implementation",
    "quantization_config",
    "transformers_weights",
)


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """Turn any error into an InputError that starts with `what`.

    timm and transformers raise errors of nearly every kind for a model that does not suit them.
    """
    try:
        yield
    except (InputError, RunError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:MAX_REASON_LENGTH].rstrip(".")
        raise InputError(f"{what}: {reason}.") from error


def build_timm(
    architecture: Architecture, classes: int, files: ModelFiles | None, side: int
) -> nn.Module:
    """Build a timm model for the resolution `side`, with pretrained weights if given `files`."""
    import timm

    config = architecture.config
    name = config["architecture"]
    if name not in timm.list_models():
        raise InputError(f"timm {timm.__version__} has no architecture '{name}'. Upgrade timm.")
    # With its tag, a model is built just as timm builds it by name.
    tag = config["tag"] if f"{name}.{config['tag']}" in timm.list_pretrained() else None
    arguments = dict(config["model_args"])
    arguments.pop("num_classes", None)
    if config["fixed_input_size"] and side != max(config["input_size"][1:]):
        arguments["img_size"] = side

    def create(classes: int, **source: Any) -> nn.Module:
        kept = {entry: config[entry] for entry in ("input_size", "num_classes", "label_offset")}
        return timm.create_model(
            ".".join(filter(None, (name, tag))),
            pretrained=bool(source),
            num_classes=classes,
            # Naming these makes it an error for a config.json to point them at a pickle.
            pretrained_cfg=None,
            checkpoint_path="",
            pretrained_cfg_overlay=kept | source,
            **arguments,
        )

    model = create(classes)
    if files:
        _copy_body(model, create(config["num_classes"], state_dict=files.weights()))
    return model


def _copy_body(model: nn.Module, pretrained: nn.Module) -> None:
    """Copy all the weights but the head's.

    The pretrained model is loaded with its own head first, because with a new one timm would ignore
    any missing weights.
    """
    weights, own = pretrained.state_dict(), model.state_dict()
    fitting = {key: x for key, x in weights.items() if key in own and x.shape == own[key].shape}
    model.load_state_dict(fitting, strict=False)


def _trusted(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the entries of a config that could load code or other files."""
    return {
        entry: _trusted(x) if isinstance(x, dict) else x
        for entry, x in config.items()
        if not entry.startswith("_") and entry not in UNTRUSTED_ENTRIES
    }


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging as transformers_logging

    level, bars = (
        transformers_logging.get_verbosity(),
        transformers_logging.is_progress_bar_enabled(),
    )
    transformers_logging.set_verbosity(logging.ERROR)
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(level)
        if bars:
            transformers_logging.enable_progress_bar()


def _vision_config(architecture: Architecture) -> Any:
    import transformers

    settings = _trusted(architecture.config)
    kind = settings["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers {transformers.__version__} has no model of type '{kind}', and a "
            "model's own code is never run. Upgrade transformers, or choose another model."
        )
    refusal = InputError(f"a model of type '{kind}' is no image backbone. Choose another.")
    if settings.get("backbone") or settings.get("backbone_config"):
        raise refusal  # This is a detector, which would download its backbone by itself.
    config = transformers.AutoConfig.for_model(**settings)
    config = getattr(config, "vision_config", config)
    model_class = transformers.MODEL_MAPPING.get(type(config), None)
    if getattr(model_class, "main_input_name", None) != "pixel_values":
        raise refusal
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0  # A masked autoencoder hides patches even in eval mode.
    return config


def build_transformers(
    architecture: Architecture, weights: ModelFiles | dict[str, Tensor] | None
) -> nn.Module:
    """Build a transformers model's vision tower alone, in float32."""
    import transformers

    with _quiet_transformers():
        config, missing = _vision_config(architecture), []
        model_class: Any = transformers.MODEL_MAPPING[type(config)]
        if weights is None:
            model = model_class(config)
        else:
            model, report = model_class.from_pretrained(
                None,
                config=config,
                state_dict=weights.weights() if isinstance(weights, ModelFiles) else weights,
                dtype=torch.float32,
                output_loading_info=True,
            )
            missing = sorted(report["missing_keys"])
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None  # Most ViT checkpoints leave it untrained.
    missing = [key for key in missing if key in model.state_dict()]
    if missing:
        raise InputError(
            f"the weights do not match their config.json: {len(missing)} are missing, such as "
            f"{missing[0]}."
        )
    return model
