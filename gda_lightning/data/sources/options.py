"""The choices that say how a user's images are read."""

import math
import re
from dataclasses import dataclass

from gda_lightning.errors import InputError, unknown_choice
from gda_lightning.store.limits import MAX_RESOLUTION

FITS = ("stretch", "pad", "crop")
Range = tuple[float, float]  # The values that become black and white.


@dataclass(frozen=True)
class ReadOptions:
    """The keys `data.*` that the readers use. None leaves a choice to the reader.

    `docs/keys.md` describes each of them. The same keys exist as `generator.*` for a pool.

    Attributes:
        path_key: The key that gave the images' path, so that advice names keys that reach them.
    """

    hub: str | None = None
    image: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None
    ignore: str | None = None
    unlabelled: tuple[str, ...] | None = None
    keep_masks: bool = False
    size: int | None = None
    fit: str = "stretch"
    range: Range | None = None
    bands: tuple[int, ...] | None = None
    skip_unreadable: bool = False
    path_key: str = "data.path"

    def __post_init__(self) -> None:
        if self.fit not in FITS:
            raise unknown_choice("data.fit", self.fit, FITS)
        if self.size is not None and not 1 <= self.size <= MAX_RESOLUTION:
            raise InputError(f"data.size={self.size} is past the limit. Use 1 to {MAX_RESOLUTION}.")
        if self.range is not None and not (
            len(self.range) == 2 and -math.inf < self.range[0] < self.range[1] < math.inf
        ):
            raise InputError(
                f"{self.key('range')} needs black and then a larger white, such as [0,4095]; "
                f"got {list(self.range)}."
            )
        if self.bands is not None and not (1 <= len(self.bands) <= 3 and min(self.bands) >= 0):
            raise InputError(
                f"{self.key('bands')} needs one to three bands, counted from 0, such as [3,0,1]; "
                f"got {list(self.bands)}."
            )
        if self.ignore is not None:
            compile_pattern(self.key("ignore"), self.ignore)

    @property
    def section(self) -> str:
        return "generator" if self.path_key == "generator.source" else "data"

    def key(self, field: str) -> str:
        """Return the key that sets a field, such as `data.label` or `generator.label`."""
        return f"{self.section}.{field}"


def compile_pattern(key: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"{key}={pattern} is not a regular expression: {error}.") from error
