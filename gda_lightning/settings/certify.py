"""The keys of `gda certify`."""

from dataclasses import replace
from pathlib import Path
from typing import Self

from gda_lightning.errors import InputError
from gda_lightning.keys import Settings, key
from gda_lightning.keys.fields import flatten
from gda_lightning.keys.rules import (
    count,
    list_of,
    one_of,
    optional,
    positive,
    probability,
    switch,
    text,
)
from gda_lightning.settings.command import Overrides
from gda_lightning.settings.compose import CONFIGS, compose, read_file
from gda_lightning.settings.run import RunSettings


class Certify(Settings):
    delta: float = key(0.05, probability, "The certificate's probability of failure.")
    prior_share: float = key(0.5, probability, "The prior's share of the images. The rest certify.")
    prior_widths: tuple[float, ...] = key(
        (0.01, 0.03, 0.1, 0.3), list_of(positive), "Deviations to try, relative to the weights."
    )
    stochastic_blocks: int = key(
        0, count(), "Residual blocks that are drawn beside the last layer."
    )
    steps: int = key(300, count(), "Steps of the posterior's training.")
    draws: int = key(10_000, count(1), "Draws that measure the posterior's error.")
    declare: str | None = key(
        None,
        optional(text),
        "Why a generator or network of unknown origin saw no certifying image.",
    )
    task: str = key(
        "auto",
        one_of("auto", "toy", "data"),
        "For sensitivity: toy, or data. auto is data if given.",
    )
    classes: tuple[str, ...] | None = key(
        None,
        optional(list_of(text)),
        "For sensitivity: two of the data's. null takes the first two.",
    )
    epsilon: float = key(
        0.001, probability, "The prior's sensitivity, which holds by construction."
    )
    # Whether the preset's budget may grow to a few epochs, since the user gave none.
    lengthen: bool = key(True, switch, "", settable=False)


class CertifySettings(RunSettings):
    """Any key of `gda train` shapes the prior's network."""

    verb = "certify"
    route: str = key("split", one_of("split", "sensitivity"), "split, or sensitivity.")
    certify: Certify

    @classmethod
    def read(cls, given: Overrides, config_dir: Path | None = None) -> Self:
        keys = {**dict(flatten(read_file(CONFIGS / "certify.yaml"))), **given}
        if given.get("route") == "sensitivity":
            _refuse_fitted_parts(given)
            if given.get("certify.task", "auto") == "auto":
                keys["certify.task"] = (
                    "data" if given.keys() & {"data", "data.path", "data.hub"} else "toy"
                )
        found = compose(cls, keys, config_dir)
        if found.route == "split" and (scaled := found.scaled_preset(keys, None)):
            found = compose(cls, keys, config_dir, scaled)
        lengthen = not given.keys() & {"steps", "epochs"}
        return replace(found, certify=replace(found.certify, lengthen=lengthen))

    def resolved(self) -> Self:
        names = self.certify.classes
        if self.route == "sensitivity" and names and not len(names) == len(set(names)) == 2:
            raise InputError("certify.classes needs two different class names, such as [cat,dog].")
        if self.stability.swaps:
            raise InputError(
                "stability.swaps measures a sensitivity, which misses the worst case and so cannot "
                "certify. Leave it out."
            )
        if self.certify.stochastic_blocks and not self.model.has_residual_blocks:
            raise InputError(
                "this model draws its last layer only. Use certify.stochastic_blocks=0."
            )
        return super().resolved()

    @property
    def may_use_released(self) -> bool:
        return False

    def opening_line(self, given: Overrides) -> str | None:
        return None if self.certify.task == "toy" else super().opening_line(given)

    def folder_words(self) -> list[str]:
        if self.route == "sensitivity":
            return [self.verb, self.route, f"seed{self.seed}"]
        return super().folder_words()


def _refuse_fitted_parts(given: Overrides) -> None:
    for name, value in given.items():
        if name.partition(".")[0] in ("generator", "model", "mG") and value not in ("none", 0):
            raise InputError(
                f"{name}={value} does not fit route=sensitivity. A fitted generator or a network "
                "has no proven sensitivity, and a measured one cannot certify. Use route=split."
            )
