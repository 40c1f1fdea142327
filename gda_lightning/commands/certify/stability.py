"""`gda certify route=stability`: a head that synthetic images make stable enough to certify."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from gda_lightning import theory
from gda_lightning.classifier.frozen.network import FrozenNetwork
from gda_lightning.classifier.stored import WEIGHTS, save_classifier
from gda_lightning.commands.certify.config import CertifySettings
from gda_lightning.commands.certify.images import (
    MIN_IMAGES_IN_PART,
    backbone_features,
    first_images,
    gather_evidence,
    load_shuffled,
)
from gda_lightning.commands.certify.stability_figure import draw_stability
from gda_lightning.data.images import ImageSet
from gda_lightning.data.resizing import enlarged
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules.mixing import draw_rows
from gda_lightning.engine.ranks import Ranks
from gda_lightning.errors import InputError
from gda_lightning.pools.pool import Pool
from gda_lightning.run.labelling import choose_rows
from gda_lightning.run.run import Run, RunFacts
from gda_lightning.run.synthesis import checked_source, synthesise
from gda_lightning.store.results import INLINE, as_json
from gda_lightning.theory.stable_head import StableHead

SIZE_DIVISORS = (100, 30, 10, 3, 1)  # The figure shows a head for mG divided by each of these.


@dataclass(frozen=True)
class HeadAtSize:
    """The head that is fitted with the first `m_G` synthetic images. Its bound is valid alone."""

    m_G: int
    beta: float
    margin: float
    bound: theory.Bound
    test_error: float


@dataclass(frozen=True)
class StabilityResults:
    facts: RunFacts = field(metadata=INLINE)
    n: int
    confidence: float
    risk_bound: float
    certified: HeadAtSize = field(metadata=INLINE)
    sizes: list[HeadAtSize]
    evidence: theory.Evidence
    route: str = "stability"


def _split_for_generator(settings: CertifySettings, data: Dataset) -> tuple[ImageSet, ImageSet]:
    """Return the m_S certifying images, and those for the generator. A ready pool uses none."""
    count = len(data.train)
    if settings.generator.is_brought_by_the_user:
        return first_images(data, settings.mS), data.train
    sample = first_images(data, settings.mS or round((1 - settings.certify.real_share) * count))
    if min(len(sample), count - len(sample)) < MIN_IMAGES_IN_PART:
        raise InputError(
            f"{len(sample):,} of the {count:,} images would certify and the rest fit a generator, "
            f"and each needs at least {MIN_IMAGES_IN_PART}. Change mS, or use generator=pool."
        )
    return sample, data.train.subset(slice(len(sample), None))


def _even_draw(pool: Pool, classes: list[str], m_G: int, seed: int) -> ImageSet:
    """Draw each class equally often, as a pool's class frequencies may copy the real images'."""
    _, shuffled = draw_rows(pool.samples, 0, seed)
    rows = choose_rows(np.arange(m_G) % len(classes), shuffled.labels)
    if (rows < 0).any():
        counts = np.bincount(shuffled.labels, minlength=len(classes))
        raise InputError(
            f"route=stability takes each class equally often, and the pool has {counts.min():,} "
            f"of '{classes[counts.argmin()]}'. Add more, or use mG={counts.min() * len(classes)}."
        )
    return shuffled.subset(rows)


def _save(run: Run, network: FrozenNetwork, head: StableHead) -> None:
    """Store the head without its division by the features' norm, which changes no prediction."""
    centre = torch.from_numpy(head.projection.centre)
    weight = torch.from_numpy(head.weight @ head.projection.directions.T / head.margin)
    scale, bias = torch.ones_like(centre), torch.zeros(len(weight))
    network.set_head(centre, scale, weight, bias)
    save_classifier(network, run.settings.model, run.data, run.out / WEIGHTS)


def _certify(
    run: Run,
    sample: ImageSet,
    synthetic: ImageSet,
    delta: float,
    evidence: theory.Evidence,
) -> StabilityResults | None:
    synthetic, test = enlarged(synthetic, sample.shape), run.data.test
    network, features = backbone_features(run, sample, synthetic, test)
    if not run.ranks.leads:
        return None
    real_features, synthetic_features, test_features = features
    classes = len(run.data.classes)
    sizes = []
    with run.timed("certify"):
        for m_G in sorted({max(1, len(synthetic) // x) for x in SIZE_DIVISORS}):
            first = synthetic_features[:m_G], synthetic.labels[:m_G]
            head = theory.stable_head((real_features, sample.labels), first, classes, delta)
            error = float((head.margins(test_features, test.labels) <= 0).mean())
            sizes.append(
                HeadAtSize(m_G, head.beta, head.margin, evidence.labelled(head.bound), error)
            )
    _save(run, network, head)
    facts, last = replace(run.facts(), m_S=len(sample)), sizes[-1]
    results = StabilityResults(
        facts, len(sample), 1 - delta, last.bound.total, last, sizes, evidence
    )
    draw_stability(as_json(results), run.out / "stability.png")
    run.log_picture("stability")
    logged = {"risk_bound": last.bound.total, "test_error": last.test_error, "beta": last.beta}
    run.log_metrics({f"certificate/{name}": value for name, value in logged.items()}, 0)
    return results


def certify(settings: CertifySettings, ranks: Ranks) -> dict[str, Any]:
    with ranks.leader_first():
        whole = load_shuffled(settings, keep_all=True)
        sample, others = _split_for_generator(settings, whole)
        data = replace(whole, train=others)
        source = checked_source(settings, data)
    assert source is not None
    run = Run.planned(settings, data, source, ranks)
    drawn = None
    with ranks.leader_first():
        evidence = gather_evidence(run, whole, sample)
        if isinstance(source.origin, Pool):
            drawn = _even_draw(source.origin, data.classes, settings.mG, settings.seed)
        run.learner.check(data)

    def work() -> StabilityResults | None:
        synthetic = drawn or synthesise(run, source).images
        return _certify(run, sample, synthetic, settings.certify.delta, evidence)

    return run.unless_finished(work, {"certifying images": sample.digest()})
