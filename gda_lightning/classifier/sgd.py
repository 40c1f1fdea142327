"""The learner that trains a network by gradient descent."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pytorch_lightning import Callback
from torch import nn

from gda_lightning.classifier.learner import Cost, Fitted, Learner, Results, SearchSpace, Tunable
from gda_lightning.classifier.module import Classifier
from gda_lightning.config.command import Overrides
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules import GDADataModule
from gda_lightning.datamodules.mixing import batch_count
from gda_lightning.engine.accumulating import part_count
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.stopwatch import Stopwatch
from gda_lightning.errors import InputError
from gda_lightning.metrics.scores import class_weights

MIN_STEPS_TO_COMPILE = 10_000  # Compiling takes about a minute, and saves milliseconds a step.
BYTES_PER_PARAMETER = 12  # The weights, and a checkpoint with the weights and their momentum.
TIMED_IMAGES = 256

TUNING_RANGES = {"optim.weight_decay": (1e-5, 0.5), "optim.lr": (1e-3, 3.0)}
# When learning rate x weight decay x steps is this large, the weights forget their random start.
USUAL_TOTAL_DECAY = 0.3
MAX_FIRST_WEIGHT_DECAY = 0.05
SHORTER_BY = (2, 4)
MIN_SHORTENED_STEPS = 100


@dataclass(frozen=True)
class Recipe:
    """The arguments of `Classifier` after its network, as a run works them out."""

    classes: int
    lr: float
    momentum: float
    weight_decay: float
    warmup: float
    cycles: int
    hold: int
    compile_for: int | None
    class_weights: np.ndarray | None


def _grid_value(origin: float, index: int) -> float:
    """Step by half a decade from `origin`, in round numbers such as 0.005, 0.015 and 0.05."""
    return float(f"{origin * 10 ** (index // 2) * (3 if index % 2 else 1):.3g}")


def _grid_index(origin: float, value: float) -> int:
    return round(2 * math.log10(value / origin))


def grid_neighbours(key: str, origin: float, value: float) -> list[float]:
    """Return the values half a decade above and below `value`, within the key's range."""
    index, (low, high) = _grid_index(origin, value), TUNING_RANGES[key]
    values = _grid_value(origin, index + 1), _grid_value(origin, index - 1)
    return [value for value in values if low <= value <= high]


def _activates_in_batch_norm(network: nn.Module) -> bool:
    """timm's EfficientNets and MobileNets do, and torch's SyncBatchNorm keeps only the norm."""
    return any(isinstance(x, nn.BatchNorm2d) and hasattr(x, "act") for x in network.modules())


