"""The GDA paper's picture for a study: the score and the parts of the gap, against m_G."""

from itertools import pairwise
from pathlib import Path

from matplotlib.axes import Axes

from gda_lightning.commands.study.summary import MIXING_NAMES, Results, Row
from gda_lightning.report import words
from gda_lightning.report.style import BLUE, GREEN, GREY, ORANGE, saved_figure

COLOURS = {"weighted": BLUE, "proportional": ORANGE}
MARGIN = 1.3  # The axis reaches this factor beyond the sizes.


def _plot_scores(axes: Axes, line: list[Row], colour: str, name: str) -> None:
    sizes, scores = [row["m_G"] for row in line], [100 * row["score"] for row in line]
    margins = [50 * (row["gain_high"] - row["gain_low"]) for row in line]
    axes.errorbar(sizes, scores, margins, fmt="o-", color=colour, capsize=3, label=name)


def _plot_gap(axes: Axes, line: list[Row], colour: str) -> None:
    for part, style in (("divergence", "^-"), ("mixed", "x:")):
        known = [row for row in line if row[part] is not None]
        axes.plot([x["m_G"] for x in known], [x[part] for x in known], style, color=colour)


def measured_efficient_size(amounts: list[Row]) -> int | None:
    """Return the m_G at which the divergence term overtakes the mixed one, at m_S:m_G."""
    line = [x for x in amounts if x["mixing"] == "proportional" and x["mixed"] is not None]
    for smaller, larger in pairwise(line):
        before, after = (row["divergence"] - row["mixed"] for row in (smaller, larger))
        if before < 0 <= after:
            ratio = larger["m_G"] / smaller["m_G"]
            return round(float(f"{smaller['m_G'] * ratio ** (before / (before - after)):.2g}"))
    return None


def draw_amounts(results: Results, path: Path) -> None:
    baseline, *amounts = results["amounts"]
    sizes = sorted({row["m_G"] for row in amounts})
    with saved_figure(path, 8.4, 3.3) as figure:
        figure.set_layout_engine("constrained")
        scores, gap = figure.subplots(1, 2, sharex=True)
        for mixing, name in MIXING_NAMES.items():
            if line := [row for row in amounts if row["mixing"] == mixing]:
                _plot_scores(scores, line, COLOURS[mixing], name)
                _plot_gap(gap, line, COLOURS[mixing])
        scores.axhline(
            100 * baseline["score"], color=GREY, linestyle=":", label="real images alone"
        )
        scores.set(title=f"Held-out {words.title(results)}, with 95% intervals", ylabel="%")
        scores.set_ylim(top=min(100, scores.get_ylim()[1]))
        gap.plot([], [], "^-", color=GREY, label="divergence term")
        gap.plot([], [], "x:", color=GREY, label="mixed term")
        if crossing := measured_efficient_size(amounts):
            label = f"measured efficient m_G, {crossing:,}"
            gap.axvline(crossing, color=GREEN, linestyle="--", label=label)
        if theory := results["efficient_size"]:
            efficient = theory["m_G"]
            beyond = "" if sizes[0] <= efficient <= sizes[-1] else " (off the scale)"
            label = f"theory's efficient m_G, {efficient:,}{beyond}"
            gap.axvline(efficient, color=GREEN, label=label)
        gap.set(title="The parts of the generalization gap (estimates)", ylabel="0-1 error")
        for axes in (scores, gap):
            axes.set(xscale="log", xlabel=f"Synthetic images from {results['leader']['generator']}")
            axes.set_xlim(sizes[0] / MARGIN, sizes[-1] * MARGIN)
            axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
            axes.minorticks_off()
        scores.legend(loc="lower right", bbox_to_anchor=(1, 0.08))
        gap.legend(frameon=True, framealpha=1, edgecolor="none")
