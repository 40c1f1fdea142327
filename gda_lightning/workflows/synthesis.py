"""Fits the generator once, samples what is missing, and reviews the samples."""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gda_lightning.datamodules import ImageSet
from gda_lightning.datamodules.pool import Pool, check_pool_size, draw_rows
from gda_lightning.datamodules.provenance import Provenance
from gda_lightning.files.storage import digest
from gda_lightning.generators import Generator
from gda_lightning.generators.loading import restore
from gda_lightning.generators.sampling import cached_pool, check_room, in_bfloat16
from gda_lightning.quality.assess import assess
from gda_lightning.quality.pictures import neighbour_grid
from gda_lightning.runtime.fitting import seeded
from gda_lightning.settings import Config
from gda_lightning.workflows.labelling import labelled_pool
from gda_lightning.workflows.run import Run
from gda_lightning.workflows.sources import Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Synthetic:
    """The m_G images, spare ones from the same source, and the generator's file if we fitted it."""

    images: ImageSet
    spare: ImageSet
    provenance: Provenance
    file: Path | None = None


def _fit_once(run: Run, generator: Generator, file: Path) -> None:
    session = run.session(file.parent)
    with run.ranks.making(file) as missing:
        if missing:
            with run.timed("fit"), seeded(run.config["seed"], "generator fit"):
                generator.fit(run.data.train, session)
            fitted_on = Provenance.fitted_on(run.data.train)
            generator.provenance = replace(fitted_on, complete=generator.self_contained)
            if run.ranks.leads:
                generator.save(file)
        else:
            log.info("Reusing the fitted generator in %s", file.parent)
    if run.ranks.leads:
        shutil.rmtree(session.checkpoints[0].parent, ignore_errors=True)
    restore(generator, file)


def _pool_folder(config: Config, identity: str, generator: Generator) -> Path:
    task = generator.task
    rounding = ["bfloat16"] if in_bfloat16(generator, config["trainer"]) else []
    name = digest(generator.sampling, config["seed"], task.shape, task.class_counts, *rounding)
    return Path(config["cache"], "generators", identity, f"pool-{name}")


def check_can_supply(config: Config, source: Source, m_G: int) -> None:
    """Refuse more images than the pool has, or than the disk can hold."""
    if isinstance(origin := source.origin, Pool):
        check_pool_size(origin.samples, m_G)
    else:
        check_room(_pool_folder(config, source.identity, origin), m_G, origin.task)


def synthesise(run: Run, source: Source, spare: int = 0) -> Synthetic:
    m_G, seed, origin = run.config["mG"], run.config["seed"], source.origin
    if isinstance(origin, Pool):
        return Synthetic(*draw_rows(origin.samples, m_G, seed), origin.provenance)
    folder = _pool_folder(run.config, source.identity, origin)
    file = folder.parent / "generator.safetensors" if source.unfitted else None
    if file:
        _fit_once(run, origin, file)
    with run.timed("sample"):
        if origin.conditional:
            pool = cached_pool(origin, m_G + spare, seed, folder, run.data.classes, run.ranks)
        else:
            pool = labelled_pool(run, origin, m_G + spare, folder)
    origin.cpu()
    images = pool.samples.subset(slice(m_G))
    return Synthetic(images, pool.samples.subset(slice(m_G, m_G + spare)), pool.provenance, file)


def _real_images_seen(run: Run, provenance: Provenance) -> dict[str, int | None]:
    data = run.data
    seen = {
        name: provenance.count_seen(images, data.name, from_training_set=name != "test")
        for name, images in (
            ("train", data.train),
            ("validation", data.validation),
            ("test", data.test),
        )
    }
    for name in ("validation", "test"):
        if seen[name]:
            run.warn(
                f"the generator saw {seen[name]:,} of the {name} images, which leak into "
                f"training: the {name} figures are too optimistic."
            )
    if provenance.training_set_of == data.name and len(data.validation):
        run.warn(
            f"the generator saw all of {data.name}'s training images and not only these "
            f"{len(data.train):,}, so a gain does not show what mS={len(data.train)} can give."
        )
    if None in (seen["validation"], seen["test"]):
        run.warn(
            "it is unknown which real images the generator saw. If validation or test images "
            "were among them, their figures are too optimistic."
        )
    return seen


def review(run: Run, synthetic: Synthetic) -> dict[str, Any]:
    """The results' `quality` and `provenance`, with a warning for each fault found."""
    data, config, quality = run.data, run.config, None
    if run.ranks.leads and run.features:
        with run.timed("quality"):
            limits = config["quality"]["samples"], config["monitor"]["delta"]
            quality = assess(
                synthetic.images, data.train, data.heldout, data.classes, run.features, *limits
            )
        run.save_picture("neighbours", neighbour_grid(synthetic.images, data.train, data.classes))
    quality = run.ranks.share(quality)
    assert quality is not None
    for warning in quality.warnings():
        run.warn(warning)
    figures = quality.as_dict()
    logged = ("kid", "precision", "recall", "tv_lower", "copy_rate")
    run.log_metrics({f"quality/{key}": figures[key] for key in logged}, step=0)
    provenance = {
        "source": config["generator"].get("source", "train"),
        "generator_file": synthetic.file and str(synthetic.file),
        "model_labelled": synthetic.provenance.model_labelled,
        "training_set_of": synthetic.provenance.training_set_of,
        "seen": _real_images_seen(run, synthetic.provenance),
    }
    return {"quality": figures, "provenance": provenance}
