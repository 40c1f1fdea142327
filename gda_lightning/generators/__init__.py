"""Conditional image generators behind one interface."""

from typing import TYPE_CHECKING

from gda_lightning.engine.process import lazy_names

if TYPE_CHECKING:
    from gda_lightning.generators.base import Generator, Noise, Task
    from gda_lightning.generators.loading import load_generator

__all__ = ["Generator", "Noise", "Task", "load_generator"]
__getattr__, __dir__ = lazy_names(
    __name__,
    Generator="generators.base",
    Noise="generators.base",
    Task="generators.base",
    load_generator="generators.loading",
)
