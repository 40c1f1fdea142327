"""The keys of `gda train` and `gda sample`, on which those of `study` and `certify` build."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from gda_lightning.components import AugmentSettings, DataSettings, GeneratorSettings, ModelSettings
from gda_lightning.components.generator.none import NoGenerator
from gda_lightning.errors import InputError
from gda_lightning.files.storage import default_cache
from gda_lightning.keys import Settings, key, rules
from gda_lightning.keys.fields import Key, keys_of
from gda_lightning.keys.rules import count, number, optional, share, switch, text
from gda_lightning.settings.command import CommandSettings, Overrides
from gda_lightning.settings.compose import GROUPS, compose, data_note
from gda_lightning.settings.scaling import scaled_preset
from gda_lightning.system.devices import TrainerSettings
from gda_lightning.system.hardware import check_batch_size

if TYPE_CHECKING:
    from gda_lightning.datamodules.splits import Dataset
    from gda_lightning.generators.sources import Source


class Optim(Settings):
    lr: float = key(0.1, rules.positive, "SGD's peak rate, on the curve of torch's OneCycleLR.")
    momentum: float = key(0.9, number(0, 0.999), "SGD's momentum, which cycles from 0.95 to 0.85.")
    weight_decay: float = key(5e-4, number(), "The L2 penalty on every weight.")
    warmup: float = key(0.025, share, "The share of each cycle before the peak.")
    cycles: int = key(1, count(1), "How often the rate rises and falls.")
    per_epoch: bool = key(False, switch, "Change the rate once an epoch, as the paper's code does.")


class Monitor(Settings):
    evaluations: int = key(10, count(1), "How often the gap is measured, evenly over the run.")
    samples: int = key(
        2000, count(1), "Larger sets are measured on a fixed subsample of this size."
    )
    delta: float = key(0.05, rules.probability, "The bounds' probability of failure.")


class Stability(Settings):
    swaps: int = key(
        0, count(), "Estimate stability from this many swaps, for swaps + 2 trainings."
    )


class Quality(Settings):
    features: str = key("random_conv", text, "The network that compares samples, or a timm model.")
    samples: int = key(2000, count(1), "Synthetic images that are measured.")


class Labelling(Settings):
    steps: int = key(500, count(1), "Steps of the classifier that labels unconditional samples.")
    confidence: float = key(0.5, share, "Less confident images are dropped.")
    candidates: int = key(20, count(1), "Give up after this many images for each one wanted.")


class Wandb(Settings):
    affects_results = False
    project: str = key("gda_lightning", text, "The W&B project.")
    entity: str | None = key(None, optional(text), "A user or a team.")
    group: str | None = key(None, optional(text), "The W&B group. A study's is its folder.")
    name: str | None = key(None, optional(text), "The run's name. null takes its folder's.")
    tags: tuple[str, ...] = key((), rules.list_of(text, may_be_empty=True), "The run's tags.")


class RunSettings(CommandSettings):
    """The data's preset replaces some of these defaults."""

    verb = "train"
    mS: int | None = key(
        None, optional(count(1)), "Real training images, stratified. null takes all."
    )
    mG: int = key(100_000, count(), "Synthetic training images. 0 is real-only.")
    steps: int | None = key(None, optional(count(1)), "The budget, in optimiser steps.")
    epochs: int | None = key(
        None, optional(count(1)), "The budget, in passes over real plus synthetic."
    )
    batch_size: int = key(64, count(2), "Images in a step, over all processes.")
    real_fraction: float | None = key(
        None, optional(share), "A fixed real share of each batch. null keeps the ratio mS:mG."
    )
    finish_on_real: float = key(0.0, share, "The last share of the steps shows real images alone.")
    seed: int = key(0, count(), "Seeds everything but the splits.")
    cache: Path = key(
        None,
        lambda name, value: rules.folder(name, value or default_cache()),
        "For downloads, generators and pools. null is your cache folder. It can be deleted.",
        affects_results=False,
        verbatim=True,
    )
    checkpoint_every: int | None = key(
        1000, optional(count(1)), "Steps between checkpoints, or null.", affects_results=False
    )
    logger: str = key(
        "csv", rules.one_of("csv", "wandb"), "csv, or wandb for both.", affects_results=False
    )
    compile: bool | str = key(
        "auto",
        rules.switch_or_auto,
        "torch.compile the classifier's training. auto does for long runs on a GPU.",
        affects_results=False,
    )
    data: DataSettings
    optim: Optim
    monitor: Monitor
    stability: Stability
    quality: Quality
    labelling: Labelling
    trainer: TrainerSettings
    wandb: Wandb
    generator: GeneratorSettings
    model: ModelSettings
    augment: AugmentSettings

    @classmethod
    def read(cls, given: Overrides, config_dir: Path | None = None) -> Self:
        """Composed twice for a user's own images: mistakes are told before those are read."""
        settings = compose(cls, given, config_dir)
        scaled = settings.scaled_preset(given, settings.mS)
        return compose(cls, given, config_dir, scaled) if scaled else settings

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
        if self.mG and self.generator.makes_images:
            generator = self.generator.resolved_for(self.data, world_size, self.may_use_released)
            return replace(self, generator=generator)
        none = NoGenerator(name="none")
        return replace(self, generator=none, mG=0, real_fraction=None, finish_on_real=0.0)

    def check_batch_size(self, world_size: int) -> None:
        check_batch_size(self.batch_size, world_size)

    @property
    def may_use_released(self) -> bool:
        """Whether `generator.source=auto` may choose a generator that saw every image."""
        return True

    def scaled_preset(self, given: Overrides, m_S: int | None) -> Overrides:
        """Empty unless the data asks for it. A preset file of the user's own stands as written."""
        if not self.data.scales_the_preset or given.get("data", self.data.name) != self.data.name:
            return {}
        train = self.data.load(self.cache, m_S, self.seed).train
        return scaled_preset(max(train.shape[:2]), len(train), self.batch_size, self.trainer.on_gpu)

    def opening_line(self, given: Overrides) -> str | None:
        return data_note(self.data.name, given)

    def folder_words(self) -> list[str]:
        verb = [] if self.verb == RunSettings.verb else [self.verb]
        sizes = [f"mS{self.mS}", f"mG{self.mG}"][self.mS is None :]
        return [*verb, self.data.name, self.generator.name, *sizes, f"seed{self.seed}"]

    def load_data(self) -> "Dataset":
        return self.data.load(self.cache, self.mS, self.seed)

    def open_source(self, real: "Dataset") -> "Source | None":
        """None for a real-only run."""
        return self.generator.open(real, self.data, self.cache, self.seed)

    def total_steps(self, m_S: int, m_G: int) -> int:
        return self.steps or (self.epochs or 1) * -(-(m_S + m_G) // self.batch_size)

    def for_steps(self, steps: int) -> Self:
        """A copy for a further training within a run."""
        return replace(self, steps=steps, epochs=None)


class SampleSettings(RunSettings):
    """It takes the keys of `gda train`."""

    verb = "sample"

    def resolved(self) -> Self:
        if not (found := super().resolved()).mG:
            raise InputError("there is nothing to sample. Choose a generator, and mG=1 or more.")
        return found

    def check_batch_size(self, world_size: int) -> None:
        """It trains no classifier."""
