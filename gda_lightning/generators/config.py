"""What `generator=` chooses from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from gda_lightning.config import FROM_FILE, key, rules
from gda_lightning.config.components import Component
from gda_lightning.data.config import DataSettings
from gda_lightning.engine.hardware import check_batch_size
from gda_lightning.errors import InputError

if TYPE_CHECKING:
    from gda_lightning.data.splits import Dataset
    from gda_lightning.generators.sources import Source

PRESETS = ("tiny", "small", "paper")
Strength = tuple[float, float] | None


def strength_key() -> Any:
    """For the generators that implement `redraw`."""
    return key(
        None,
        rules.optional(rules.span_of_shares),
        "Start from real images, and stray this far: 0 to 1, or [lowest,highest]. null starts "
        "from noise.",
    )


class GeneratorSettings(Component):
    """Where synthetic images come from. For your own, subclass `generators.Generator` instead."""

    config_group = "generator"
    makes_images: ClassVar[bool] = True
    is_brought_by_the_user: ClassVar[bool] = False
    """Whether it is ready-made images, which need a source and whose labels may be wrong."""
    scales_its_steps: ClassVar[bool] = False
    has_exact_divergence: ClassVar[bool] = False
    keeps_its_own_size: ClassVar[bool] = False
    """Whether its images have a size already, so that nothing is gained by shrinking the data."""

    preset: str = key(
        "small",
        rules.one_of(*PRESETS),
        "Sizes: tiny for 8x8 images, small for 32x32 on a CPU, or paper. The data sets it.",
        affects_results=False,  # The sizes that it picks are keys themselves.
    )

    @classmethod
    def adapter_for(cls, found: Any, target: str) -> type[Any]:
        from gda_lightning.generators import Generator

        if not (isinstance(found, type) and issubclass(found, Generator)):
            raise InputError(
                f"_target_: {target} must subclass gda_lightning.generators.Generator."
            )
        return cls.built_in()["_target_"]

    @classmethod
    def candidates(cls) -> list[dict[str, Any]]:
        """Sets of overrides that a study should try, the most promising first."""
        return [{}]

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        """Check it against the run that will use it, and decide `source=auto`."""
        return self

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source | None":
        """The pool or the generator, which is not yet fitted."""
        return None

    @property
    def source_name(self) -> str:
        return self.as_plain().get("source", "train")


Released = Mapping[str, tuple[str | None, ...]]  # The public sets that each fits. None is a user's.


def checked_source(
    name: str, source: str, data: DataSettings, released: Released, *words: str
) -> str:
    """One of `words`, a released source that fits the data, or an existing file's path."""
    if source in released and data.public_name not in released[source]:
        raise InputError(
            f"generator.source={source} was made for data={released[source][0]}, not "
            f"data={data.name}. Give {' or '.join([*words, 'a file'])} as generator.source."
        )
    if source in (*words, *released):
        return source
    if not (path := rules.any_path("generator.source", source)).exists():
        raise InputError(
            f"generator.source={source} does not exist. generator={name} takes a file's path, "
            f"or {' or '.join([*words, *released])}."
        )
    return str(path)


class Fitted(GeneratorSettings):
    released: ClassVar[Released] = {}
    papers_source: ClassVar[Mapping[str | None, str]] = {}  # What `auto` means, by public set.
    source: str = key(FROM_FILE, rules.text, "train, or a generator's file.", verbatim=True)

    @classmethod
    def check_undeclared(cls, values: Mapping[str, Any], prefix: str) -> None:
        """They go to the generator's constructor, which is checked when it is opened."""

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        source = self.source_name
        if source == "auto":
            source = self.papers_source.get((may_be_released and data.public_name) or None, "train")
        return replace(self, source=checked_source(self.name, source, data, self.released, "train"))

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source":
        from gda_lightning.generators import loading, sources

        arguments = self.as_plain()
        sampling, strength = arguments.pop("sampling", {}), arguments.pop("strength", None)
        if self.source != "train":
            stored = sources.stored_generator(self.name, self.source, sampling, real, cache)
            return stored.starting_from_real(strength)
        for name in ("name", "preset", "source"):
            arguments.pop(name, None)
        kind = loading.BUILT_IN[self.name]
        new = sources.new_generator(kind, self.name, [], arguments, sampling, real, seed)
        return new.starting_from_real(strength)


class Neural(Fitted):
    scales_its_steps = True
    steps: int = key(FROM_FILE, rules.count(1), "Optimiser steps of the fit.")
    batch_size: int = key(FROM_FILE, rules.count(2), "The fit's batch, over all processes.")
    lr: float = key(FROM_FILE, rules.positive, "Adam's rate.")

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        found = super().resolved_for(data, world_size, may_be_released)
        if found.source == "train" and self.batch_size is not FROM_FILE:
            check_batch_size(self.batch_size, world_size, "generator.batch_size")
        return found


class NoGenerator(GeneratorSettings):
    """Real images alone, as with mG=0."""

    built_in_names = ("none",)
    makes_images = False
