"""Draws the trade-off between recall and false alarms, with the chosen threshold on it."""

from collections.abc import Mapping
from pathlib import Path

from gda_lightning.metrics.operating import Alarms
from gda_lightning.report.style import BLUE, GREY, ORANGE, saved_figure


def draw_trade_off(sets: Mapping[str, Alarms], threshold: float, recall: float, path: Path) -> None:
    from sklearn.metrics import roc_curve

    with saved_figure(path, 4.6, 3.6) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        for (name, alarms), colour in zip(sets.items(), (BLUE, ORANGE), strict=False):
            rates = alarms.rates(threshold)
            if rates.recall and rates.false_alarms:
                false_alarms, recalls, _ = roc_curve(alarms.is_positive, alarms.scores)
                axes.plot(100 * false_alarms, 100 * recalls, color=colour, label=name)
                x, y = rates.false_alarms, rates.recall
                across, up = (
                    [[100 * max(0, z.value - z.low)], [100 * max(0, z.high - z.value)]]
                    for z in (x, y)
                )
                axes.errorbar(100 * x.value, 100 * y.value, up, across, "o", color=colour)
        axes.axhline(100 * recall, color=GREY, linestyle=":", label="the wanted recall")
        axes.set(xlabel="False alarms, %", ylabel="Recall, %", xlim=(-2, 102), ylim=(0, 102))
        axes.set_title("The threshold, with 95% intervals")
        axes.legend(loc="lower right")
