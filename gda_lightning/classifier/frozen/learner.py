"""The learner that solves for a linear head on a frozen backbone's features."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import cast

import numpy as np
import torch
from pytorch_lightning import Callback

from gda_lightning.classifier.frozen.config import MAX_USUAL_SYNTHETIC, FrozenSettings
from gda_lightning.classifier.frozen.cross_validation import UNVALIDATED_PENALTY
from gda_lightning.classifier.frozen.head import fit_head
from gda_lightning.classifier.frozen.mixture import Samples
from gda_lightning.classifier.frozen.network import FrozenNetwork
from gda_lightning.classifier.frozen.views import augmented_views
from gda_lightning.classifier.learner import (
    Cost,
    Fitted,
    HeadFit,
    Learner,
    Results,
    SearchSpace,
    Tunable,
)
from gda_lightning.classifier.module import Classifier
from gda_lightning.config.command import Overrides
from gda_lightning.data.images import ImageSet
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.stopwatch import Stopwatch

TIMED_IMAGES = 16
SMALLER_BY = (2, 4)
PENALTY_RANGE = (1e-8, 10.0)


def _usual_penalty(runs: Sequence[Results]) -> float:
    return median([run["head"]["penalty"] for run in runs] or [UNVALIDATED_PENALTY])


def _one_digit(value: float) -> float:
    return float(f"{value:.1g}")


def _neighbouring_penalties(penalty: float) -> list[float]:
    low, high = PENALTY_RANGE
    return [x for x in (_one_digit(penalty * 10), _one_digit(penalty / 10)) if low <= x <= high]


class FrozenHead(Learner):
    """Passes each image through the backbone once, and fits a logistic regression."""

    caches_features = True
    max_heldout_synthetic = 200  # Each costs as much as a training image.

    @property
    def model(self) -> FrozenSettings:
        return cast(FrozenSettings, self.settings.model)

    def build(self, data: Dataset) -> FrozenNetwork:
        network = cast(FrozenNetwork, super().build(data))
        if self.model.bfloat16 == "auto":
            network.backbone.in_bfloat16 = str(self.plan.precision).startswith("bf16")
        return network

    def with_cache(self, data: Dataset, device: torch.device) -> FrozenNetwork:
        network = self.build(data).to(device)
        network.micro_batch = self.settings.trainer.micro_batch
        network.attach_cache(self._cache_folder)
        return network

    @property
    def _cache_folder(self) -> Path:
        return self.settings.cache / "features"

    def for_samples(self, network: FrozenNetwork) -> FrozenNetwork:
        """Return the network that computes the features of synthetic images."""
        is_quicker = self.model.int8_samples and network.backbone.gains_from_int8
        return network.for_samples(self._cache_folder) if is_quicker else network

    def with_features(self, data: Dataset, sets: Sequence[ImageSet], ranks: Ranks) -> FrozenNetwork:
        """Return the network, once the ranks have cached the features of `sets` between them."""
        network = self.with_cache(data, ranks.device)
        for images in sets:
            network.fill_cache(images, ranks.rank, ranks.world_size)
        ranks.barrier()
        return network

    def fit(
        self,
        data: Dataset,
        mixed: GDADataModule,
        session: Session,
        name: str,
        callbacks: Sequence[Callback] = (),
    ) -> Fitted:
        ranks, real, synthetic = session.ranks, mixed.real, mixed.synthetic
        views = augmented_views(real, self.model.views, self.plan.mirrors)
        network = self.with_features(data, (real, views, mixed.validation, mixed.test), ranks)
        of_samples, head = self.for_samples(network), None
        for images in (synthetic, mixed.heldout_synthetic):
            of_samples.fill_cache(images, ranks.rank, ranks.world_size)
        ranks.barrier()
        fraction = self.settings.real_fraction
        # A weighted pool's size no longer evens out the classes, so their weights have to.
        is_weighted = len(synthetic) > 0 and (fraction is not None or synthetic.parents is not None)
        if ranks.leads:
            head = fit_head(
                network.features(real),
                real.labels,
                len(data.classes),
                views=Samples(network.features(views), views.labels, views.parents),
                synthetic=Samples(
                    of_samples.features(synthetic), synthetic.labels, synthetic.parents
                ),
                real_fraction=fraction,
                balanced=self.plan.balance != "none" if is_weighted else self.plan.weighs_classes,
                groups=real.groups,
                penalty=self.model.penalty,
                blocks=network.backbone.blocks,
                seed=self.settings.seed,
                every_fold=self.settings.operating.negative is not None,
            )
        head = ranks.share(head)
        assert head is not None
        network.set_head(head.centre, head.scale, head.weight, head.bias)
        classifier = Classifier(network, len(data.classes)).eval()
        session.measure(classifier, mixed, callbacks)
        recipe, found = head.recipe, head.validation
        fit = HeadFit(recipe.penalty, *((found.log_loss, found.accuracy) if found else ()))
        if fraction is None and recipe.real_fraction is not None:
            fit = replace(fit, real_fraction=recipe.real_fraction, shift=recipe.shift)
        # The folds did without any samples that may owe something to all of them.
        is_alike = found and (not len(synthetic) or synthetic.parents is not None)
        out_of_fold = found.logits.numpy() if found and is_alike else None
        return Fitted(classifier, head.class_totals.double().numpy(), 0, fit, out_of_fold)

    def images_shown(self, m_S: int, m_G: int) -> tuple[int, int]:
        return m_S, m_G

    def synthetic_rows(self, m_S: int, m_G: int, at_most: float) -> np.ndarray | None:
        return np.arange(m_G) if m_G <= at_most else None

    def max_useful_synthetic(self, m_S: int, is_free: bool = False) -> int:
        return MAX_USUAL_SYNTHETIC if is_free else min(m_S, MAX_USUAL_SYNTHETIC)

    def cost(self, data: Dataset, stopwatch: Stopwatch | None) -> Cost:
        network = self.build(data)
        size = sum(weight.nbytes for weight in network.parameters())
        if not stopwatch:
            return Cost(size)
        probe = data.test.subset(slice(TIMED_IMAGES))
        return Cost(size, per_new_image=self.seconds_per_image(network, probe, stopwatch))

    def search_space(self, data: Dataset, m_S: int, fixed: Collection[str]) -> SearchSpace:
        starts: list[Overrides] = [{}]
        if "model.size" not in fixed:
            starts += [{"model.size": self.model.preferred_side() // x} for x in SMALLER_BY]
        # Each run chooses its penalty by log loss, and the study's metric may prefer another.
        penalty = Tunable(
            "model.penalty", _neighbouring_penalties, lambda runs: _one_digit(_usual_penalty(runs))
        )
        return SearchSpace(starts, [] if penalty.key in fixed else [penalty])

    def hyperparameters(self, runs: Sequence[Results]) -> dict[str, float]:
        return {"penalty": _usual_penalty(runs)}
