"""The look that all figures share. Nothing here touches pyplot's global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from gda_lightning.store.files import atomic

BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#777777"


@contextmanager
def saved_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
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
