"""A study's report.html, and its charts."""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from gda_lightning.commands.study import summary
from gda_lightning.commands.study.amounts_figure import draw_amounts
from gda_lightning.commands.study.summary import Results, Row
from gda_lightning.commands.study.table2_report import draw_curves, published_table
from gda_lightning.report import words
from gda_lightning.report.cards import Card
from gda_lightning.report.limit_text import limit_lines
from gda_lightning.report.operating_text import operating_sentences
from gda_lightning.report.page import embedded, write_page
from gda_lightning.report.style import BLUE, GREEN, GREY, ORANGE, RED, saved_figure
from gda_lightning.store.files import read_json
from gda_lightning.store.results import RESULTS

PICTURES = (
    *("confusion.png", "mistakes.png", "classes.png", "operating.png"),
    *("gains.png", "amounts.png", "accuracy.png", "gaps.png", "table2.png"),
)
COLOURS = (BLUE, ORANGE, GREEN, RED, *colormaps["Dark2"](range(2, 8)))
DODGE = 0.05  # Each generator's points are shifted by this, so that no interval hides another.


def _baseline_rows(results: Results, row: Row) -> list[Row]:
    """Return the real-only row that is most like this one, or nothing if none finished."""
    overrides = row.get("overrides", {}).items()
    candidates = [
        other
        for other in results["arms"]
        if (other["m_G"], other["model"], other["augment"]) == (0, row["model"], row["augment"])
        and other.get("overrides", {}).items() <= overrides
    ]
    return sorted(candidates, key=lambda other: len(other.get("overrides", ())))[-1:]


class _Comparison:
    """The arms of a grid that share a baseline, as one row of its charts shows them.

    Attributes:
        lines: The name, colour and rows of each generator.
    """

    def __init__(self, results: Results, rows: list[Row]) -> None:
        self.split = summary.shown_split(results)
        self.metric, self.title = words.metric(results), words.title(results)
        self.sizes = sorted({0, *(row["m_G"] for row in rows)})
        self.baseline = _baseline_rows(results, rows[0])
        self.lines = []
        generators = dict.fromkeys(row["generator"] for row in results["arms"] if row["m_G"])
        for index, name in enumerate(generators):
            if line := [row for row in rows if row["generator"] == name]:
                self.lines.append((name, COLOURS[index % len(COLOURS)], line))

    def positions(self, line: list[Row], index: int = 0) -> list[float]:
        """Return each row's x. The sizes stand at equal distances."""
        return [self.sizes.index(row["m_G"]) + DODGE * index * bool(row["m_G"]) for row in line]


def _plot_scores(axes: Axes, comparison: _Comparison) -> None:
    key = f"{comparison.split}_{comparison.metric}"
    lines = [*comparison.lines, ("real only", GREY, comparison.baseline)]
    for index, (name, colour, line) in enumerate(lines):
        means, sds = ([100 * (row[x] or 0) for row in line] for x in (key, f"{key}_sd"))
        positions = comparison.positions(line, index)
        axes.errorbar(positions, means, sds, fmt="o-", color=colour, capsize=3, label=name)
    for row in comparison.baseline:
        axes.axhline(100 * row[key], color=GREY, linestyle=":", zorder=0)
    axes.set(title=f"{comparison.split.title()} {comparison.title} ± sd over seeds", ylabel="%")
    axes.legend()


def _plot_gains(axes: Axes, comparison: _Comparison) -> None:
    for index, (_, colour, line) in enumerate(comparison.lines):
        compared = [row for row in line if row["gain"] is not None]
        gains = [100 * row["gain"] for row in compared]
        axes.plot(comparison.positions(compared, index), gains, "o", color=colour)
        repeated = [row for row in compared if row["seeds"] > 1]
        low, high = ([100 * row[key] for row in repeated] for key in ("gain_low", "gain_high"))
        axes.vlines(comparison.positions(repeated, index), low, high, color=colour)
    axes.axhline(0, color=GREY, linestyle=":", zorder=0)
    axes.set(title="Validation gain, with paired intervals", ylabel="points")


