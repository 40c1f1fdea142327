"""The keys of `gda train`, on which those of `sample`, `inspect`, `study` and `certify` build."""

from dataclasses import replace
from typing import Any, Self

from gda_lightning.classifier.training import TrainingSettings
from gda_lightning.config import Settings, key, rules
from gda_lightning.config.command import Config, Overrides
from gda_lightning.config.keys import Key, keys_of
from gda_lightning.config.rules import count, optional, share, switch, text
from gda_lightning.engine.hardware import check_batch_size
from gda_lightning.errors import InputError
from gda_lightning.generators.config import GeneratorSettings, NoGenerator
from gda_lightning.run.compose import GROUPS, compose

DEFAULT_DATA_NOTES = {
    "digits": "Data: digits, as no CUDA GPU is in use. data=cifar10 runs the paper's recipe.",
    "cifar10": "Data: cifar10 with the paper's recipe, as it runs on a GPU. data=digits is quick.",
}
FROZEN_HINT = (
    "This trains from scratch on small copies. model=frozen mG=0 uses a pretrained network at "
    "full size, and is usually far more accurate on photographs."
)


class Monitor(Settings):
    evaluations: int = key(10, count(1), "How often the gap is measured, evenly over the run.")
    samples: int = key(
        2000, count(1), "Larger sets are measured on a fixed subsample of this size."
    )
    delta: float = key(0.05, rules.probability, "The bounds' probability of failure.")
    chooses_model: bool = key(
        False,
        switch,
        "Whether the validation images choose among runs, which makes their limits estimates.",
        affects_results=False,
    )
    declare: str | None = key(
        None, optional(text), "Why a generator or network of unknown origin saw no held-out image."
    )


class Stability(Settings):
    swaps: int = key(
        0, count(), "Estimate stability from this many swaps, for swaps + 2 trainings."
    )


class Quality(Settings):
    features: str = key(
        "auto",
        text,
        "The features that compare samples: random_conv or a timm model. auto is pretrained "
        "on your own photographs.",
    )
    samples: int = key(2000, count(1), "Synthetic images that are measured.")


class Labelling(Settings):
    steps: int = key(500, count(1), "Steps of the classifier that labels unconditional samples.")
    confidence: float = key(0.5, share, "Less confident images are dropped.")
    candidates: int = key(20, count(1), "Give up after this many images for each one wanted.")


class Wandb(Settings):
    affects_results = False
    project: str = key(
        "gda_lightning", text, "The W&B project. This default yields to WANDB_PROJECT and settings."
    )
    entity: str | None = key(None, optional(text), "A user or a team.")
    group: str | None = key(None, optional(text), "The W&B group. A study's is its folder.")
    name: str | None = key(None, optional(text), "The run's name. null takes its folder's.")
    tags: tuple[str, ...] = key((), rules.list_of(text, may_be_empty=True), "The run's tags.")


class RunSettings(TrainingSettings):
    """The data's preset replaces some of these defaults."""

    verb = "train"
    generator_size: int | None = key(
        None,
        optional(count(4)),
        "The resolution that the generator works at. null is the data's, or 32 (64 on a GPU) if "
        "the images are large only for a pretrained model's sake.",
    )
    temperature: float | None = key(
        None, optional(rules.positive), "Divides the logits. null fits it on the validation images."
    )
    weight_correction: float = key(
        1.0,
        rules.number(0, 2),
        "The exponent of the correction for class weights, if no validation images fit it.",
    )
    brief: bool = key(
        False,
        switch,
        "Write no report, suspects or unfamiliarity, and store no frozen model, as trials do.",
        affects_results=False,
    )
    checkpoint_every: int | None = key(
        1000, optional(count(1)), "Steps between checkpoints, or null.", affects_results=False
    )
    logger: str = key(
        "csv", rules.one_of("csv", "wandb"), "csv, or wandb for both.", affects_results=False
    )
    generator: GeneratorSettings
    monitor: Monitor
    stability: Stability
    quality: Quality
    labelling: Labelling
    wandb: Wandb
    data_file: str = key("", text, "", settable=False, stored=False, affects_results=False)

    @classmethod
    def from_config(cls, config: Config[Any]) -> Self:
        return compose(config)

    @classmethod
    def all_keys(cls) -> dict[str, Key]:
        found = keys_of(cls)
        for group, base in GROUPS.items():
            for kind in base.built_in().values():
                found |= keys_of(kind, prefix=f"{group}.")
        return found

    def resolved(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise InputError("give the budget as either steps or epochs, and not both.")
        self.check_batch_size(world_size := self.trainer.world_size)
        changes: dict[str, Any] = {}
        if self.mG and self.generator.makes_images:
            changes["generator"] = self.generator.resolved_for(
                self.data, world_size, self.may_use_released
            )
        else:
            # Keys that concern synthetic images have no effect here, so they name no new run.
            changes |= {"generator": NoGenerator(name="none"), "generator_size": None, "mG": 0}
            changes |= {"real_fraction": None, "finish_on_real": 0.0, "augment_synthetic": True}
            if self.tops_up_classes:  # Class weights are the fair way to the same end.
                changes["balance"] = "weights"
        metric = self.metric
        if self.data.is_public and metric == "auto":  # Their published figures are accuracies.
            changes["metric"] = metric = "accuracy"
        if (metric, self.balance) == ("accuracy", "auto"):
            changes["balance"] = "none"
        if self.quality.features == "auto" and (self.data.is_public or self.brief):
            changes["quality"] = replace(self.quality, features="random_conv")
        return replace(self, **{**changes, **self.model.fixed_keys()})

    def check_batch_size(self, world_size: int) -> None:
        check_batch_size(self.batch_size, world_size)

    @property
    def may_use_released(self) -> bool:
        """Whether `generator.source=auto` may choose a generator that saw every image."""
        return True

    @property
    def is_sized_to_images(self) -> bool:
        return self.scales_the_preset or self.defaults_to_whole_pool

    @property
    def scales_the_preset(self) -> bool:
        # A preset file of the user's own stands as it is written.
        return self.data.scales_the_preset and self.data_file == self.data.name

    @property
    def defaults_to_whole_pool(self) -> bool:
        """Whether mG is the size of the user's pool, unless it is typed."""
        generator = self.generator
        is_users_pool = generator.is_brought_by_the_user and generator.source_name != "released"
        return is_users_pool and not self.tops_up_classes and self.data_file == self.data.name

    @property
    def tops_up_classes(self) -> bool:
        """Whether the synthetic images go to the rare classes first."""
        return self.balance in ("synthetic", "both")

    @property
    def sampled_classes(self) -> tuple[str, ...]:
        """The only classes to sample, or nothing for all of them."""
        return ()

    @property
    def m_S_to_load(self) -> int | None:
        return self.mS

    def opening_line(self, given: Overrides) -> str | None:
        notes = {} if given.keys() & {"data", "experiment"} else DEFAULT_DATA_NOTES
        lines = [notes.get(self.data.name, f"Data: {self.data.name}.")]
        if self.verb == "train" and self.data.decodes_at_the_models_side and "model" not in given:
            lines.append(FROZEN_HINT)
        if unused := [name for name in given if name.startswith(self.model.unused_keys())]:
            lines.append(f"This model does not use {', '.join(unused)}.")
        return "\n".join(lines)

    def folder_words(self) -> list[str]:
        verb = [] if self.verb == "train" else [self.verb]
        real = [] if self.mS is None else [f"mS{self.mS}"]
        return [
            *verb,
            self.data.name,
            self.generator.name,
            *real,
            f"mG{self.mG}",
            f"seed{self.seed}",
        ]
