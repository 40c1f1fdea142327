"""Generative data augmentation in PyTorch Lightning, measured against theory."""

from gda_lightning.api import certify, load_classifier, predict, sample, simulate, study, train
from gda_lightning.errors import InputError, RunError

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "RunError",
    "certify",
    "load_classifier",
    "predict",
    "sample",
    "simulate",
    "study",
    "train",
]
