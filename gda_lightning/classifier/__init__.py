"""The classifier: how it trains, how it is stored and used, and its PAC-Bayes posterior."""

from gda_lightning.classifier.module import Classifier

__all__ = ["Classifier"]
