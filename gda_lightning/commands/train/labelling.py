"""Labels an unconditional generator's images with a classifier fitted on the m_S real ones."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

from gda_lightning.classifier import Classifier
from gda_lightning.classifier.stored import WEIGHTS, save_classifier
from gda_lightning.commands.train.recipe import build_classifier, fit_classifier, mix, predict
from gda_lightning.commands.train.run import Run
from gda_lightning.config.identity import identity, identity_of_part
from gda_lightning.data.resizing import enlarged, resized
from gda_lightning.errors import RunError
from gda_lightning.generators import Generator
from gda_lightning.generators.sampling import cached_pool
from gda_lightning.pools.pool import Pool
from gda_lightning.store.files import FORMAT, digest

RECIPE = ("model", "optim", "augment", "batch_size", "steps", "seed")
LATER_RECIPE = ("metric", "balance", "mixup", "cutmix")
GROWTH = 1.25  # of the candidates, each time they fall short


def _labeller(run: Run) -> Classifier:
    settings, data = run.settings.for_steps(run.settings.labelling.steps), run.data
    recipe = [identity_of_part(settings, name) for name in RECIPE]
    recipe += [(x, value) for x, value in identity(settings).items() if x in LATER_RECIPE]
    recipe += filter(None, [settings.model.files_digest()])
    name = digest(FORMAT, recipe, settings.data.flip, data.train.digest(), data.classes)
    file = settings.cache / "labellers" / name / WEIGHTS
    with run.ranks.cache_entry(file) as missing:
        if missing:
            session, mixed = run.session(file.parent, logged=False), mix(settings, data)
            fitted, _ = fit_classifier(settings, data, mixed, session, "Fitting the labeller")
            if run.ranks.leads:
                save_classifier(fitted.network, settings.model, data, file)
    labeller = build_classifier(settings, data)
    labeller.network.load_state_dict(load_file(file))
    return labeller


def choose_rows(wanted: np.ndarray, accepted: np.ndarray) -> np.ndarray:
    """For each wanted label, the next candidate accepted with that label, or -1 if none is left."""
    rows = np.full(len(wanted), -1)
    for label in np.unique(wanted):
        places, offered = np.flatnonzero(wanted == label), np.flatnonzero(accepted == label)
        rows[places[: len(offered)]] = offered[: len(places)]
    return rows


def labelled_pool(run: Run, generator: Generator, count: int, folder: Path) -> Pool:
    """`count` confidently labelled images, in the real images' class frequencies."""
    settings, classes, seed = run.settings.labelling, run.data.classes, run.settings.seed
    labeller, wanted = _labeller(run), generator.task.labels(0, count)
    most = settings.candidates * max(count, len(classes))
    accepted, candidates = np.empty(0, np.int64), count
    while True:
        pool = cached_pool(generator, candidates, seed, folder, classes, run.ranks)
        new = pool.samples.subset(slice(len(accepted), candidates))
        labels, confidence = run.ranks.share(
            predict(labeller, enlarged(new, run.data.train.shape), run.ranks.device)
        )
        accepted = np.append(accepted, np.where(confidence >= settings.confidence, labels, -1))
        rows = choose_rows(wanted, accepted)
        if (rows >= 0).all():
            break
        if candidates == most:
            short = [classes[label] for label in np.unique(wanted[rows < 0])]
            raise RunError(
                f"{most:,} images from the generator held too few that are confidently {short}. "
                "Lower labelling.confidence or mG, or raise labelling.candidates."
            )
        candidates = min(most, math.ceil(GROWTH * candidates))
    samples = pool.samples.subset(rows)
    samples.labels = wanted
    seen = np.union1d(
        pool.provenance.fingerprints,
        resized(run.data, samples.shape, run.settings.cache).train.fingerprints(),
    )
    return Pool(samples, replace(pool.provenance, fingerprints=seen, model_labelled=True), classes)
