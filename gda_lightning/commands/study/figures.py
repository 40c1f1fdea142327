"""A study's figures. A grid's are against m_G, with a row for each model and augmentation."""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from gda_lightning.commands.study.answer import arm_name
from gda_lightning.commands.study.summary import baseline_of, recipe
from gda_lightning.report.style import BLUE, GREEN, GREY, ORANGE, RED, saved_figure
from gda_lightning.report.words import metric, title

Row = dict[str, Any]
COLOURS = (BLUE, ORANGE, GREEN, RED, *colormaps["Dark2"](range(2, 8)))
DODGE = 0.05  # of a size's place, so that intervals do not hide each other


class _Group:
    """The arms that share a baseline. Sizes stand at equal distances."""

    def __init__(self, results: Row, rows: list[Row]) -> None:
        self.split = "validation" if results["study"]["verdict"] else "test"
        self.metric, self.title = metric(results), title(results)
        self.sizes = sorted({0, *(row["m_G"] for row in rows)})
        self.baseline = baseline_of(results, rows[0])
        self.lines = [
            (name, COLOURS[index % len(COLOURS)], line)
            for index, name in enumerate(
                dict.fromkeys(x["generator"] for x in results["arms"] if x["m_G"])
            )
            if (line := [row for row in rows if row["generator"] == name])
        ]

    def places(self, line: list[Row], index: int = 0) -> list[float]:
        return [self.sizes.index(row["m_G"]) + DODGE * index * bool(row["m_G"]) for row in line]


def _accuracy(axes: Axes, group: _Group) -> None:
    key = f"{group.split}_{group.metric}"
    for index, (name, colour, line) in enumerate(
        [*group.lines, ("real only", GREY, group.baseline)]
    ):
        means, spreads = ([100 * (row[x] or 0) for row in line] for x in (key, f"{key}_sd"))
        places = group.places(line, index)
        axes.errorbar(places, means, spreads, fmt="o-", color=colour, capsize=3, label=name)
    for row in group.baseline:
        axes.axhline(100 * row[key], color=GREY, linestyle=":", zorder=0)
    axes.set(title=f"{group.split.title()} {group.title} ± sd over seeds", ylabel="%")
    if group.lines or group.baseline:
        axes.legend()


def _gain(axes: Axes, group: _Group) -> None:
    for index, (_, colour, line) in enumerate(group.lines):
        line = [row for row in line if row["gain"] is not None]
        axes.plot(group.places(line, index), [100 * row["gain"] for row in line], "o", color=colour)
        line = [row for row in line if row["seeds"] > 1]
        low, high = ([100 * row[key] for row in line] for key in ("gain_low", "gain_high"))
        axes.vlines(group.places(line, index), low, high, color=colour)
    axes.axhline(0, color=GREY, linestyle=":", zorder=0)
    axes.set(title="Validation gain, with paired intervals", ylabel="points")


def _gap(axes: Axes, group: _Group) -> None:
    for name, colour, line in group.lines:
        for part, style in (("gap", "o-"), ("divergence", "^--"), ("mixed", "x:")):
            known = [row for row in group.baseline + line if row[part] is not None]
            values = [row[part] for row in known]
            axes.plot(group.places(known), values, style, color=colour, label=f"{name}: {part}")
    axes.set(title="The gap and its parts (estimates)", ylabel="0-1 error")
    if group.lines:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _draw(results: Row, path: Path, *panels: Callable[[Axes, _Group], None]) -> None:
    groups: dict[str, list[Row]] = {}
    for row in results["arms"]:
        groups.setdefault(recipe(results, row), []).append(row)
    with saved_figure(path, 9, 3.2 * len(groups)) as figure:
        figure.set_layout_engine("constrained")
        grid = figure.subplots(len(groups), len(panels), squeeze=False)
        for row_of_axes, (name, rows) in zip(grid, groups.items(), strict=True):
            group = _Group(results, rows)
            for axes, panel in zip(row_of_axes, panels, strict=True):
                panel(axes, group)
                axes.set_xticks(range(len(group.sizes)), map(EngFormatter(sep=""), group.sizes))
                axes.set(xlabel=f"m_G; {name}" if name else "m_G")
                axes.set_xlim(-0.3, len(group.sizes) - 0.6)


def draw_accuracy(results: Row, path: Path) -> None:
    _draw(results, path, _accuracy, _gain)


def draw_gaps(results: Row, path: Path) -> None:
    _draw(results, path, _gap)


def draw_gains(results: Row, path: Path) -> None:
    """Of a tuned study. Each name stands above its interval, so that a phone can show it."""
    arms = [row for row in results["arms"] if row["gain"] is not None]
    with saved_figure(path, 5, 1 + 0.45 * len(arms)) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        for place, row in enumerate(arms):
            low, gain, high = (100 * row[x] for x in ("gain_low", "gain", "gain_high"))
            colour = GREEN if low > 0 else RED if high < 0 else BLUE
            axes.errorbar(gain, place, xerr=[[gain - low], [high - gain]], fmt="o", color=colour)
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            name = textwrap.shorten(arm_name(results, row), 70)
            axes.text(0, place - 0.25, name, transform=axes.get_yaxis_transform(), bbox=backing)
        axes.axvline(0, color=GREY, linestyle=":", zorder=0)
        axes.spines["left"].set_visible(False)
        axes.set(yticks=[], ylim=(len(arms) - 0.6, -0.7))
        axes.set_xlabel(f"Points of {title(results)} over the tuned baseline")
