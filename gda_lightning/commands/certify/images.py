"""Chooses the images that a certificate is computed on, and checks that its prior saw none."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from gda_lightning.classifier.frozen.learner import FrozenHead
from gda_lightning.classifier.frozen.network import FrozenNetwork
from gda_lightning.commands.certify.config import CertifySettings
from gda_lightning.data.decoding import prepare_set
from gda_lightning.data.folds import pooled
from gda_lightning.data.images import ImageSet
from gda_lightning.data.npz import member_names
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.screening import find_copies
from gda_lightning.data.splits import Dataset
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError, unknown_choice
from gda_lightning.generators.sources import Source
from gda_lightning.pools.pool import Pool
from gda_lightning.run.evidence import of_certificate, pretrained_parts
from gda_lightning.run.inputs import load_data
from gda_lightning.run.run import Run
from gda_lightning.theory import Evidence

log = logging.getLogger(__name__)
MIN_IMAGES_IN_PART = 4
MAX_VARIATION_FRACTION = 0.2  # Fewer of a pool's samples can look like variations by chance.


def _one_of_each_group(images: ImageSet, seed: int) -> ImageSet:
    """Keep one random image of each group, because a group's images are not independent."""
    if images.groups is None:
        return images
    order = lasting_permutation(len(images), seed, "certificate's groups")
    rows = np.sort(order[np.unique(images.groups[order].astype(str), return_index=True)[1]])
    if len(rows) < len(images):
        log.info(
            "A certificate needs independent images, so it takes one from each of the %s groups. "
            "It bounds the error on a random image of a new group.",
            f"{len(rows):,}",
        )
    return images.subset(rows)


def first_images(data: Dataset, m_S: int | None) -> ImageSet:
    """Return the first m_S training images, or all of them for None."""
    if m_S is not None and m_S > len(data.train):
        raise InputError(
            f"mS={m_S} is more than the independent images that data={data.name} has. "
            f"The nearest valid choice is mS={len(data.train)}."
        )
    return data.train.subset(slice(m_S))


def load_shuffled(settings: CertifySettings, keep_all: bool = False) -> Dataset:
    """Load the data with mS independent training images in a random order, or with all of them.

    The draw is not stratified, since that would make the images depend on each other.
    """
    path = settings.data.path
    if path and path.suffix == ".npz" and "gda_header" in member_names(path):
        raise InputError(
            f"{path} is a pool of synthetic images, which cannot count as certifying data: the "
            "certificate would be about the generator's images. Give the real ones as data.path."
        )
    data = load_data(settings)
    if settings.certifies_a_head and settings.route != "split":
        # These routes choose nothing on validation images, so those can certify too.
        data = pooled(data, with_validation=True)
    train = _one_of_each_group(data.train, settings.seed)
    order = lasting_permutation(len(train), settings.seed, "certificate")
    data = replace(data, train=train.subset(order))
    return data if keep_all else replace(data, train=first_images(data, settings.mS))


def only_classes(data: Dataset, names: Sequence[str]) -> Dataset:
    """Keep the images of these classes, and number the labels in the order of `names`."""
    new_labels = np.full(len(data.classes), -1)
    for label, name in enumerate(names):
        if name not in data.classes:
            raise unknown_choice("class", name, data.classes)
        new_labels[data.classes.index(name)] = label

    def kept(images: ImageSet) -> ImageSet:
        chosen = images.subset(np.flatnonzero(new_labels[images.labels] >= 0))
        chosen.labels = new_labels[chosen.labels]
        return chosen

    train, validation, test = map(kept, (data.train, data.validation, data.test))
    if not len(train) or not len(test):
        raise InputError(f"{list(names)} need both training and test images. Choose other classes.")
    return replace(data, classes=list(names), train=train, validation=validation, test=test)


def prior_image_count(settings: CertifySettings, count: int) -> int:
    """Return how many of `count` images fit the prior. The others certify."""
    cut = round(settings.certify.real_share * count)
    if min(cut, count - cut) < MIN_IMAGES_IN_PART:
        raise InputError(
            f"{cut} independent images would fit the prior and {count - cut} would certify, and "
            f"each needs at least {MIN_IMAGES_IN_PART}. Change mS or certify.prior_share."
        )
    return cut


