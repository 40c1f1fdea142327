"""Fits a built-in generator on images that are in memory, with no run around it."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gda_lightning.config.command import Config
from gda_lightning.config.keys import flatten
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.fitting import Session, seeded
from gda_lightning.engine.hardware import this_machine
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.trainers import quiet_lightning
from gda_lightning.errors import InputError
from gda_lightning.generators import Generator
from gda_lightning.pools.provenance import Provenance
from gda_lightning.run.config import RunSettings
from gda_lightning.run.sizing import sized_keys


def fit_generator(name: str, real: Any, seed: int, keys: dict[str, Any]) -> Generator:
    """Return the fitted generator. `keys` are those under `generator.`, nested or dotted."""
    given = GDADataModule(real)
    images, no_images = given.real, given.real.subset(slice(0))
    # The budgets are those that `gda sample` would choose for these images.
    on_gpu = bool(this_machine().gpus)
    sized = sized_keys(max(images.shape[:2]), len(images), given.batch_size, on_gpu)
    typed = {"data": "digits", "generator": name, "trainer.devices": 1}
    config = Config(RunSettings, typed | dict(flatten(keys, "generator.")))
    settings = replace(config, sized=sized).settings
    data = Dataset("files", given.classes, images, no_images, no_images)
    source = settings.generator.open(data, settings.data, settings.cache, seed)
    if source is None or not isinstance(generator := source.origin, Generator):
        raise InputError(f"generator={name} has nothing to fit or to sample.")
    with quiet_lightning():
        ranks = Ranks(settings.trainer)
        if source.unfitted:
            with TemporaryDirectory() as folder, seeded(seed, "generator fit"):
                generator.fit(images, Session(ranks, Path(folder), seed))
            generator.record_fit(Provenance.fitted_on(images, ""))
    return generator.to(ranks.device).eval()
