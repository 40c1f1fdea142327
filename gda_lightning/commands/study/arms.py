"""A study's arm: the keys in which its trials differ from those of the other arms."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from gda_lightning.config import rules
from gda_lightning.config.command import Overrides
from gda_lightning.config.keys import flatten
from gda_lightning.errors import InputError

# Each key that a study sweeps, and the name of its list under `study`.
SWEPT_KEYS = {"generator": "generators", "mG": "mG", "model": "models", "augment": "augments"}
# These sections have no effect without synthetic images, so an arm's baseline drops them.
SYNTHETIC_ONLY = (
    "generator",
    "real_fraction",
    "finish_on_real",
    "quality",
    "labelling",
    "augment_synthetic",
)
SET_BY_THE_STUDY = ("seed", "out", "study", "experiment")


class Arm(NamedTuple):
    """One set of keys to compare.

    Attributes:
        others: Any further keys, each with its value as JSON so that arms can be hashed.
    """

    generator: str
    m_G: int
    model: str
    augment: str
    others: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, keys: Overrides) -> "Arm":
        others = sorted(
            (name, json.dumps(value, default=str))
            for name, value in keys.items()
            if name not in SWEPT_KEYS
        )
        arm = cls(keys["generator"], keys["mG"], keys["model"], keys["augment"], tuple(others))
        return arm if arm.m_G and arm.generator != "none" else arm.baseline

    @property
    def overrides(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self.others}

    @property
    def as_typed(self) -> str:
        """The arm's keys, as they would stand on a command line."""
        keys = {"model": self.model, "augment": self.augment}
        if self.m_G:
            keys |= {"generator": self.generator, "mG": str(self.m_G)}
        return " ".join(f"{name}={value}" for name, value in (*keys.items(), *self.others))

    def with_keys(self, keys: Overrides) -> "Arm":
        swept = dict(zip(SWEPT_KEYS, self, strict=False))
        return Arm.of({**swept, **self.overrides, **keys})

    def without(self, names: Collection[str]) -> "Arm":
        return self._replace(others=tuple(x for x in self.others if x[0] not in names))

    @property
    def without_size(self) -> "Arm":
        """One arm that stands for this one at every m_G, in checks that do not depend on m_G."""
        return self._replace(m_G=min(self.m_G, 1))

    @property
    def baseline(self) -> "Arm":
        """The same training on real images alone."""
        kept = (x for x in self.others if x[0].partition(".")[0] not in SYNTHETIC_ONLY)
        return self._replace(generator="none", m_G=0, others=tuple(kept))


def set_of_overrides(key: str, value: Any) -> dict[str, Any]:
    """Check one entry of `study.arms`, and return its keys with dotted names."""
    if not isinstance(value, dict):
        raise InputError(f'{key} needs sets of keys, such as "{key}=[{{}},{{optim.lr:0.05}}]".')
    keys = dict(flatten(value))
    for name in keys:
        if name.partition(".")[0] in SET_BY_THE_STUDY:
            raise InputError(f"{name} cannot differ between arms. Take it out of {key}.")
        if name in SWEPT_KEYS:
            rule = rules.count() if name == "mG" else rules.text
            keys[name] = rule(name, keys[name])
    return keys
