"""Generative data augmentation in PyTorch Lightning, measured against theory."""

from gda_lightning.api import (
    certify,
    export,
    fit_generator,
    inspect,
    load_classifier,
    predict,
    sample,
    simulate,
    study,
    train,
)
from gda_lightning.engine import VERSION
from gda_lightning.errors import InputError, RunError

__version__ = VERSION
__all__ = [
    "InputError",
    "RunError",
    "certify",
    "export",
    "fit_generator",
    "inspect",
    "load_classifier",
    "predict",
    "sample",
    "simulate",
    "study",
    "train",
]
