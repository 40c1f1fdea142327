"""The base classes of the parts that go into a user's own Trainer.

Lightning ships twice, as `pytorch_lightning` and as `lightning`, and each Trainer accepts only
subclasses of its own package's classes. Where both are installed, these derive from both.
"""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from inspect import getattr_static, isfunction
from typing import TYPE_CHECKING, Any


@dataclass(frozen=True)
class _InheritedMethod:
    """Gives the method of the attached Trainer's package, which takes any other for an override."""

    of_pytorch_lightning: Any
    of_lightning: Any

    def __get__(self, instance: Any, owner: type) -> Any:
        attributes = {} if instance is None else vars(instance)
        trainer = attributes.get("_trainer") or attributes.get("trainer")
        is_lightnings = isinstance(trainer, import_module("lightning").Trainer)
        method = self.of_lightning if is_lightnings else self.of_pytorch_lightning
        return method.__get__(instance, owner)


def _from_both(name: str) -> Any:
    bases = tuple(getattr(import_module(x), name) for x in ("pytorch_lightning", "lightning"))
    methods = {}
    for attribute in dir(bases[0]):
        first, second = (getattr_static(base, attribute, None) for base in bases)
        if isfunction(first) and isfunction(second) and first is not second and attribute[0] != "_":
            methods[attribute] = _InheritedMethod(first, second)
    return type(name, bases, {"__module__": __name__, **methods})


if TYPE_CHECKING or not find_spec("lightning"):
    from pytorch_lightning import Callback, LightningDataModule, LightningModule
else:
    Callback = _from_both("Callback")
    LightningDataModule = _from_both("LightningDataModule")
    LightningModule = _from_both("LightningModule")

__all__ = ["Callback", "LightningDataModule", "LightningModule"]