def _plot_gaps(axes: Axes, comparison: _Comparison) -> None:
    for name, colour, line in comparison.lines:
        for part, style in (("gap", "o-"), ("divergence", "^--"), ("mixed", "x:")):
            known = [row for row in comparison.baseline + line if row[part] is not None]
            positions, values = comparison.positions(known), [row[part] for row in known]
            axes.plot(positions, values, style, color=colour, label=f"{name}: {part}")
    axes.set(title="The gap and its parts (estimates)", ylabel="0-1 error")
    if comparison.lines:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _draw_grid(results: Results, path: Path, *panels: Callable[[Axes, _Comparison], None]) -> None:
    """Draw each panel against m_G, in a row for each model, augmentation and set of keys."""
    by_recipe: dict[str, list[Row]] = {}
    for row in results["arms"]:
        by_recipe.setdefault(summary.grid_recipe(results, row), []).append(row)
    with saved_figure(path, 9, 3.2 * len(by_recipe)) as figure:
        figure.set_layout_engine("constrained")
        grid = figure.subplots(len(by_recipe), len(panels), squeeze=False)
        for row_of_axes, (recipe, rows) in zip(grid, by_recipe.items(), strict=True):
            comparison = _Comparison(results, rows)
            sizes = comparison.sizes
            for axes, panel in zip(row_of_axes, panels, strict=True):
                panel(axes, comparison)
                # A baseline that stands alone has a score, and nothing for the other panels.
                axes.set_visible(bool(comparison.lines) or panel is _plot_scores)
                axes.set_xticks(range(len(sizes)), map(EngFormatter(sep=""), sizes))
                axes.set_xlabel(f"Synthetic images\n{recipe}".strip())
                axes.set_xlim(-0.3, len(sizes) - 0.6)


def _draw_tuned_gains(results: Results, arms: list[Row], path: Path) -> None:
    """Draw each arm's interval under its name, so that the chart fits a phone."""
    with saved_figure(path, 5, 1 + 0.45 * len(arms)) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        for y, row in enumerate(arms):
            low, gain, high = (100 * row[x] for x in ("gain_low", "gain", "gain_high"))
            colour = GREEN if low > 0 else RED if high < 0 else BLUE
            axes.errorbar(gain, y, xerr=[[gain - low], [high - gain]], fmt="o", color=colour)
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            name = textwrap.shorten(summary.arm_name(results, row), 70)
            axes.text(0, y - 0.25, name, transform=axes.get_yaxis_transform(), bbox=backing)
        axes.axvline(0, color=GREY, linestyle=":", zorder=0)
        axes.spines["left"].set_visible(False)
        axes.set(yticks=[], ylim=(len(arms) - 0.6, -0.7))
        axes.set_xlabel(f"Points of {words.title(results)} over the tuned baseline")


def _draw_charts(results: Results, out: Path) -> None:
    if summary.is_grid(results):
        if results["arms"]:
            _draw_grid(results, out / "accuracy.png", _plot_scores, _plot_gains)
            _draw_grid(results, out / "gaps.png", _plot_gaps)
    elif compared := [row for row in results["arms"] if row["gain"] is not None]:
        _draw_tuned_gains(results, compared, out / "gains.png")
    if results["table2"]:
        draw_curves(results, out / "table2.png")
    if summary.amounts_table(results):
        draw_amounts(results, out / "amounts.png")


def _error_limit(results: Results, out: Path) -> list[str]:
    """Return the sentences that limit the error of the classifier that is handed over."""
    # That run's limit counts the whole test set, half of which then helped to choose it.
    if not results["deployed"] or results["test_halved"]:
        return []
    lines = limit_lines(read_json(out / results["deployed"]["run"] / RESULTS))[1:]
    return [" ".join(line.split()).removesuffix(".") for line in lines]


def _samples(results: Results, out: Path) -> dict[str, Row]:
    """Return, for each generator, the pictures of the first trial with its largest m_G."""
    rows = sorted(results["cells"], key=lambda row: (row["m_G"], -row["seed"]))
    largest = {row["generator"]: row for row in rows if row["m_G"]}
    return {
        name: {
            "copy_rate": row["copy_rate"],
            **{x: embedded(out / row["run"] / f"{x}.png") for x in ("samples", "neighbours")},
        }
        for name, row in largest.items()
    }


def write_report(results: Results, out: Path, mistakes: Sequence[Card] = ()) -> None:
    """Draw the charts, and write the page with every picture that is in `out`."""
    _draw_charts(results, out)
    write_page(
        "study.html",
        out,
        set(PICTURES) - {"mistakes.png"},
        results=results,
        summary=summary,
        is_grid=summary.is_grid(results),
        limit=_error_limit(results, out),
        samples=_samples(results, out),
        mistakes=mistakes,
        operating=operating_sentences((results["deployed"] or {}).get("operating")),
        published=published_table(results) if results["study"]["published"] else None,
    )