class Sgd(Learner):
    """Trains every weight, with the LightningModule that the model's settings give."""

    def check(self, data: Dataset) -> None:
        settings, network = self.settings, self.build(data)
        if settings.trainer.sync_batchnorm and _activates_in_batch_norm(network):
            raise InputError(
                f"trainer.sync_batchnorm would drop the activations of {settings.model.name}, "
                "which sit in its BatchNorm layers. Use trainer.sync_batchnorm=false."
            )
        settings.augment.build(data.train.shape, self.plan.mirrors)
        order = self.batch_order(len(data.train), settings.mG)
        order.check_shares(settings.trainer.world_size, at_least=2)  # BatchNorm needs two images.

    def module(self, network: nn.Module, recipe: Recipe) -> Classifier:
        """Return the LightningModule that trains `network`."""
        return self.settings.model.classifier(network, recipe)

    def _compiled_batch_size(self, steps: int, world_size: int) -> int | None:
        """Return the batch size on each device to compile for, or None not to compile."""
        settings, trainer = self.settings, self.settings.trainer
        compiles = settings.compile
        if compiles == "auto":
            pays_off = trainer.on_gpu and steps >= MIN_STEPS_TO_COMPILE
            compiles = pays_off and not trainer.sync_batchnorm  # That would split the graph.
        on_each = settings.batch_size // world_size
        return math.ceil(on_each / part_count(on_each, trainer.micro_batch)) if compiles else None

    def recipe(self, data: Dataset, mixed: GDADataModule, world_size: int = 1) -> Recipe:
        settings, optim = self.settings, self.settings.optim
        steps = settings.total_steps(mixed.m_S, mixed.m_G)
        return Recipe(
            classes=len(data.classes),
            lr=optim.lr,
            momentum=optim.momentum,
            weight_decay=optim.weight_decay,
            warmup=optim.warmup,
            cycles=optim.cycles,
            hold=batch_count(mixed.m_S + mixed.m_G, settings.batch_size) if optim.per_epoch else 1,
            compile_for=self._compiled_batch_size(steps, world_size),
            class_weights=self._class_weights(data, mixed),
        )

    def _class_weights(self, data: Dataset, mixed: GDADataModule) -> np.ndarray | None:
        shown, real = self._classes_shown(data, mixed), data.class_counts
        if self.plan.weighs_classes:
            return class_weights(shown)
        lacking = np.setdiff1d(data.train.labels, mixed.synthetic.labels)
        is_users_pool = mixed.synthetic.parents is not None and self.plan.balance == "none"
        if not (mixed.m_G and len(lacking) and is_users_pool):
            return None
        # The classes that the pool lacks would become rare, so the real frequencies are restored.
        return real / real.sum() * shown.sum() / shown.clip(1)

    def _classes_shown(self, data: Dataset, mixed: GDADataModule) -> np.ndarray:
        """Count each class's images over the run. A pool may be more even than the real images."""
        if not mixed.m_G:
            return data.class_counts
        real, synthetic = self.images_shown(mixed.m_S, mixed.m_G)
        in_pool = np.bincount(mixed.synthetic.labels, minlength=len(data.classes))
        return data.class_counts * real / mixed.m_S + in_pool * synthetic / mixed.m_G

    def fit(
        self,
        data: Dataset,
        mixed: GDADataModule,
        session: Session,
        name: str,
        callbacks: Sequence[Callback] = (),
    ) -> Fitted:
        epochs, ranks = self.settings.epochs or 1, session.ranks
        recipe = self.recipe(data, mixed, ranks.world_size)
        classifier = self.module(self.build(data), recipe)
        classifier.prepare(mixed, ranks)
        resumed = session.fit(classifier, mixed, name, epochs, callbacks, for_generator=False)
        # Each rank has its own BatchNorm statistics, and rank 0's are the ones that are kept.
        classifier.load_state_dict(ranks.share(classifier.cpu().state_dict()))
        ends_on_real = self.settings.finish_on_real > 0
        shown = data.class_counts if ends_on_real else self._classes_shown(data, mixed)
        totals = shown if recipe.class_weights is None else shown * recipe.class_weights
        return Fitted(classifier.eval(), totals, resumed)

    def images_shown(self, m_S: int, m_G: int) -> tuple[int, int]:
        return self.batch_order(m_S, m_G).shown(self.settings.total_steps(m_S, m_G))

    def synthetic_rows(self, m_S: int, m_G: int, at_most: float) -> np.ndarray | None:
        if self.images_shown(m_S, m_G)[1] > at_most:
            return None
        return self.batch_order(m_S, m_G).synthetic_rows(self.settings.total_steps(m_S, m_G))

    def max_useful_synthetic(self, m_S: int, is_free: bool = False) -> int:
        return self.settings.total_steps(m_S, 0) * self.settings.batch_size

    def cost(self, data: Dataset, stopwatch: Stopwatch | None) -> Cost:
        classifier = self.module(self.build(data), self.recipe(data, self.mix(data)))
        size = BYTES_PER_PARAMETER * sum(x.numel() for x in classifier.parameters())
        if not stopwatch:
            return Cost(size)

        def train(steps: int) -> None:
            short = type(self)(self.settings.for_steps(steps), self.plan)
            short.fit(data, short.mix(data), stopwatch, "Timing")

        probe = data.test.subset(slice(TIMED_IMAGES))
        per_image = self.seconds_per_image(classifier, probe, stopwatch)
        return Cost(size, per_step=stopwatch.per_step(train), per_evaluation=per_image)

    def _first_weight_decay(self, steps: int) -> float:
        """Short runs from scratch need more than the presets give, which suit long runs."""
        optim = self.settings.optim
        preset = optim.weight_decay or TUNING_RANGES["optim.weight_decay"][0]
        if self.settings.model.saw_outside_data:
            return preset
        wanted = min(USUAL_TOTAL_DECAY / (optim.lr * steps), MAX_FIRST_WEIGHT_DECAY)
        return _grid_value(preset, max(0, _grid_index(preset, wanted)))

    def search_space(self, data: Dataset, m_S: int, fixed: Collection[str]) -> SearchSpace:
        """Cheaper trials are lighter first and shorter last, as synthetic images need the steps."""
        model, steps = self.settings.model, self.settings.total_steps(m_S, 0)

        def first_values(steps: int) -> Overrides:
            values = {
                "optim.weight_decay": self._first_weight_decay(steps),
                "optim.lr": self.settings.optim.lr,
            }
            return {key: value for key, value in values.items() if key not in fixed}

        first, lighter = first_values(steps), model.lighter(min(data.train.shape[:2]), fixed)
        starts: list[Overrides] = [{**first, **keys} for keys in ({}, *lighter)]
        if not model.saw_outside_data and not {"steps", "epochs"} & set(fixed):
            shorter = [steps // x for x in SHORTER_BY if steps >= x * MIN_SHORTENED_STEPS]
            starts += [{**starts[-1], **first_values(x), "steps": x} for x in shorter]
        tunables = [Tunable(key, partial(grid_neighbours, key, first[key])) for key in first]
        return SearchSpace(starts, tunables)

    def hyperparameters(self, runs: Sequence[Results]) -> dict[str, float]:
        return {"lr": self.settings.optim.lr, "weight_decay": self.settings.optim.weight_decay}
