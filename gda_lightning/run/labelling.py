"""Labels an unconditional generator's images with a classifier fitted on the m_S real ones."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.torch import load_file
from torch import nn

from gda_lightning.classifier.stored import WEIGHTS, save_classifier
from gda_lightning.config.keys import plain
from gda_lightning.data.resizing import enlarged, resized
from gda_lightning.errors import RunError
from gda_lightning.generators import Generator
from gda_lightning.generators.sampling import cached_pool
from gda_lightning.pools.pool import Pool
from gda_lightning.run.plan import learner_for
from gda_lightning.run.run import Run
from gda_lightning.store.files import FORMAT, digest

# These keys name a labeller in the cache.
RECIPE = ("model", "optim", "augment", "batch_size", "steps", "seed", "mixup", "cutmix")
GROWTH = 1.25  # The candidates grow by this factor each time that they fall short.


def _labeller(run: Run) -> nn.Module:
    settings, data = run.settings.for_steps(run.settings.labelling.steps), run.data
    learner = learner_for(settings, run.plan)
    recipe = [plain(getattr(settings, name)) for name in RECIPE]
    plan = run.plan.balance, run.plan.mirrors
    name = digest(
        FORMAT, recipe, plan, settings.model.files_digest(), data.train.digest(), data.classes
    )
    file = settings.cache / "labellers" / name / WEIGHTS
    with run.ranks.cache_entry(file) as missing:
        if missing:
            session = run.session(file.parent, logged=False)
            fitted = learner.fit(data, learner.mix(data), session, "Fitting the labeller")
            if run.ranks.leads:
                save_classifier(fitted.classifier.network, settings.model, data, file)
    network = learner.build(data)
    network.load_state_dict(load_file(file))
    return network


def choose_rows(wanted: np.ndarray, accepted: np.ndarray) -> np.ndarray:
    """Give each wanted label the next candidate with that label, or -1 if none is left."""
    rows = np.full(len(wanted), -1)
    for label in np.unique(wanted):
        places, offered = np.flatnonzero(wanted == label), np.flatnonzero(accepted == label)
        rows[places[: len(offered)]] = offered[: len(places)]
    return rows


def labelled_pool(run: Run, generator: Generator, count: int, folder: Path) -> Pool:
    """Return `count` confidently labelled images, in the real images' class frequencies."""
    settings, classes, seed = run.settings.labelling, run.data.classes, run.settings.seed
    labeller, wanted = _labeller(run), generator.task.labels(0, count)
    most = settings.candidates * max(count, len(classes))
    accepted, candidates = np.empty(0, np.int64), count
    while True:
        pool = cached_pool(generator, candidates, seed, folder, classes, run.ranks)
        new = pool.samples.subset(slice(len(accepted), candidates))
        labels, confidence = run.ranks.share(
            run.learner.predict(labeller, enlarged(new, run.data.train.shape), run.ranks.device)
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
