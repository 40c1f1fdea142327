"""The keys that say how a classifier is trained. `RunSettings` adds those of the other steps."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from gda_lightning.classifier.config import ModelSettings
from gda_lightning.config import Settings, key, rules
from gda_lightning.config.command import CommandSettings
from gda_lightning.config.rules import count, number, optional, share, switch
from gda_lightning.data.config import DataSettings
from gda_lightning.datamodules.config import AugmentSettings
from gda_lightning.engine.config import TrainerSettings
from gda_lightning.errors import InputError
from gda_lightning.store.files import default_cache


def _metric(name: str, value: Any) -> str:
    # The table of metrics imports NumPy, which would slow every mistake in the settings.
    if value in ("auto", "accuracy"):
        return value
    from gda_lightning.metrics.scores import METRICS

    return rules.one_of("auto", *METRICS)(name, value)


def cache_key(description: str) -> Any:
    return key(
        None,
        lambda name, value: rules.folder(name, value or default_cache()),
        description,
        affects_results=False,
        verbatim=True,
    )


class Optim(Settings):
    lr: float = key(0.1, rules.positive, "The peak learning rate of the one-cycle schedule.")
    momentum: float = key(0.9, number(0, 0.999), "SGD's momentum. It cycles by 0.05 either way.")
    weight_decay: float = key(5e-4, number(), "The L2 penalty on every weight.")
    warmup: float = key(0.025, share, "The fraction of each cycle before the peak.")
    cycles: int = key(1, count(1), "How many times the learning rate rises and falls.")
    per_epoch: bool = key(
        False, switch, "Change the learning rate once an epoch, as the paper's code does."
    )


class Operating(Settings):
    negative: str | None = key(
        None,
        optional(rules.text),
        "The class that passes, such as good. Giving it sets a threshold for all the others.",
        verbatim=True,
    )
    recall: float = key(0.95, rules.probability, "The fraction of the other classes to catch.")
    confidence: float = key(0.95, rules.probability, "How sure that recall has to be.")
    threshold: float | None = key(
        None,
        optional(share),
        "An alarm is raised where the other classes have this probability. null chooses it.",
    )

    def resolved(self) -> Self:
        given = self.recall, self.confidence, self.threshold
        if self.negative is None and given != (0.95, 0.95, None):
            raise InputError("an operating point needs operating.negative, the class that passes.")
        return self


class TrainingSettings(CommandSettings):
    """Everything that a learner reads."""

    mS: int | None = key(
        None, optional(count(1)), "Real training images, stratified. null takes all."
    )
    mG: int = key(
        100_000,
        count(),
        "Synthetic training images, or 0. A pool of your own is used whole by default, or up to "
        "2,000 of it by a frozen model.",
    )
    steps: int | None = key(None, optional(count(1)), "The budget, in optimiser steps.")
    epochs: int | None = key(
        None, optional(count(1)), "The budget, in passes over the real and synthetic images."
    )
    batch_size: int = key(64, count(2), "Images in a step, over all processes.")
    real_fraction: float | None = key(
        None,
        optional(share),
        "The real images' fraction of each batch, or of a frozen head's loss. null keeps mS:mG, "
        "but a frozen head cross-validates it where it can.",
    )
    finish_on_real: float = key(
        0.0, share, "This last fraction of the steps trains on real images alone."
    )
    augment_synthetic: bool = key(True, switch, "false augments only the real images.")
    metric: str = key(
        "auto",
        _metric,
        "accuracy, balanced_accuracy, macro_f1 or auroc. auto is balanced for uneven classes.",
    )
    balance: str = key(
        "auto",
        rules.one_of("auto", "none", "weights", "synthetic", "both"),
        "none, weights on the loss, synthetic to spend mG on rare classes, or both of those. auto "
        "follows metric.",
    )
    mixup: float = key(0.0, number(), "Blend pairs of images: 0.2 is mild, and 1 is strong.")
    cutmix: float = key(0.0, number(), "Paste boxes between images: 0.2 is mild, and 1 is strong.")
    seed: int = key(0, count(), "Seeds everything but the splits.")
    cache: Path = cache_key(
        "For downloads, generators and pools. null is your cache folder. It can be deleted."
    )
    compile: bool | str = key(
        "auto",
        rules.switch_or_auto,
        "Train the classifier under torch.compile. auto does so for long runs on a GPU.",
        affects_results=False,
    )
    data: DataSettings
    model: ModelSettings
    augment: AugmentSettings
    optim: Optim
    operating: Operating
    trainer: TrainerSettings

    def total_steps(self, m_S: int, m_G: int) -> int:
        """Return the budget in optimiser steps, which is 0 for a model that takes none."""
        batches_per_epoch = -(-(m_S + m_G) // self.batch_size)
        return self.steps or (self.epochs or 0) * batches_per_epoch

    def for_steps(self, steps: int) -> Self:
        """Return a copy with another budget, for a further training within a run."""
        return replace(self, **{"steps": steps, "epochs": None, **self.model.fixed_keys()})
