"""The classifier: how it learns, and how it is stored and used."""

from typing import TYPE_CHECKING

from gda_lightning.engine.process import lazy_names

if TYPE_CHECKING:
    from gda_lightning.classifier.module import Classifier

__all__ = ["Classifier"]
__getattr__, __dir__ = lazy_names(
    __name__,
    Classifier="classifier.module",
)
