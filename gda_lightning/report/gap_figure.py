"""A run's figure: the measured gap, the bound's terms, and the bound at other sizes."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, NullFormatter

from gda_lightning.report.style import BLUE, GREEN, GREY, ORANGE, RED, saved_figure
from gda_lightning.report.summary import describe_bound
from gda_lightning.theory import gda_bound

FLOOR = 1e-3  # of the log axes


def _measured(axes: Axes, results: dict[str, Any]) -> None:
    history = results["history"]
    steps, gap, se = (np.array([x[key] for x in history]) for key in ("step", "gap", "se"))
    axes.fill_between(steps, gap - se, gap + se, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(steps, gap, "o-", color=BLUE, markersize=3, label="gap ± standard error")
    if results["m_G"] and history[-1]["mixed"] is not None:
        for part, colour in (("divergence", ORANGE), ("mixed", GREEN)):
            axes.plot(steps, [x[part] for x in history], ".--", color=colour, label=f"{part} part")
    axes.axhline(0, color=GREY, linewidth=0.5)
    axes.set(title="Measured gap (estimate)", xlabel="step", ylabel="held-out minus training error")
    axes.legend()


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


def _other_sizes(axes: Axes, results: dict[str, Any]) -> None:
    bound, m_S, m_G = results["bound"], results["m_S"], results["m_G"]
    inputs = {name: given["value"] for name, given in bound["inputs"].items()}
    if not m_G:  # Nothing is known of a generator that was not run.
        inputs["tv"] = inputs["tau"] = 1
    sizes = np.unique(np.geomspace(1, max(1000 * m_S, 10 * m_G), 80).astype(int))
    bounds = [gda_bound(m_S, size, **inputs, delta=bound["delta"]) for size in sizes.tolist()]
    axes.plot(sizes, [x.total for x in bounds], color="black", label="total")
    for part, colour in (("divergence", ORANGE), ("mixed", GREEN)):
        axes.plot(sizes, [getattr(x, part) for x in bounds], "--", color=colour, label=part)
    if m_G:
        axes.plot(m_G, bound["total"], "o", color="black")
        axes.plot(m_G, abs(results["gap"]["gap"]), "o", color=BLUE, label="|measured gap|")
    axes.axhline(1, color=GREY, linestyle=":", zorder=0)
    held = ", ".join(f"{name} = {value:.2g}" for name, value in inputs.items())
    axes.set(xscale="log", yscale="log", xlabel=f"m_G, holding {held}")
    axes.set(ylim=(FLOOR, None), title=f"The same at other m_G ({bound['label']})")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter("{x:g}")
    axes.legend(loc="lower right", ncols=2)


def draw_gap(results: dict[str, Any], path: Path) -> None:
    with saved_figure(path, 12, 3.7) as figure:
        # Placed by hand: a layout engine draws everything twice, which a short run notices.
        for left, draw in ((0.065, _measured), (0.42, _terms), (0.735, _other_sizes)):
            draw(figure.add_axes((left, 0.13, 0.25, 0.71)), results)
        figure.suptitle(
            f"{results['data']}: {results['m_S']:,} real and {results['m_G']:,} synthetic images "
            f"(generator: {results['generator']}), {results['steps']:,} steps, "
            f"seed {results['seed']}"
        )
