"""The look that all figures share. Nothing here touches pyplot's global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from gda_lightning.store.files import atomic

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
GREY = "#777777"


@contextmanager
def saved_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of this size in inches, and save it to `path` afterwards."""
    with matplotlib.rc_context(
        {
            "font.size": 9,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "legend.fontsize": 8,
            "text.parse_math": False,  # Names stay text, and drawing is quicker.
        }
    ):
        figure = Figure((width, height), dpi=110)
        yield figure
        with atomic(path) as temporary:
            figure.savefig(temporary)
