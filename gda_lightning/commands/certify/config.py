"""The keys of `gda certify`."""

from dataclasses import replace
from typing import Any, Self

from gda_lightning.classifier.frozen.config import FrozenSettings
from gda_lightning.config import Settings, key
from gda_lightning.config.command import Config, Overrides
from gda_lightning.config.files import CONFIGS, read_file
from gda_lightning.config.keys import flatten
from gda_lightning.config.rules import (
    count,
    list_of,
    one_of,
    optional,
    positive,
    probability,
    switch,
    text,
)
from gda_lightning.errors import InputError
from gda_lightning.run.compose import compose
from gda_lightning.run.config import RunSettings

USUAL_PRIOR_SHARE = 0.5


class Certify(Settings):
    delta: float = key(0.05, probability, "The certificate's probability of failure.")
    prior_share: float | None = key(
        None,
        optional(probability),
        "The fraction of the images that fit the prior. The rest certify. null is 0.5, but a pool "
        "fits a prior without any.",
    )
    prior_widths: tuple[float, ...] = key(
        (0.01, 0.03, 0.1, 0.3),
        list_of(positive),
        "Standard deviations to try for the prior, relative to each layer's weights.",
    )
    stochastic_blocks: int = key(
        0, count(), "How many of the last residual blocks get random weights, like the final layer."
    )
    steps: int = key(300, count(), "Training steps for each posterior.")
    draws: int = key(10_000, count(1), "Monte-Carlo draws that measure the posterior's error.")
    declare: str | None = key(
        None,
        optional(text),
        "Why a generator or network of unknown origin saw no certifying image.",
    )
    task: str = key(
        "auto",
        one_of("auto", "toy", "data"),
        "For route=sensitivity: toy or data. auto is data if you name data or a model.",
    )
    classes: tuple[str, ...] | None = key(
        None,
        optional(list_of(text)),
        "For route=sensitivity: the classes to use. null is the first two, or all with "
        "model=frozen.",
    )
    epsilon: float = key(
        0.001,
        probability,
        "For route=sensitivity: how far one image may move the prior's log density.",
    )
    # This is true if the user gave no budget, so that the preset's may grow to a few epochs.
    lengthen: bool = key(True, switch, "", settable=False)

    @property
    def real_share(self) -> float:
        """The fraction of the images that fit a prior that learns from real ones."""
        return self.prior_share or USUAL_PRIOR_SHARE


class CertifySettings(RunSettings):
    """Every key of `gda train` applies too, to the network that the prior is centred on."""

    verb = "certify"
    route: str = key(
        "split",
        one_of("split", "sensitivity", "stability"),
        "The kind of certificate: split, sensitivity or stability.",
    )
    certify: Certify

    @classmethod
    def from_config(cls, config: Config[Any]) -> Self:
        given = config.given
        keys = {**dict(flatten(read_file(CONFIGS / "certify.yaml"))), **given}
        if given.get("route") == "sensitivity":
            _refuse_generator_keys(given)
            if given.get("certify.task", "auto") == "auto":
                on_data = given.keys() & {"data", "data.path", "data.hub", "model"}
                keys["certify.task"] = "data" if on_data else "toy"
            if "model" in given:
                keys["mG"] = 0
        if given.get("route") == "stability":
            keys.setdefault("model", "frozen")
        settings = compose(replace(config, given=keys))
        if settings.route == "sensitivity" and not settings.certifies_a_head:
            _refuse_model_keys(given)
        lengthen = not given.keys() & {"steps", "epochs"}
        return replace(settings, certify=replace(settings.certify, lengthen=lengthen))

    def resolved(self) -> Self:
        names = self.certify.classes
        if self.route == "sensitivity" and names:
            needed = max(2, len(names)) if self.certifies_a_head else 2
            if not len(names) == len(set(names)) == needed:
                raise InputError(
                    "certify.classes needs two different class names, such as [cat,dog], or two "
                    "or more with model=frozen."
                )
        if self.route == "stability":
            self._check_stability()
        if self.stability.swaps:
            raise InputError(
                "stability.swaps measures a sensitivity, which misses the worst case and so cannot "
                "certify. Leave it out."
            )
        if self.certify.stochastic_blocks and not self.model.has_residual_blocks:
            raise InputError(
                "only this model's last layer can be random. Use certify.stochastic_blocks=0."
            )
        return super().resolved()

    def _check_stability(self) -> None:
        if not self.certifies_a_head:
            raise InputError(
                f"route=stability needs model=frozen, and got {self.model.name}: a network that "
                "SGD trains has no proven stability. Use route=split for it."
            )
        if not (self.mG and self.generator.makes_images):
            raise InputError(
                "route=stability needs synthetic images. Choose a generator and mG=1 or more, "
                "or use route=sensitivity model=frozen."
            )

    @property
    def certifies_a_head(self) -> bool:
        """Whether the classifier is a linear head on a frozen backbone."""
        return isinstance(self.model, FrozenSettings) and self.certify.task != "toy"

    @property
    def has_data_free_prior(self) -> bool:
        """Whether a pool alone fits the prior, so that every real image can certify."""
        is_pool = bool(self.mG) and self.generator.is_brought_by_the_user
        return is_pool and self.route == "split" and self.certify.prior_share is None

    @property
    def declaration(self) -> str | None:
        return self.certify.declare or self.monitor.declare

    @property
    def may_use_released(self) -> bool:
        return False

    @property
    def scales_the_preset(self) -> bool:
        return self.route != "sensitivity" and super().scales_the_preset

    @property
    def defaults_to_whole_pool(self) -> bool:
        return self.has_data_free_prior and super().defaults_to_whole_pool

    @property
    def m_S_to_load(self) -> None:
        """A certificate draws its mS images itself, since a stratified draw is not independent."""

    def opening_line(self, given: Overrides) -> str | None:
        return None if self.certify.task == "toy" else super().opening_line(given)

    def folder_words(self) -> list[str]:
        if self.route != "split":
            return [self.verb, self.route, f"seed{self.seed}"]
        return super().folder_words()


def _refuse_generator_keys(given: Overrides) -> None:
    for name, value in given.items():
        if name.partition(".")[0] in ("generator", "mG") and value not in ("none", 0):
            raise InputError(
                f"{name}={value} does not fit route=sensitivity. A generator of pixels has no "
                "proven sensitivity, and a measured one cannot certify. model=frozen fits its own "
                "generator to the features. Otherwise use route=split."
            )


def _refuse_model_keys(given: Overrides) -> None:
    for name, value in given.items():
        if name.partition(".")[0] == "model":
            raise InputError(
                f"{name}={value} does not fit route=sensitivity. A trained network has no proven "
                "sensitivity, and the toy has no images. Use model=frozen on data, or route=split."
            )
