"""A run's figure: the measured gap under its limit, and Theorem 3.1's terms."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gda_lightning.report.limit_text import describe_bound, rounded_up
from gda_lightning.report.style import BLUE, GREEN, GREY, ORANGE, RED, saved_figure

FLOOR = 1e-3  # The logarithmic axis starts here.


def _measured(axes: Axes, results: dict[str, Any]) -> None:
    history = results["history"]
    steps, gap, se = (np.array([x[key] for x in history]) for key in ("step", "gap", "se"))
    if limit := results.get("gap_limit"):
        name = f"limit, at {100 * limit['confidence']:g}% confidence ({limit['label']})"
        limits = np.array([x["limit"] for x in history], float)
        axes.plot(steps, limits, "v-", color="black", markersize=4, label=name)
    axes.fill_between(steps, gap - se, gap + se, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(steps, gap, "o-", color=BLUE, markersize=3, label="gap ± standard error (estimate)")
    if results["m_G"] and history[-1]["mixed"] is not None:
        for part, colour in (("divergence", ORANGE), ("mixed", GREEN)):
            axes.plot(steps, [x[part] for x in history], ".--", color=colour, label=f"{part} part")
    axes.axhline(0, color=GREY, linewidth=0.5)
    title = f"The gap is {gap[-1]:.3f}" + (
        f", and its limit {rounded_up(limit['value']):.3f}" if limit else ""
    )
    axes.set(title=title, xlabel="step", ylabel="held-out minus training error")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + 0.2 * (high - low))  # Room for the legend.
    axes.legend(loc="upper right", ncols=2)


def _terms(axes: Axes, results: dict[str, Any]) -> None:
    bound = results["bound"]
    values = {
        **bound["terms"],
        "total": bound["total"],
        "|measured gap|": abs(results["gap"]["gap"]),
    }
    colours = {bound["dominant"]: RED, "total": "black", "|measured gap|": BLUE}
    for place, (name, value) in enumerate(values.items()):
        axes.barh(place, max(0, value - FLOOR), left=FLOOR, color=colours.get(name, "#BBBBBB"))
        note = " (dominant)" if name == bound["dominant"] else ""
        backing = {"facecolor": "white", "linewidth": 0, "pad": 1}
        axes.text(1.2 * max(value, FLOOR), place, f"{value:.3g}{note}", va="center", bbox=backing)
    axes.axvline(1, color=GREY, linestyle=":", zorder=0)
    axes.set(xscale="log", xlim=(FLOOR, 150 * max(1, bound["total"])), xlabel="vacuous from 1 on")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(values)), list(values))
    axes.invert_yaxis()
    axes.set_title(f"Theorem 3.1: {describe_bound(bound)}")


def draw_gap(results: dict[str, Any], path: Path) -> None:
    steps = f"{results['steps']:,} steps, " if results["steps"] else ""
    with saved_figure(path, 10, 3.7) as figure:
        # Placed by hand: a layout engine draws everything twice, which a short run notices.
        for left, width, draw in ((0.075, 0.47, _measured), (0.68, 0.3, _terms)):
            draw(figure.add_axes((left, 0.13, width, 0.71)), results)
        figure.suptitle(
            f"{results['data']}: {results['m_S']:,} real and {results['m_G']:,} synthetic images "
            f"(generator: {results['generator']}), {steps}seed {results['seed']}"
        )
