"""From settings to a fitted classifier."""

from collections.abc import Sequence

import numpy as np
import torch
from pytorch_lightning import Callback
from torch import Tensor

from gda_lightning.classifier import Classifier
from gda_lightning.classifier.recipe import Recipe
from gda_lightning.classifier.timm.network import activates_in_batch_norm
from gda_lightning.commands.train.config import RunSettings
from gda_lightning.data.images import ImageSet, to_float
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules import GDADataModule
from gda_lightning.datamodules.mixing import MixPlan, batch_count
from gda_lightning.engine.accumulating import part_count
from gda_lightning.engine.fitting import Session, seeded
from gda_lightning.engine.hardware import evaluation_batch_size
from gda_lightning.errors import InputError
from gda_lightning.metrics.scores import class_weights

FEWEST_STEPS_TO_COMPILE = 10_000  # Compiling takes about a minute, and saves milliseconds a step.


def mixing_plan(settings: RunSettings, m_S: int, m_G: int) -> MixPlan:
    """The order that `mix` will follow, known before any image is sampled."""
    real_only_from = round((1 - settings.finish_on_real) * settings.total_steps(m_S, m_G))
    order = settings.real_fraction, settings.seed, settings.steps is not None, real_only_from
    return MixPlan(m_S, m_G, settings.batch_size, *order)


def mix(
    settings: RunSettings,
    data: Dataset,
    synthetic: ImageSet | None = None,
    spare: ImageSet | None = None,
) -> GDADataModule:
    plan = mixing_plan(settings, len(data.train), len(synthetic or ()))
    return GDADataModule(
        data.train,
        synthetic,
        validation=data.validation,
        test=data.test,
        heldout_synthetic=spare,
        batch_size=settings.batch_size,
        real_fraction=settings.real_fraction,
        real_only_from=plan.real_only_from,
        augment=settings.augment.build(data.train.shape, settings.data.flip),
        steps=settings.steps,
        seed=settings.seed,
        channels_last=True,
        classes=data.classes,
        mixup=settings.mixup,
        cutmix=settings.cutmix,
        augment_synthetic=settings.augment_synthetic,
    )


def _compiles(settings: RunSettings, steps: int) -> bool:
    if isinstance(settings.compile, bool):
        return settings.compile
    whole_graph = not settings.trainer.sync_batchnorm
    return settings.trainer.on_gpu and whole_graph and steps >= FEWEST_STEPS_TO_COMPILE


def _classes_shown(settings: RunSettings, data: Dataset, mixed: GDADataModule | None) -> np.ndarray:
    """Each class's images over the run. A user's pool need not be as uneven as the real images."""
    if not mixed or not mixed.m_G:
        return data.class_counts
    real, synthetic = mixed.shown(settings.total_steps(mixed.m_S, mixed.m_G))
    in_pool = np.bincount(mixed.synthetic.labels, minlength=len(data.classes))
    return data.class_counts * real / mixed.m_S + in_pool * synthetic / mixed.m_G


def build_classifier(
    settings: RunSettings,
    data: Dataset,
    mixed: GDADataModule | None = None,
    compile_for: int | None = None,
) -> Classifier:
    optim, classes = settings.optim, len(data.classes)
    with seeded(settings.seed, "classifier"):
        network = settings.model.build(data.train.shape, classes)
    hold = (
        batch_count(len(data.train) + (mixed.m_G if mixed else 0), settings.batch_size)
        if optim.per_epoch
        else 1
    )
    weighted = settings.balance_for(data) == "weights"
    recipe = Recipe(
        classes,
        *(optim.lr, optim.momentum, optim.weight_decay, optim.warmup, optim.cycles),
        hold=hold,
        compile_for=compile_for,
        class_weights=class_weights(_classes_shown(settings, data, mixed)) if weighted else None,
        real_fraction=settings.real_fraction,
        seed=settings.seed,
        cache=settings.cache,
    )
    return settings.model.classifier(network, recipe)


def check_training(settings: RunSettings, data: Dataset) -> None:
    """Refuse now what would fail after the generator's fit. It also fetches pretrained weights."""
    network = build_classifier(settings, data).network
    if settings.trainer.sync_batchnorm and activates_in_batch_norm(network):
        raise InputError(
            f"trainer.sync_batchnorm would drop the activations of {settings.model.name}, "
            "which sit in its BatchNorm layers. Use trainer.sync_batchnorm=false."
        )
    settings.augment.build(data.train.shape, settings.data.flip)
    sizes = len(data.train), settings.mG, settings.batch_size
    plan = MixPlan(*sizes, None, 0, full_batches=settings.steps is not None)
    plan.check_shares(settings.trainer.world_size, at_least=2)  # BatchNorm needs two.


def fit_classifier(
    settings: RunSettings,
    data: Dataset,
    mixed: GDADataModule,
    session: Session,
    name: str,
    callbacks: Sequence[Callback] = (),
) -> tuple[Classifier, int]:
    """The classifier, the same on every rank, and the step that it resumed from."""
    epochs, ranks = settings.epochs or 1, session.ranks
    compiles = _compiles(settings, epochs * mixed.batches_per_pass)
    share = mixed.batch_size // ranks.world_size
    at_once = -(-share // part_count(share, settings.trainer.micro_batch))
    compile_for = at_once if compiles else None
    classifier = build_classifier(settings, data, mixed, compile_for)
    classifier.prepare(mixed, ranks)
    resumed = session.fit(classifier, mixed, name, epochs, callbacks, for_generator=False)
    # Each rank has its own batch statistics.
    classifier.load_state_dict(ranks.share(classifier.cpu().state_dict()))
    return classifier.eval(), resumed


@torch.no_grad()
def predict(
    classifier: Classifier, images: ImageSet, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's most likely label, and its probability."""
    classifier.eval().to(device)

    def probabilities(pixels: Tensor) -> Tensor:
        return classifier(to_float(pixels.to(device))).softmax(1).cpu()

    chunks = images.chunks(evaluation_batch_size(images.shape, device.type))
    confidence, labels = torch.cat([probabilities(chunk) for chunk in chunks]).max(1)
    return labels.numpy(), confidence.numpy()
