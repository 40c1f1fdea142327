"""Draws the stability bound, its terms and the test error against m_G."""

from pathlib import Path
from typing import Any

from matplotlib.ticker import EngFormatter, NullFormatter

from gda_lightning.report.style import BLUE, GREEN, GREY, ORANGE, saved_figure

TERM_COLOURS = {"ramp_loss": ORANGE, "stability": GREEN, "sampling": GREY}
MIN_AXIS_TOP = 1.25


def draw_stability(results: dict[str, Any], path: Path) -> None:
    rows, label = results["sizes"], results["bound"]["label"]
    sizes = [x["m_G"] for x in rows]
    with saved_figure(path, 7.5, 3.8) as figure:
        axes = figure.add_axes((0.08, 0.13, 0.6, 0.76))
        totals = [x["bound"]["total"] for x in rows]
        axes.plot(sizes, totals, "o-", color="black", label=f"bound ({label})")
        for name, colour in TERM_COLOURS.items():
            values = [x["bound"]["terms"][name] for x in rows]
            axes.plot(
                sizes, values, ".--", color=colour, label=f"its {name.replace('_', ' ')} term"
            )
        errors = [x["test_error"] for x in rows]
        axes.plot(sizes, errors, "o-", color=BLUE, label="test error (estimate)")
        axes.axhline(1, color=GREY, linestyle=":", label="vacuous from here up")
        axes.set(xscale="log", xlabel="m_G, the synthetic images", ylabel="error")
        axes.set_ylim(0, max(MIN_AXIS_TOP, 1.1 * totals[-1]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1))
        axes.set_title(
            f"{results['data']}: {results['n']:,} real images, generator: {results['generator']}"
        )
