"""Resolves a pretrained model's name to its architecture, without loading its weights."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gda_lightning.classifier.backbones.model_files import ModelFiles
from gda_lightning.errors import InputError, nearest

log = logging.getLogger(__name__)
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]
IMAGENET_SIZE = 224
UNSUPPORTED_PREPROCESSING = ("do_flip_channel_order", "rescale_offset", "include_top")
# These entries of a config.json are long, and of no use under a new head.
CLASS_NAMES = ("id2label", "label2id", "label_names", "label_descriptions")


@dataclass(frozen=True)
class Architecture:
    """Everything needed to rebuild a model offline. Runs store its fields as JSON.

    Attributes:
        library: Either timm or transformers.
        config: The model's configuration, in that library's terms.
        side: The input resolution, in pixels. Inputs are square.
        mean: The mean of each channel, for pixels in 0..1.
        spread: The standard deviation of each channel, by which the inputs are divided.
    """

    library: str
    config: dict[str, Any]
    side: int
    mean: list[float]
    spread: list[float]


def locate(name: str, key: str = "model.name") -> ModelFiles:
    """Find a model's files, given a folder, a timm name or [hf-hub:]owner/name[@revision]."""
    path = Path(name).expanduser()
    # A run's own output folder may well be named after its model.
    if (path / "config.json").is_file():
        return ModelFiles(path, key)
    if path.is_absolute() or name.startswith(".") or path.is_file():
        raise InputError(f"{key}={name} must be a folder with config.json and model.safetensors.")
    if "/" in name:
        return ModelFiles(name.removeprefix("hf-hub:").removeprefix("hf_hub:"), key)
    registered = _in_timm(name)
    if not registered:
        import timm

        raise InputError(
            f"unknown {key} '{name}'. Did you mean '{nearest(name, timm.list_pretrained())}'? "
            "A model on the Hugging Face hub goes by owner/name, as facebook/dinov2-small does, "
            "and a folder needs a config.json."
        )
    if not registered.get("hf_hub_id"):
        raise InputError(f"timm has no safetensors weights for {key}={name}. Choose another.")
    return ModelFiles(registered["hf_hub_id"], key)


def _in_timm(name: str) -> dict[str, Any] | None:
    """Return timm's entry for a plain name, unless a model's folder has that name."""
    if "/" in name or Path(name, "config.json").is_file():
        return None
    import timm

    if name not in {*timm.list_models(), *timm.list_pretrained()}:
        return None
    entry = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    return entry.to_dict() | {"architecture": name.partition(".")[0]}


def describe(name: str, key: str = "model.name") -> Architecture:
    """Return a model's architecture. It reads only small JSON files, and none for a timm name."""
    registered = _in_timm(name)
    if registered:
        return _describe_timm(registered)
    files = locate(name, key)
    config = files.json("config.json")
    if config is None:
        raise InputError(
            f"{key}={name} is no folder with a config.json, and no such model is on the Hugging "
            "Face hub. Check the spelling."
        )
    config = {entry: x for entry, x in config.items() if entry not in CLASS_NAMES}
    try:
        if "architecture" in config:
            return _describe_timm(config)
        if "model_type" in config:
            return _describe_transformers(config, files)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"the settings of {key}={name} are incomplete: {error!r}.") from error
    raise InputError(f"the config.json of {key}={name} is neither timm's nor transformers'.")


def _describe_timm(config: dict[str, Any]) -> Architecture:
    pretrained = config.get("pretrained_cfg", config)  # timm's list and old files are flat.
    kept = {
        "architecture": config["architecture"],
        "tag": pretrained.get("tag"),
        "model_args": config.get("model_args") or {},
        "num_classes": config.get("num_classes", pretrained.get("num_classes", 0)),
        "input_size": list(pretrained["input_size"]),
        "fixed_input_size": pretrained.get("fixed_input_size", False),
        "label_offset": pretrained.get("label_offset"),
    }
    return Architecture(
        "timm",
        kept,
        max(pretrained["input_size"][1:]),
        list(pretrained["mean"]),
        list(pretrained["std"]),
    )


def _describe_transformers(config: dict[str, Any], files: ModelFiles) -> Architecture:
    processor = files.json("preprocessor_config.json", "processor_config.json") or {}
    if "image_processor" not in processor and "image_mean" not in processor:
        # A cached processor_config.json may leave the images to the other file.
        processor = files.json("preprocessor_config.json") or {}
    processor = processor.get("image_processor", processor)
    unsupported = [step for step in UNSUPPORTED_PREPROCESSING if processor.get(step)]
    if unsupported:
        raise InputError(
            f"{files.key}={files.place} prepares its images with {unsupported[0]}, which is not "
            "supported. Use timm's version of the model."
        )
    vision_config = config.get("vision_config") or config
    mean, std = _normalisation(processor, vision_config.get("num_channels", 3), files)
    crop = processor.get("do_center_crop", True) and processor.get("crop_size")
    size = crop or processor.get("size") or vision_config.get("image_size") or IMAGENET_SIZE
    if isinstance(size, dict):
        size = size.get("height") or size["shortest_edge"]
    return Architecture(
        "transformers", config, max(size) if isinstance(size, list) else size, mean, std
    )


def _normalisation(
    processor: dict[str, Any], channels: int, files: ModelFiles
) -> tuple[list[float], list[float]]:
    """Return the mean and the standard deviation of each channel, for pixels in 0..1."""
    normalises = processor.get("do_normalize", True)
    if normalises and "image_mean" not in processor:
        log.warning(
            "%s has no preprocessor_config.json with an image_mean, so ImageNet's normalisation "
            "is assumed.",
            files.place,
        )
        return IMAGENET_MEAN, IMAGENET_STD
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1

    def per_channel(given: float | list[float]) -> list[float]:
        values = given if isinstance(given, list) else [given] * channels
        return [value / (255 * factor) for value in values]

    if not normalises:
        return per_channel(0), per_channel(1)
    return per_channel(processor["image_mean"]), per_channel(processor["image_std"])
