"""Draws Figure 1 of the GDA paper with the true risk beside the gap, or the same for any grid."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from gda_lightning.report.style import BLUE, saved_figure

Rows = list[dict[str, Any]]
MAX_LEGEND_ENTRIES = 8


def _column(rows: Rows, key: str) -> list[float]:
    return [row[key] for row in rows]


def _lines(rows: Rows, *keys: str) -> list[tuple[str, Rows, Any]]:
    """Return a name, the rows and a colour for each combination of those keys' values."""
    lines = defaultdict(list)
    for row in rows:
        lines[", ".join(f"{key} = {row[key]:g}" for key in keys)].append(row)
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(lines))) if len(lines) > 1 else [BLUE]
    return [(*line, colour) for line, colour in zip(lines.items(), colours, strict=True)]


def _against_size(axes: Axes, rows: Rows, size: str, letter: str, fixed: str) -> None:
    """Plot the gap against `size`, which is m_S or d, with a line for each gamma."""
    for name, line, colour in _lines(rows, "gamma"):
        sizes, gaps, errors = (_column(line, key) for key in (size, "gap", "se"))
        axes.errorbar(sizes, gaps, errors, fmt=".-", color=colour, linewidth=1, label=name)
    axes.set(title=f"({letter}) Gap, {fixed} = {rows[0][fixed]}", xlabel=size, ylabel="mean |gap|")
    axes.legend()


def _against_gamma(panels: list[Axes], rows: Rows, letters: tuple[str, str]) -> None:
    """Plot the gap, the true risk and the predictions against gamma, in three panels."""
    gap, risk, predicted = panels
    gammas, lines = sorted(set(_column(rows, "gamma"))), _lines(rows, "d", "m_S")
    for index, (name, line, colour) in enumerate(lines):
        positions = [gammas.index(gamma) for gamma in _column(line, "gamma")]
        options = {"fmt": ".-", "color": colour, "capsize": 2, "label": name}
        gap.errorbar(positions, _column(line, "gap"), _column(line, "se"), **options)
        risk.errorbar(positions, _column(line, "risk"), _column(line, "risk_se"), **options)
        for key, style, label in (
            ("prediction", "o-", "as the paper states it"),
            ("authors_curve", "x--", "as its authors plotted it"),
        ):
            label = "" if index else label
            predicted.plot(positions, _column(line, key), style, color=colour, ms=4, label=label)
    setting = f", {lines[0][0]}" if len(lines) == 1 else ""
    gap.set(title=f"{letters[0]}Gap{setting}", ylabel="mean |gap|")
    risk.set(title=f"True risk{setting}", ylabel="mean risk")
    vacuous = sum(_column(rows, "prediction_vacuous"))
    predicted.set(title=f"{letters[1]}Prediction (order)")
    predicted.set(ylabel=f"stated bound: vacuous at {vacuous} of {len(rows)} points")
    predicted.legend(loc="lower center")
    if 1 < len(lines) <= MAX_LEGEND_ENTRIES:
        gap.legend()
    shown = range(0, len(gammas), -(-len(gammas) // 10))
    for axes in panels:
        axes.set_xticks(shown, [f"{gammas[position]:g}" for position in shown])
        axes.set_xlabel("gamma = m_G / m_S")
    for axes in (gap, predicted):
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    # The risk's axis spans at least the gap's range, so that noise does not look like change.
    (low, high), span = risk.get_ylim(), gap.get_ylim()[1]
    if high - low < span:
        bottom = max(0, (low + high - span) / 2)
        risk.set_ylim(bottom, bottom + span)


def draw_simulation(results: dict[str, Any], path: Path) -> None:
    panels = defaultdict(list)
    for row in results["rows"]:
        panels[row["panel"]].append(row)
    grid = "grid" in panels
    with saved_figure(path, *((11, 3.8) if grid else (14, 7))) as figure:
        # The margins are fixed, because a layout engine would draw everything twice.
        figure.subplots_adjust(
            0.06, 0.14 if grid else 0.08, 0.99, 0.82 if grid else 0.9, 0.28, 0.33
        )
        if grid:
            _against_gamma(figure.subplots(1, 3), panels["grid"], ("", ""))
        else:
            halves = (("m_S", "d", "abc", 1), ("d", "m_S", "def", 50))
            for row, (size, fixed, letters, d) in zip(figure.subplots(2, 4), halves, strict=True):
                _against_size(row[0], panels[size], size, letters[0], fixed)
                line = [point for point in panels["gamma"] if point["d"] == d]
                _against_gamma(row[1:], line, (f"({letters[1]}) ", f"({letters[2]}) "))
        note = "" if results["loss"] == "nll" else " The predictions are for the nll loss."
        figure.suptitle(
            f"Binary Gaussian mixture, {results['loss']} loss: estimates from "
            f"{results['trials']:,} trials a point, with standard errors.{note}"
        )
