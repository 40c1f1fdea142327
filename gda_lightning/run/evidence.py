"""Gathers the facts from which `theory.Evidence` labels a run's limits."""

from dataclasses import replace

from gda_lightning.data.independence import copies_within, held_out_evidence
from gda_lightning.data.splits import Dataset
from gda_lightning.pools.pool import Pool
from gda_lightning.run.config import RunSettings
from gda_lightning.run.review import Origin
from gda_lightning.run.run import Run
from gda_lightning.theory import Evidence


def _measured_range(settings: RunSettings, data: Dataset) -> bool:
    return data.preparation.range is not None and getattr(settings.data, "range", None) is None


def pretrained_parts(settings: RunSettings, generator_unknown: bool) -> tuple[str, ...]:
    parts = {
        f"generator={settings.generator.name}": generator_unknown,
        f"the pretrained {settings.model.name}": settings.model.saw_outside_data,
    }
    return tuple(name for name, unknown in parts.items() if unknown)


def of_training(run: Run, origin: Origin | None) -> Evidence:
    """Gather the evidence for `gda train`."""
    settings, data = run.settings, run.data
    given, near = settings.monitor, data.may_hold_near_copies
    seen = origin.seen[data.heldout_split] if origin else 0
    by_validation = data.heldout_split == "validation"
    # The range is measured on the images that the usual split would train on, before any
    # groups are found.
    recut = by_validation and bool(settings.data.validation or settings.data.folds)
    recut = recut or data.survey.groups is not None
    # Copies that were screened out of a pool show that its generator did see held-out images.
    pool = run.source.origin if run.source else None
    copied = isinstance(pool, Pool) and any(x.kind == "held_out_copies" for x in pool.notes)
    return replace(
        held_out_evidence(data.train, data.heldout, near, run.duplicates, data.heldout_split),
        unused_groups=data.has_unused_groups,
        chose_model=given.chooses_model and by_validation,
        seen_by_generator=seen or 0,
        unknown_origins=pretrained_parts(settings, seen is None),
        declaration=None if copied else given.declare,
        measured_range=recut and _measured_range(settings, data),
    )


def of_certificate(
    settings: RunSettings, data: Dataset, unknown: tuple[str, ...], declaration: str | None
) -> Evidence:
    """Gather the evidence for a certificate, for which copies in any split put all in doubt."""
    found = data.duplicates(data.may_hold_near_copies)
    same, alike = copies_within(data.train, data.may_hold_near_copies)
    return Evidence(
        duplicates=len(found.identical) + same,
        near_copies=len(found.near) + alike,
        unused_groups=data.has_unused_groups,
        unknown_origins=unknown,
        declaration=declaration,
        measured_range=_measured_range(settings, data),
    )
