"""Measures the samples' quality, and finds which real images their generator saw."""

from dataclasses import dataclass, replace

from gda_lightning.generators.sources import Source
from gda_lightning.pools.features import Features
from gda_lightning.pools.provenance import Provenance
from gda_lightning.pools.quality import Quality, assess
from gda_lightning.report.pictures import neighbour_grid
from gda_lightning.run.run import Run
from gda_lightning.run.synthesis import Synthetic


@dataclass(frozen=True)
class Origin:
    """Where samples came from. `seen` counts each split's images that shaped them, if known."""

    source: str
    generator_file: str | None
    model_labelled: bool
    training_set_of: str | None
    seen: dict[str, int | None]
    saw_outside_data: bool | None


@dataclass(frozen=True)
class Review:
    """The samples' quality and origin. Both are None in a run on real images alone."""

    quality: Quality | None = None
    provenance: Origin | None = None


def _real_images_seen(run: Run, source: Source, provenance: Provenance) -> dict[str, int | None]:
    data, public_set = source.real, run.settings.data.public_name
    if provenance.could_miss(data.splits.values(), run.resampling):
        provenance = replace(provenance, complete=False)
    seen = {
        name: provenance.count_seen(images, public_set, from_training_set=name != "test")
        for name, images in data.splits.items()
    }
    for name in ("validation", "test"):
        if seen[name]:
            run.warn(
                f"generator_saw_{name}",
                f"the generator saw {seen[name]:,} of the {name} images, which leak into "
                f"training: the {name} figures are too optimistic.",
            )
    if public_set and provenance.training_set_of == public_set and len(data.validation):
        run.warn(
            "generator_saw_whole_set",
            f"the generator saw all of {data.name}'s training images and not only these "
            f"{len(data.train):,}, so a gain does not show what mS={len(data.train)} can give.",
        )
    if None in (seen["validation"], seen["test"]):
        run.warn(
            "unknown_provenance",
            "the generator's training images are unknown, and may include held-out ones.",
        )
    return seen


def _saw_outside_data(provenance: Provenance) -> bool | None:
    if provenance.saw_outside_data:
        return True
    return False if provenance.complete and not provenance.training_set_of else None


def review(run: Run, synthetic: Synthetic, features: Features) -> Review:
    """Measure the samples, and warn of each fault that is found."""
    assert run.source is not None
    data, settings, images, quality = run.source.real, run.settings, synthetic.images, None
    if run.ranks.leads:
        with run.timed("quality"):
            limits = settings.quality.samples, settings.monitor.delta
            quality = assess(images, data.train, data.heldout, data.classes, features, *limits)
        if quality.missing:
            run.tell(f"The pool has no {quality.missing}, so it is judged on the other classes.")
        run.save_picture("neighbours", neighbour_grid(images, data.train, data.classes))
    quality = run.ranks.share(quality)
    assert quality is not None
    for warning in quality.warnings():
        run.warn(warning.kind, warning.text)
    logged = ("kid", "precision", "recall", "tv_lower", "copy_rate")
    run.log_metrics({f"quality/{name}": getattr(quality, name) for name in logged}, step=0)
    origin = Origin(
        source=settings.generator.source_name,
        generator_file=str(synthetic.file) if synthetic.file else None,
        model_labelled=synthetic.provenance.model_labelled,
        training_set_of=synthetic.provenance.training_set_of,
        seen=_real_images_seen(run, run.source, synthetic.provenance),
        saw_outside_data=_saw_outside_data(synthetic.provenance),
    )
    return Review(quality, origin)
