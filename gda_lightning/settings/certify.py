"""The settings of `gda certify`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gda_lightning.errors import InputError
from gda_lightning.settings import Config
from gda_lightning.settings.checks import check
from gda_lightning.settings.compose import compose, own_keys, take_keys
from gda_lightning.settings.scaling import scaled_keys
from gda_lightning.settings.values import (
    Rule,
    apply_rules,
    count,
    list_of,
    number,
    one_of,
    optional,
    text,
)

RULES: dict[str, Rule] = {
    "route": one_of("split", "sensitivity"),
    "certify.delta": number(0, 1, strict=True),
    "certify.prior_share": number(0, 1, strict=True),
    "certify.prior_widths": list_of(number(strict=True)),
    "certify.stochastic_blocks": count(),
    "certify.steps": count(),
    "certify.draws": count(1),
    "certify.declare": optional(text),
    "certify.task": one_of("auto", "toy", "data"),
    "certify.classes": optional(list_of(text)),
    "certify.epsilon": number(0, 1, strict=True),
}


def _check_sensitivity(settings: Config, given: Mapping[str, Any]) -> None:
    for key, value in given.items():
        if key.partition(".")[0] in ("generator", "model", "mG") and value not in ("none", 0):
            raise InputError(
                f"{key}={value} does not fit route=sensitivity. A fitted generator or a network "
                "has no proven sensitivity, and a measured one cannot certify. Use route=split."
            )
    if settings["classes"] and not len(settings["classes"]) == len(set(settings["classes"])) == 2:
        raise InputError("certify.classes needs two different class names, such as [cat,dog].")
    if settings["task"] == "auto":
        settings["task"] = "data" if given.keys() & {"data", "data.path"} else "toy"


def _train_config(keys: Config, config_dir: Path | None, scaled: Config) -> Config:
    config = compose("train", keys, config_dir, scaled)
    if config["generator"].get("source") == "auto":  # Released generators saw every image.
        config["generator"]["source"] = "train"
    return check("train", config)


def certify_settings(given: Mapping[str, Any], config_dir: Path | None) -> Config:
    own, keys = own_keys("certify", ("route", "certify"))
    keys |= given
    take_keys(own, keys)
    apply_rules(RULES, own)
    settings = own["certify"]
    if own["route"] == "sensitivity":
        _check_sensitivity(settings, given)
    config = _train_config(keys, config_dir, {})
    if own["route"] == "split" and (scaled := scaled_keys({**config, "mS": None}, keys)):
        config = _train_config(keys, config_dir, scaled)
    if config["stability"]["swaps"]:
        raise InputError(
            "stability.swaps measures a sensitivity, which misses the worst case and so cannot "
            "certify. Leave it out."
        )
    if settings["stochastic_blocks"] and "library" in config["model"]:
        raise InputError("model=timm draws its last layer only. Use certify.stochastic_blocks=0.")
    settings["lengthen"] = not given.keys() & {"steps", "epochs"}
    return config | own