def split_for_prior(settings: CertifySettings, data: Dataset) -> tuple[Dataset, ImageSet]:
    """Return the data with the prior's images as its training set, and the certifying images."""
    cut = prior_image_count(settings, len(data.train))
    first, second = data.train.subset(slice(cut)), data.train.subset(slice(cut, None))
    if shared := np.isin(second.fingerprints(), first.fingerprints()).sum():
        raise InputError(
            f"{shared:,} of the certifying images are duplicates of images that the prior learns "
            "from, so they would not test it. Remove the duplicates from the data."
        )
    return replace(data, train=first), second


def _count_seen(run: Run, source: Source, certifying: ImageSet) -> int | None:
    """Count the certifying images that a generator or pool saw. None means that it is unknown."""
    origin, real = source.origin, source.real
    if source.unfitted and not isinstance(origin, Pool) and not origin.provenance.saw_outside_data:
        return 0 if origin.self_contained else None
    certifying = prepare_set(certifying, Preparation(real.train.shape, "stretch"))
    if origin.provenance.could_miss([certifying, *real.splits.values()], run.resampling):
        raise InputError(
            f"generator={run.settings.generator.name} was fitted on images that were resized "
            "another way, so it cannot be shown that they are not the certifying ones. Fit a "
            "generator here, with generator.source=train."
        )
    in_pool = origin.samples.fingerprints() if isinstance(origin, Pool) else np.empty(0)
    seen = origin.provenance.count_seen(certifying, run.settings.data.public_name, True)
    return int(np.isin(certifying.fingerprints(), in_pool).sum()) or seen


def _count_variations(run: Run, certifying: ImageSet) -> int:
    """Count a pool's samples that vary a certifying image, and refuse a pool that is full of them.

    They cannot be left out instead, since the prior would then depend on the certifying images.
    """
    pool = run.source.origin if run.source else None
    if not isinstance(pool, Pool) or pool.provenance.complete:
        return 0
    train = run.data.train
    others = train.subset(np.flatnonzero(~np.isin(train.fingerprints(), certifying.fingerprints())))
    real = replace(run.data, train=others)
    copies = find_copies(pool.samples, [certifying], real, run.settings.cache)
    count = int(copies.of_held_out.sum())
    if count > MAX_VARIATION_FRACTION * len(pool.samples):
        raise InputError(
            f"{count:,} of the pool's {len(pool.samples):,} images are copies or variations of "
            "certifying images, so a classifier could memorise those. Give a generator.source "
            "that was made from other images, or fit a generator here, such as generator=gaussian."
        )
    return count


def gather_evidence(run: Run, whole: Dataset, certifying: ImageSet) -> Evidence:
    """Gather what speaks against a guarantee. Refuse a generator that surely saw these images."""
    settings = cast(CertifySettings, run.settings)
    seen = _count_seen(run, run.source, certifying) if run.source else 0
    if seen:
        raise InputError(
            f"generator={settings.generator.name} saw {seen:,} of the {len(certifying):,} "
            "certifying images, so a classifier built on it could memorise them. Fit a generator "
            "here, with generator.source=train."
        )
    variations = _count_variations(run, certifying)
    unknown = pretrained_parts(settings, generator_unknown=seen is None)
    evidence = of_certificate(settings, whole, unknown, settings.declaration)
    return replace(evidence, near_copies=evidence.near_copies + variations)


def require_declaration(evidence: Evidence) -> None:
    """Stop before a long training whose certificate could be no guarantee."""
    if evidence.unknown_origins and not evidence.declaration:
        raise InputError(
            f"it is unknown which images {' and '.join(evidence.unknown_origins)} saw, and the "
            "certificate is false if certifying images were among them. If you know that none "
            "was, say why, and it is printed with the certificate: "
            "certify.declare=\"'trained on ImageNet only'\""
        )


def backbone_features(run: Run, *sets: ImageSet) -> tuple[FrozenNetwork, list[np.ndarray]]:
    """Return the frozen network and each set's features. All ranks work, and rank 0 gets them."""
    with run.timed("features"):
        network = cast(FrozenHead, run.learner).with_features(run.data, sets, run.ranks)
        return network, [network.features(images).numpy() for images in sets if run.ranks.leads]
