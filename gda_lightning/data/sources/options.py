"""The choices that say how a user's images are read."""

import math
import re
from dataclasses import dataclass

from gda_lightning.errors import InputError, unknown_choice
from gda_lightning.store.limits import MAX_RESOLUTION

FITS = ("stretch", "pad", "crop")
Range = tuple[float, float]  # the values that become black and white


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the key `data.<field>`. None leaves the choice to the reader.

    Attributes:
        hub: A Hugging Face data set, as `owner/name` or `owner/name:configuration`.
        image: The column or array that holds the images or their paths.
        label: A column or array, one-hot columns as `a,b,c`, `folder`, `subfolder`,
            `filename`, or a regular expression on the path.
        split: A column or array, a regular expression on the path, or `none` to split afresh.
        group: What must not lie in two splits: a column or array, `subfolder`, `filename`, or
            a regular expression on the path.
        ignore: A regular expression. Files whose path it matches are left out.
        unlabelled: The labels that mean "no label".
        keep_masks: Take files that look like segmentation masks as images.
        size: The side that images are brought to.
        fit: How images of other proportions get that size.
        range: The values of black and white in deep and float images.
        skip_unreadable: Leave out files that cannot be read, rather than stop.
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
    skip_unreadable: bool = False

    def __post_init__(self) -> None:
        if self.fit not in FITS:
            raise unknown_choice("data.fit", self.fit, FITS)
        if self.size is not None and not 1 <= self.size <= MAX_RESOLUTION:
            raise InputError(f"data.size={self.size} is past the limit. Use 1 to {MAX_RESOLUTION}.")
        if self.range is not None and not (
            len(self.range) == 2 and -math.inf < self.range[0] < self.range[1] < math.inf
        ):
            raise InputError(
                f"data.range needs black and then a larger white, such as [0,4095]; "
                f"got {list(self.range)}."
            )
        if self.ignore is not None:
            compile_pattern("ignore", self.ignore)


def compile_pattern(key: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"data.{key}={pattern} is not a regular expression: {error}.") from error
