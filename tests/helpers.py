"""Small settings and data that several test files share."""

import csv
from pathlib import Path

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gda_lightning.commands.table import COMMANDS
from gda_lightning.components import DataSettings
from gda_lightning.data import loading
from gda_lightning.datamodules import ImageSet

ROOT = Path(__file__).parent.parent
QUICK = {
    "data": "digits",
    "generator": "gaussian",
    "mG": 200,
    "steps": 6,
    "batch_size": 16,
    "model.width": 4,
    "monitor.evaluations": 2,
    "quality.samples": 50,
    "trainer.accelerator": "cpu",
}
TINY_GENERATORS = {
    "gaussian": {},
    "edm": {"steps": 6, "width": 16, "batch_size": 8},
    "cdcgan": {"steps": 6, "width": 8, "batch_size": 8},
    "stylegan2_ada": {"steps": 6, "channel_max": 8, "batch_size": 8},
}


def tiny(name):
    """The keys that choose a generator which fits in a moment."""
    keys = {f"generator.{key}": value for key, value in TINY_GENERATORS[name].items()}
    return {"generator": name, **keys}


def settings_for(verb, given, config_dir=None):
    """As `--cfg job` shows them."""
    return COMMANDS[verb].read(given, config_dir).as_plain()


def load_dataset(name, cache, path=None, m_S=None, seed=0, **keys):
    return loading.load_dataset(
        DataSettings.built_in()[name](name=name, path=path, **keys), cache, m_S, seed
    )


def as_arguments(keys):
    return [f"{key}={value}" for key, value in keys.items()]


def random_images(count, shape=(8, 8, 1), classes=10, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (count, *shape), dtype=np.uint8)
    return ImageSet(pixels, np.arange(count) % classes)


def numbered(start, stop):
    """Blank images whose labels say which they are."""
    return ImageSet(np.zeros((stop - start, 1, 1, 1), np.uint8), np.arange(start, stop))


class ValueReads(TorchDispatchMode):
    """Notes the steps that take a number out of a tensor, for which a GPU's host would wait."""

    def __init__(self, module):
        super().__init__()
        self.module, self.steps = module, set()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            self.steps.add(self.module.global_step)
        return operation(*arguments, **keywords or {})


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))
