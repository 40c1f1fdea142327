"""Shows a grid beside the GDA paper's Table 2: its findings, and its accuracies."""

import csv
from importlib.resources import files
from pathlib import Path
from typing import Any

from matplotlib.ticker import EngFormatter

from gda_lightning.commands.study.summary import Results
from gda_lightning.report.style import BLUE, GREEN, GREY, ORANGE, saved_figure

COLOURS = {"cdcgan": BLUE, "stylegan2_ada": ORANGE, "edm": GREEN}
DODGE = 0.06  # Each generator's points are shifted by this, so that no interval hides another.


def draw_curves(results: Results, path: Path) -> None:
    """Draw the test gain against m_G, with a row of panels for each recipe."""
    curves = results["table2"]
    recipes, augments = (
        list(dict.fromkeys(x[key] for x in curves)) for key in ("recipe", "augment")
    )
    sizes = sorted({point["m_G"] for curve in curves for point in curve["points"]})
    with saved_figure(path, 4 * len(augments), 0.3 + 2.7 * len(recipes)) as figure:
        figure.set_layout_engine("constrained")
        grid = figure.subplots(len(recipes), len(augments), sharex=True, sharey=True, squeeze=False)
        for curve in curves:
            axes = grid[recipes.index(curve["recipe"]), augments.index(curve["augment"])]
            name, points = curve["generator"], curve["points"]
            places = [sizes.index(x["m_G"]) + DODGE * (len(axes.lines) - 1) for x in points]
            colour = COLOURS.get(name, GREY)
            axes.plot(places, [100 * x["gain"] for x in points], "o-", color=colour, label=name)
            if results["study"]["seeds"] > 1:
                low, high = ([100 * x[end] for x in points] for end in ("gain_low", "gain_high"))
                axes.vlines(places, low, high, color=colour)
            axes.set_title(f"{curve['recipe']}, augment={curve['augment']}")
        for axes in grid.flat:
            axes.axhline(0, color=GREY, linestyle=":", zorder=0)
            axes.set_xticks(range(len(sizes)), map(EngFormatter(sep=""), sizes))
        grid[0, 0].legend()
        figure.supxlabel(f"Synthetic images, beside {results['m_S']:,} real ones", fontsize=10)
        figure.supylabel("Test gain over real only, in points (95% intervals)", fontsize=10)


def published_table(results: Results) -> list[list[str]]:
    """Set our test accuracies above the paper's. As many sizes as its are matched in order."""
    file = files("gda_lightning.configs") / "experiment" / f"{results['study']['published']}.csv"
    theirs = {
        (row["generator"], row["model"], row["augment"], int(row["m_G"])): float(row["accuracy"])
        for row in csv.DictReader(file.read_text().splitlines())
    }
    ours = {
        (row["generator"], row["model"], row["augment"], row["m_G"]): 100 * row["test_accuracy"]
        for row in results["arms"]
        if "overrides" not in row
    }
    our_sizes, their_sizes = (sorted({key[3] for key in table}) for table in (ours, theirs))
    if len(our_sizes) != len(their_sizes):
        their_sizes = our_sizes
    sizes = list(zip(our_sizes, their_sizes, strict=True))

    def accuracy(table: dict[Any, float], *key: Any) -> str:
        return f"{table[key]:.2f}" if key in table else "none"

    table = [["m_G: ours (published)", *(f"{our:,}\n({their:,})" for our, their in sizes)]]
    for generator, *recipe in sorted({key[:3] for key in ours if key[3]}):
        row = [", ".join([generator, *recipe])]
        for our_size, their_size in sizes:
            measured = accuracy(ours, generator if our_size else "none", *recipe, our_size)
            row.append(f"{measured}\n({accuracy(theirs, generator, *recipe, their_size)})")
        table.append(row)
    return table if len(table) > 1 else []
