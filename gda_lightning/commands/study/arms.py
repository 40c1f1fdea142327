"""A study's arm: the keys in which its runs differ from the other arms'."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from gda_lightning.config import rules
from gda_lightning.config.command import Overrides
from gda_lightning.config.keys import flatten
from gda_lightning.errors import InputError

# The keys that a study sweeps, and the `study.*` list of each.
AXES = {"generator": "generators", "mG": "mG", "model": "models", "augment": "augments"}
OF_SYNTHETIC_IMAGES = (
    "generator",
    "real_fraction",
    "finish_on_real",
    "quality",
    "labelling",
    "augment_synthetic",
)
SET_BY_THE_STUDY = ("seed", "out", "study", "experiment")


class Arm(NamedTuple):
    """`others` holds any further keys, each with its value as JSON so that arms can be hashed."""

    generator: str
    m_G: int
    model: str
    augment: str
    others: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, keys: Overrides) -> "Arm":
        others = sorted(
            (name, json.dumps(x, default=str)) for name, x in keys.items() if name not in AXES
        )
        arm = cls(keys["generator"], keys["mG"], keys["model"], keys["augment"], tuple(others))
        return arm if arm.m_G and arm.generator != "none" else arm.baseline

    @property
    def overrides(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self.others}

    @property
    def words(self) -> str:
        """As they would be typed."""
        keys = {"model": self.model, "augment": self.augment}
        keys |= {"generator": self.generator, "mG": str(self.m_G)} if self.m_G else {}
        return " ".join(f"{name}={value}" for name, value in (*keys.items(), *self.others))

    def but(self, keys: Overrides) -> "Arm":
        own = dict(zip(AXES, self, strict=False))
        return Arm.of({**own, **self.overrides, **keys})

    def without(self, names: Collection[str]) -> "Arm":
        return self._replace(others=tuple(x for x in self.others if x[0] not in names))

    @property
    def without_its_size(self) -> "Arm":
        """The same for all its sizes, for checks that do not depend on the size."""
        return self._replace(m_G=min(self.m_G, 1))

    @property
    def baseline(self) -> "Arm":
        """The same training on real images alone."""
        kept = (x for x in self.others if x[0].partition(".")[0] not in OF_SYNTHETIC_IMAGES)
        return self._replace(generator="none", m_G=0, others=tuple(kept))


def set_of_overrides(key: str, value: Any) -> dict[str, Any]:
    """The rule of each entry in `study.arms`."""
    if not isinstance(value, dict):
        raise InputError(f'{key} needs sets of keys, such as "{key}=[{{}},{{optim.lr:0.05}}]".')
    for name in (found := dict(flatten(value))):
        if name.partition(".")[0] in SET_BY_THE_STUDY:
            raise InputError(f"{name} cannot differ between arms. Take it out of {key}.")
        if name in AXES:
            found[name] = (rules.count() if name == "mG" else rules.text)(name, found[name])
    return found
