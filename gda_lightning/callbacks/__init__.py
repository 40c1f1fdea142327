"""Callbacks for any classifier that trains on a `GDADataModule`."""

from gda_lightning.callbacks.gap import GapMonitor
from gda_lightning.callbacks.grid import SampleGrid

__all__ = ["GapMonitor", "SampleGrid"]
