"""Conditional image generators behind one interface."""

from gda_lightning.generators.base import Generator, Noise, Task
from gda_lightning.generators.loading import load_generator

__all__ = ["Generator", "Noise", "Task", "load_generator"]
