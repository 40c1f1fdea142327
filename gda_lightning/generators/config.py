"""The settings classes that the generators' own build on. Importing them loads no torch.

A built-in generator is a folder in this package and a YAML file in `configs/generator/`. The
settings class in the folder's `config.py` is found by its `built_in_names`. That is the only
registry: `generator=` and `load_generator` both look there.
"""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, get_type_hints

from gda_lightning.config import FROM_FILE, key, rules
from gda_lightning.config.components import Component, import_target
from gda_lightning.data.config import DataSettings
from gda_lightning.engine.hardware import check_batch_size
from gda_lightning.errors import InputError

if TYPE_CHECKING:
    from gda_lightning.data.splits import Dataset
    from gda_lightning.generators.base import Generator
    from gda_lightning.generators.sources import Source

PRESETS = ("tiny", "small", "paper")
Strength = tuple[float, float] | None
# Each published source maps to the public data sets that it fits. None stands for a user's data.
ReleasedSources = Mapping[str, tuple[str | None, ...]]


def strength_key() -> Any:
    """Declare `generator.strength`, for a generator that implements `redraw`."""
    return key(
        None,
        rules.optional(rules.span_of_shares),
        "How much to change the real image that a sample starts from: 0 to 1, or "
        "[lowest,highest]. null starts from noise.",
    )


def checked_source(
    name: str, source: str, data: DataSettings, released: ReleasedSources, *keywords: str
) -> str:
    """Check that `source` is a keyword, a published source that fits the data, or a path."""
    if source in released and data.public_name not in released[source]:
        raise InputError(
            f"generator.source={source} was made for data={released[source][0]}, not "
            f"data={data.name}. Give {' or '.join([*keywords, 'a file'])} as generator.source."
        )
    if source in (*keywords, *released):
        return source
    path = rules.any_path("generator.source", source)
    if not path.exists():
        raise InputError(
            f"generator.source={source} does not exist. generator={name} takes a file's path, "
            f"or {' or '.join([*keywords, *released])}."
        )
    return str(path)


class GeneratorSettings(Component):
    """The source of the synthetic images. To add your own, subclass `generators.Generator`.

    Attributes:
        makes_images: False for a run on real images alone.
        is_brought_by_the_user: True for finished images, whose labels may be wrong.
        scales_its_steps: True if its default number of steps follows the data's size.
        has_exact_divergence: True if the KL divergence between two fits has a closed form.
        keeps_its_own_size: True if nothing is gained by downscaling large images for it.
        adds_information: True if it knows more than the labelled images show, from other data or
            from masks. A study tries those first.
        parents_of_shared_samples: If a study's trials make the same samples, the number of real
            images that go into each. None if every trial makes its own.
    """

    config_group = "generator"
    makes_images: ClassVar[bool] = True
    is_brought_by_the_user: ClassVar[bool] = False
    scales_its_steps: ClassVar[bool] = False
    has_exact_divergence: ClassVar[bool] = False
    keeps_its_own_size: ClassVar[bool] = False
    adds_information: ClassVar[bool] = False
    parents_of_shared_samples: ClassVar[int | None] = None

    preset: str = key(
        "small",
        rules.one_of(*PRESETS),
        "The network and budget: tiny for 8x8 images, small for 32x32 on a CPU, or paper. The "
        "default follows the data.",
        affects_results=False,  # Everything that it sets is a key of its own.
    )

    @classmethod
    def adapter_for(cls, found: Any, target: str) -> type[Any]:
        from gda_lightning.generators.base import Generator

        if not (isinstance(found, type) and issubclass(found, Generator)):
            raise InputError(
                f"_target_: {target} must subclass gda_lightning.generators.Generator."
            )
        return CustomSettings

    @classmethod
    def candidates(cls) -> list[dict[str, Any]]:
        """Return the sets of overrides that a study should try, the most promising first."""
        return [{}]

    @classmethod
    def applies_to(cls, real: "Dataset") -> bool:
        """Tell whether a study should think of this generator for these images."""
        return True

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        """Check these settings against the run's, and return them with `source=auto` decided."""
        return self

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source | None":
        """Open the pool or build the generator. Nothing is fitted yet."""
        return None

    @property
    def source_name(self) -> str:
        return self.as_plain().get("source", "train")


