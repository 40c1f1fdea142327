"""The interface behind which a classifier is fitted, whether by SGD or in closed form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from pytorch_lightning import Callback
from torch import Tensor, nn

from gda_lightning.classifier.module import Classifier
from gda_lightning.classifier.training import TrainingSettings
from gda_lightning.config.command import Overrides
from gda_lightning.data.images import ImageSet, to_float
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules import GDADataModule
from gda_lightning.datamodules.mixing import MixPlan
from gda_lightning.engine.fitting import Session, seeded
from gda_lightning.engine.hardware import evaluation_batch_size
from gda_lightning.engine.stopwatch import Stopwatch

Results = Mapping[str, Any]  # What a finished run's results.json holds.


@dataclass(frozen=True)
class Plan:
    """What the settings left open, decided from the data and the hardware.

    Attributes:
        metric: The metric that the run is judged by.
        balance: How uneven classes are evened out: none, weights, synthetic or both.
        mirrors: Whether augmentation may flip the images.
        precision: Lightning's name for the precision that training computes in.
    """

    metric: str
    balance: str
    mirrors: bool
    precision: int | str

    @property
    def weighs_classes(self) -> bool:
        return self.balance in ("weights", "both")


@dataclass(frozen=True)
class HeadFit:
    """A linear head's penalty, and its cross-validated scores on the real training images.

    Attributes:
        real_fraction: The real images' fraction of the loss, if cross-validation chose it.
        shift: How far it moved the synthetic features' mean to the real ones', from 0 to 1.
    """

    penalty: float
    log_loss: float | None = None
    accuracy: float | None = None
    real_fraction: float | None = None
    shift: float | None = None


@dataclass(frozen=True)
class Fitted:
    """A fitted classifier, which is the same on every rank.

    Attributes:
        class_totals: Each class's total weight in the loss that the fit ended on.
        out_of_fold: (m_S, classes) cross-validated logits of the training images, if the fit has
            them. A row is NaN if its image was never held out.
    """

    classifier: Classifier
    class_totals: np.ndarray
    resumed_from_step: int = 0
    head: HeadFit | None = None
    out_of_fold: np.ndarray | None = None


@dataclass(frozen=True)
class Cost:
    """A learner's measured costs. The seconds are 0 where the device could not be timed.

    Attributes:
        stored_bytes: The size of a finished run's weights and checkpoint.
        per_step: Seconds for one optimiser step.
        per_evaluation: Seconds for one image, each time that it is evaluated.
        per_new_image: Seconds for one image, paid once and then cached for other runs.
    """

    stored_bytes: int
    per_step: float = 0.0
    per_evaluation: float = 0.0
    per_new_image: float = 0.0


@dataclass(frozen=True)
class Tunable:
    """A key that a study may tune.

    Attributes:
        neighbours: Gives the values to try next to a value.
        chosen_by_runs: For a key that each run chooses itself, gives its usual value in some runs.
    """

    key: str
    neighbours: Callable[[float], list[float]]
    chosen_by_runs: Callable[[Sequence[Results]], float] | None = None


@dataclass(frozen=True)
class SearchSpace:
    """What a study may try with a learner.

    Attributes:
        starts: The keys of the first trial, followed by those of ever cheaper stand-ins.
    """

    starts: list[Overrides]
    tunables: list[Tunable]


class Learner(ABC):
    """Fits and applies the classifier that `settings.model` describes."""

    caches_features: ClassVar[bool] = False
    """Whether its work is mostly one pass over each image, which later runs then reuse."""
    max_heldout_synthetic: ClassVar[int | None] = None
    """A limit on the synthetic images that are sampled only to measure the gap."""

    def __init__(self, settings: TrainingSettings, plan: Plan) -> None:
        self.settings, self.plan = settings, plan

    def build(self, data: Dataset) -> nn.Module:
        """Return the untrained network. This fetches any pretrained weights."""
        with seeded(self.settings.seed, "classifier"):
            network = self.settings.model.build(data.train.shape, len(data.classes))
        return network.to(memory_format=torch.channels_last)

    def check(self, data: Dataset) -> None:
        """Raise now whatever would otherwise fail after the generator has been fitted."""
        self.build(data)

    def batch_order(self, m_S: int, m_G: int) -> MixPlan:
        """Return the order of the training batches, which is known before any image is sampled."""
        settings = self.settings
        real_only_from = round((1 - settings.finish_on_real) * settings.total_steps(m_S, m_G))
        return MixPlan(
            m_S,
            m_G,
            settings.batch_size,
            settings.real_fraction,
            settings.seed,
            settings.steps is not None,
            real_only_from,
        )

    def mix(
        self, data: Dataset, synthetic: ImageSet | None = None, heldout: ImageSet | None = None
    ) -> GDADataModule:
        """Return the data module to fit on. `heldout` has synthetic images that never train."""
        settings = self.settings
        return GDADataModule(
            data.train,
            synthetic,
            validation=data.validation,
            test=data.test,
            heldout_synthetic=heldout,
            batch_size=settings.batch_size,
            real_fraction=settings.real_fraction,
            real_only_from=self.batch_order(len(data.train), len(synthetic or ())).real_only_from,
            augment=settings.augment.build(data.train.shape, self.plan.mirrors),
            steps=settings.steps,
            seed=settings.seed,
            channels_last=True,
            classes=data.classes,
            mixup=settings.mixup,
            cutmix=settings.cutmix,
            augment_synthetic=settings.augment_synthetic,
        )

    @abstractmethod
    def fit(
        self,
        data: Dataset,
        mixed: GDADataModule,
        session: Session,
        name: str,
        callbacks: Sequence[Callback] = (),
    ) -> Fitted:
        """Fit on `mixed`, under `name` in progress bars. Every rank must call it."""

    @staticmethod
    @torch.no_grad()
    def predict(
        network: nn.Module, images: ImageSet, device: torch.device
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's most likely label, and that label's probability."""
        network.eval().to(device)

        def probabilities(pixels: Tensor) -> Tensor:
            return network(to_float(pixels.to(device))).softmax(1).cpu()

        chunks = images.chunks(evaluation_batch_size(images.shape, device.type))
        confidence, labels = torch.cat([probabilities(chunk) for chunk in chunks]).max(1)
        return labels.numpy(), confidence.numpy()

    @abstractmethod
    def images_shown(self, m_S: int, m_G: int) -> tuple[int, int]:
        """Return how many real and synthetic images the fit reads, counting repeats."""

    @abstractmethod
    def synthetic_rows(self, m_S: int, m_G: int, at_most: float) -> np.ndarray | None:
        """Return the synthetic images that the fit reads, or None if they exceed `at_most`."""

    @abstractmethod
    def max_useful_synthetic(self, m_S: int, is_free: bool = False) -> int:
        """Return the largest m_G that a study should try. `is_free` is for a finished pool."""

    @abstractmethod
    def cost(self, data: Dataset, stopwatch: Stopwatch | None) -> Cost:
        """Time a little work on these images, if there is a stopwatch."""

    @abstractmethod
    def search_space(self, data: Dataset, m_S: int, fixed: Collection[str]) -> SearchSpace:
        """Say what a study may tune, apart from the `fixed` keys that the user gave."""

    @abstractmethod
    def hyperparameters(self, runs: Sequence[Results]) -> dict[str, float]:
        """Return the tuned values that these finished runs used, for a study's report."""

    def seconds_per_image(self, network: nn.Module, probe: ImageSet, stopwatch: Stopwatch) -> float:
        device = stopwatch.ranks.device
        return stopwatch.per_call(lambda: self.predict(network, probe, device)) / len(probe)
