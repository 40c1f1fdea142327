"""Which images a certificate rests on, and the checks that its prior never saw them."""

from dataclasses import replace

import numpy as np

from gda_lightning.datamodules import ImageSet
from gda_lightning.datamodules.decoding import prepare_set
from gda_lightning.datamodules.npz import member_names
from gda_lightning.datamodules.pool import Pool
from gda_lightning.datamodules.preparation import Preparation
from gda_lightning.datamodules.splits import Dataset
from gda_lightning.errors import InputError
from gda_lightning.generators.sources import Source
from gda_lightning.settings.certify import CertifySettings
from gda_lightning.system.seeding import lasting_permutation
from gda_lightning.workflows.run import Run

FEWEST_IN_A_PART = 4


def shares_groups(images: ImageSet) -> bool:
    """Then they are not independent."""
    return images.groups is not None and len(set(images.groups)) < len(images)


def real_sample(settings: CertifySettings) -> Dataset:
    """The training images in a random order. Stratifying would make them depend on each other."""
    path = settings.data.path
    if path and path.suffix == ".npz" and "gda_header" in member_names(path):
        raise InputError(
            f"{path} is a pool of synthetic images, which cannot count as certifying data: the "
            "certificate would be about the generator's images. Give the real ones as data.path."
        )
    data, m_S = replace(settings, mS=None).load_data(), settings.mS
    if m_S is not None and m_S > len(data.train):
        raise InputError(
            f"mS={m_S} is more than data={data.name} has. "
            f"The nearest valid choice is mS={len(data.train)}."
        )
    if shares_groups(data.train):
        raise InputError(
            "a certificate needs independent images, and those of one data.group are not. Give a "
            "set with one image for each group."
        )
    order = lasting_permutation(len(data.train), settings.seed, "certificate")[:m_S]
    return replace(data, train=data.train.subset(order))


def two_parts(settings: CertifySettings) -> tuple[Dataset, ImageSet]:
    """The data with the prior's part as its training set, and the certifying part."""
    data = real_sample(settings)
    cut = round(settings.certify.prior_share * len(data.train))
    first, second = data.train.subset(slice(cut)), data.train.subset(slice(cut, None))
    if min(len(first), len(second)) < FEWEST_IN_A_PART:
        raise InputError(
            f"the parts would have {len(first)} and {len(second)} images, and each needs "
            f"{FEWEST_IN_A_PART}. Change mS or certify.prior_share."
        )
    if shared := np.isin(second.fingerprints(), first.fingerprints()).sum():
        raise InputError(
            f"{shared:,} of the certifying images are duplicates of images that the prior learns "
            "from, so they would not test it. Remove the duplicates from the data."
        )
    return replace(data, train=first), second


def _seen_by(run: Run, source: Source, certifying: ImageSet) -> int | None:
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
    held = origin.samples.fingerprints() if isinstance(origin, Pool) else np.empty(0)
    seen = origin.provenance.count_seen(certifying, run.settings.data.public_name, True)
    return int(np.isin(certifying.fingerprints(), held).sum()) or seen


def check_never_seen(run: Run, settings: CertifySettings, certifying: ImageSet) -> None:
    unknown, name = [], f"generator={settings.generator.name}"
    if seen := (_seen_by(run, run.source, certifying) if run.source else 0):
        raise InputError(
            f"{name} saw {seen:,} of the {len(certifying):,} certifying images, so a prior built "
            "on it could memorise them. Fit a generator here, with generator.source=train."
        )
    if seen is None:
        unknown.append(name)
    if settings.model.saw_outside_data:
        unknown.append(f"the pretrained {settings.model.name}")
    if unknown and not settings.certify.declare:
        raise InputError(
            f"it is unknown which images {' and '.join(unknown)} saw, and the certificate is false "
            "if certifying images were among them. If you know that none was, say why, and it is "
            "printed with the certificate: certify.declare=\"'trained on ImageNet only'\""
        )