class NoGenerator(GeneratorSettings):
    """Train on real images alone, as with mG=0."""

    built_in_names = ("none",)
    makes_images = False


class FittedSettings(GeneratorSettings):
    """A built-in generator that is fitted on the real images, or read from a file.

    The keys that a subclass adds are passed to the constructor of its `generator_class`, except
    for `strength` and for `sampling`, whose keys are passed to `draw`.

    Attributes:
        released: The published sources that `source` may name.
        default_sources: What `source=auto` means on a public data set. Elsewhere it is `train`.
    """

    released: ClassVar[ReleasedSources] = {}
    default_sources: ClassVar[Mapping[str | None, str]] = {}

    source: str = key(FROM_FILE, rules.text, "train, or a generator's file.", verbatim=True)

    @classmethod
    def generator_class(cls) -> type["Generator"]:
        """Import the generator's class, and torch with it."""
        raise NotImplementedError

    @classmethod
    def check_undeclared(cls, values: Mapping[str, Any], prefix: str) -> None:
        """Leave other keys to the generator's constructor, which `open` checks them against."""

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        source = self.source_name
        if source == "auto":
            source = "train"
            if may_be_released:
                source = self.default_sources.get(data.public_name, "train")
        return replace(self, source=checked_source(self.name, source, data, self.released, "train"))

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source":
        from gda_lightning.generators.sources import open_built_in

        return open_built_in(self, real, cache, seed)


class NeuralSettings(FittedSettings):
    """A built-in generator that is trained by gradient descent."""

    scales_its_steps = True

    steps: int = key(FROM_FILE, rules.count(1), "The number of training steps.")
    batch_size: int = key(FROM_FILE, rules.count(2), "The batch size, over all processes.")
    lr: float = key(FROM_FILE, rules.positive, "Adam's learning rate.")

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        resolved = super().resolved_for(data, world_size, may_be_released)
        if resolved.source == "train" and self.batch_size is not FROM_FILE:
            check_batch_size(self.batch_size, world_size, "generator.batch_size")
        return resolved


def _any_number(name: str, value: Any) -> Any:
    if not isinstance(value, int | float):
        raise InputError(f"{name}={value} is not a number.")
    return value


# A user's constructor is checked as leniently as Python calls it: 2.0 for an int, or 0 for False.
CONSTRUCTOR_RULES: dict[Any, rules.Rule] = {
    int: _any_number,
    float: _any_number,
    bool: rules.one_of(False, True),
}


def starts_from_real_images(generator_class: type["Generator"]) -> bool:
    """Tell whether a `strength` key is for `start_from`, rather than for the constructor."""
    from gda_lightning.generators.base import Generator

    implements_redraw = generator_class.redraw is not Generator.redraw
    return implements_redraw and "strength" not in inspect.signature(generator_class).parameters


class CustomSettings(GeneratorSettings):
    """Your own subclass of `Generator`, whose constructor declares the keys and their types."""

    built_in_names = ("_target_",)
    adds_information = True

    @classmethod
    def candidates(cls) -> list[dict[str, Any]]:
        # Samples that never repeat need no augmentation, which would only slow the learning.
        unaugmented = {"real_fraction": 0.5, "augment_synthetic": False, "finish_on_real": 0}
        return [unaugmented, {"real_fraction": 0.25}]

    @classmethod
    def check_undeclared(cls, values: Mapping[str, Any], prefix: str) -> None:
        generator_class = import_target(values["_target_"])
        types = {}
        with suppress(NameError):  # An annotation may name a type that only type checkers import.
            types = get_type_hints(generator_class.__init__, include_extras=True)
        if "strength" in values and starts_from_real_images(generator_class):
            types["strength"] = Annotated[Any, rules.span_of_shares]
        for name, value in values.items():
            check = rules.optional(rules.rule_for(types.get(name), CONSTRUCTOR_RULES))
            check(prefix + name, value)

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source":
        from gda_lightning.generators.sources import open_custom

        return open_custom(self, real, seed)
