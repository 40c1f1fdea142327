"""The keys of `gda train` and `gda sample`, on which those of `study` and `certify` build."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.commands.train.scaling import scaled_preset
from gda_lightning.config import Settings, key, rules
from gda_lightning.config.command import CommandSettings, Overrides
from gda_lightning.config.compose import GROUPS, compose, data_note
from gda_lightning.config.keys import Key, keys_of
from gda_lightning.config.rules import count, number, optional, share, switch, text
from gda_lightning.data.config import DataSettings
from gda_lightning.datamodules.config import AugmentSettings, NoAugment
from gda_lightning.engine.config import TrainerSettings
from gda_lightning.engine.hardware import assuming_gpus, check_batch_size
from gda_lightning.errors import InputError
from gda_lightning.generators.config import GeneratorSettings, NoGenerator
from gda_lightning.store.files import default_cache
from gda_lightning.store.limits import MAX_RESOLUTION

if TYPE_CHECKING:
    from gda_lightning.data.splits import Dataset
    from gda_lightning.generators.sources import Source

LARGEST_FOR_GENERATORS, USUAL_SIDES = 64, {False: 32, True: 64}  # pixels; without and with a GPU
FROZEN_HINT = (
    "This trains from scratch on small copies. model=frozen mG=0 uses a pretrained network at "
    "full size, and is usually far more accurate on photographs."
)


def _metric(name: str, value: Any) -> str:
    if value in ("auto", "accuracy"):  # The table needs NumPy, which mistakes need not wait for.
        return value
    from gda_lightning.metrics.scores import METRICS

    return rules.one_of("auto", *METRICS)(name, value)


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
        "What compares samples: random_conv or a timm model. auto is pretrained for your photos.",
        earlier="random_conv",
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
    augment_synthetic: bool = key(True, switch, "false augments the real images alone.")
    metric: str = key(
        "auto",
        _metric,
        "accuracy, balanced_accuracy, macro_f1 or auroc. auto is balanced for uneven classes.",
        earlier="accuracy",
    )
    balance: str = key(
        "auto",
        rules.one_of("auto", "none", "weights", "synthetic"),
        "none, weights on the loss, or synthetic to spend mG on rare classes. auto follows metric.",
        earlier="none",
    )
    mixup: float = key(0.0, number(), "Fade images into each other: 0.2 is mild, and 1 is strong.")
    cutmix: float = key(0.0, number(), "Paste boxes between images: 0.2 is mild, and 1 is strong.")
    generator_size: int | None = key(
        None,
        optional(count(4)),
        "The longest side that the generator works at. null is the data's, or small if a "
        "pretrained model made that large.",
    )
    temperature: float | None = key(
        None, optional(rules.positive), "Divides the logits. null fits it on the validation images."
    )
    brief: bool = key(
        False,
        switch,
        "Draw no gap, confusion or mistakes, and store no frozen model, as most study cells do.",
        affects_results=False,
    )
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
    defaults_of: int = key(
        2,
        rules.one_of(1, 2),
        "1 takes the defaults of release 0.1, as the runs that it stored do by themselves.",
        affects_results=False,  # The defaults that it changes are keys themselves.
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
        found = self
        if self.mG and self.generator.makes_images:
            generator = self.generator.resolved_for(self.data, world_size, self.may_use_released)
            found = replace(found, generator=generator)
        else:
            none = NoGenerator(name="none")
            found = replace(found, generator=none, mG=0, real_fraction=None, finish_on_real=0.0)
            # With no synthetic images to spend, weights are the fair way to the same end.
            balance = "weights" if self.balance == "synthetic" else self.balance
            found = replace(found, balance=balance, generator_size=None, augment_synthetic=True)
        if self.data.is_public and self.metric == "auto":  # As their published figures are.
            found = replace(found, metric="accuracy")
        if self.quality.features == "auto" and (self.data.is_public or self.brief):
            # Public sets keep their folders' names, and brief runs their speed.
            found = replace(found, quality=replace(self.quality, features="random_conv"))
        if (found.metric, found.balance) == ("accuracy", "auto"):
            found = replace(found, balance="none")
        if self.model.is_solved_at_once:
            found = replace(found, augment=NoAugment(name="none"), mixup=0.0, cutmix=0.0)
            found = replace(found, steps=1, epochs=None, finish_on_real=0.0, augment_synthetic=True)
        return found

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
        train = self._load(m_S).train
        side = self._shrunk_side(train.shape) or max(train.shape[:2])
        scaled = scaled_preset(side, len(train), self.batch_size, self.trainer.on_gpu)
        return scaled | ({"m_S": len(train)} if self.data.decodes_at_the_models_side else {})

    def opening_line(self, given: Overrides) -> str | None:
        line = data_note(self.data.name, given)
        if (
            self.verb == RunSettings.verb
            and self.data.decodes_at_the_models_side
            and "model" not in given
        ):
            line += f"\n{FROZEN_HINT}"
        if unused := [name for name in given if name.startswith(self.model.unused_keys())]:
            line += f"\nThis model does not use {', '.join(unused)}."
        return line

    def folder_words(self) -> list[str]:
        verb = [] if self.verb == RunSettings.verb else [self.verb]
        sizes = [f"mS{self.mS}", f"mG{self.mG}"][self.mS is None :]
        return [*verb, self.data.name, self.generator.name, *sizes, f"seed{self.seed}"]

    def preferred_side(self) -> int | None:
        side = self.model.preferred_side() if self.data.decodes_at_the_models_side else None
        return side and min(side, MAX_RESOLUTION)

    def _shrunk_side(self, shape: tuple[int, int, int]) -> int | None:
        """A generator's usual side, if only a pretrained model made the images large."""
        large = max(shape[:2]) > LARGEST_FOR_GENERATORS and self.preferred_side()
        return USUAL_SIDES[self.trainer.on_gpu] if large else None

    def suits_first_defaults(self) -> bool:
        return self.model.suits_first_defaults

    def load_data(self) -> "Dataset":
        return self._load(self.mS)

    def _load(self, m_S: int | None) -> "Dataset":
        """Photographs are smaller off the GPU. Release 0.1 went by the hardware alone."""
        with assuming_gpus(None if self.trainer.on_gpu or self.defaults_of == 1 else 0):
            from gda_lightning.data.loading import load_dataset

            return load_dataset(self.data, self.cache, m_S, self.seed, self.preferred_side())

    def open_source(self, real: "Dataset") -> "Source | None":
        """None for a real-only run."""
        from gda_lightning.data.resizing import resized, within

        usual = None if self.generator.keeps_its_own_size else self._shrunk_side(real.train.shape)
        side = self.generator_size or usual
        if side and self.generator.makes_images:
            real = resized(real, within(real.train.shape, side), self.cache)
        return self.generator.open(real, self.data, self.cache, self.seed)

    def metric_for(self, data: "Dataset") -> str:
        from gda_lightning.metrics.scores import usual_metric

        return usual_metric(data.class_counts) if self.metric == "auto" else self.metric

    def balance_for(self, data: "Dataset") -> str:
        usual = "none" if self.metric_for(data) == "accuracy" else "weights"
        return usual if self.balance == "auto" else self.balance

    def total_steps(self, m_S: int, m_G: int) -> int:
        return self.steps or (self.epochs or 1) * -(-(m_S + m_G) // self.batch_size)

    def for_steps(self, steps: int) -> Self:
        """A copy for a further training within a run."""
        return self if self.model.is_solved_at_once else replace(self, steps=steps, epochs=None)


class InspectSettings(RunSettings):
    """It takes the keys of `gda train`, of which `data.*`, `mS` and the model's size count."""

    verb = "inspect"

    def scaled_preset(self, given: Overrides, m_S: int | None) -> Overrides:
        return {}


class SampleSettings(RunSettings):
    """It takes the keys of `gda train`."""

    verb = "sample"

    def resolved(self) -> Self:
        if not (found := super().resolved()).mG:
            raise InputError("there is nothing to sample. Choose a generator, and mG=1 or more.")
        return found

    def check_batch_size(self, world_size: int) -> None:
        """It trains no classifier."""
