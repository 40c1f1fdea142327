"""What `generator=` chooses from."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from gda_lightning.components.base import Component
from gda_lightning.components.data import DataSettings
from gda_lightning.errors import InputError
from gda_lightning.keys import key, rules

if TYPE_CHECKING:
    from gda_lightning.datamodules.splits import Dataset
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
