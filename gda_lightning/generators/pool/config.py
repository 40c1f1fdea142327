"""The keys of `generator=pool`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gda_lightning.config import key, rules
from gda_lightning.data.config import DataSettings, InputKeys
from gda_lightning.errors import InputError
from gda_lightning.generators.config import GeneratorSettings, checked_source

if TYPE_CHECKING:
    from gda_lightning.data.reading import Portion
    from gda_lightning.data.splits import Dataset
    from gda_lightning.generators.sources import Source


class PoolSettings(InputKeys, GeneratorSettings):
    """Existing samples, of which mG are drawn at random. They are read as `data=files` is."""

    built_in_names = ("pool",)
    is_brought_by_the_user = True
    keeps_its_own_size = True
    adds_information = True
    parents_of_shared_samples = 0
    key_of_path = "generator.source"
    source: str | None = key(
        None,
        rules.optional(rules.text),
        "An npz, a CSV or class folders; or released, on cifar10 and cifar100.",
        verbatim=True,
    )
    split: str | None = key(
        None,
        rules.optional(rules.text),
        "Only a pool's training split is used. This names its column, or none takes every image.",
        verbatim=True,
    )

    read_all: bool = key(
        False, rules.switch, "Decode and screen every file, and not only those that are needed."
    )

    @classmethod
    def candidates(cls) -> list[dict[str, Any]]:
        return [{"real_fraction": 0.25}]

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        if self.source is None:
            raise InputError(
                "generator=pool needs generator.source: an npz, a CSV or class folders."
            )
        _ = self.options  # Making the options checks them.
        released = {"released": ("cifar10", "cifar100")}
        return replace(self, source=checked_source(self.name, self.source, data, released))

    def open(
        self,
        real: "Dataset",
        data: DataSettings,
        cache: Path,
        seed: int,
        needed: "Portion | None" = None,
    ) -> "Source":
        from gda_lightning.generators.pool.source import released_pool, users_pool

        if self.source == "released":
            return released_pool(real, cache)
        skip_unreadable = self.skip_unreadable or data.skip_unreadable
        options = replace(self.options, skip_unreadable=skip_unreadable)
        return users_pool(
            Path(self.source_name), real, cache, options, data, None if self.read_all else needed
        )
