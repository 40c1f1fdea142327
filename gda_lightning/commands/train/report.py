"""A run's report.html, and its pictures."""

from typing import Any

import numpy as np

from gda_lightning.commands.train import summary
from gda_lightning.commands.train.evaluation import Answers
from gda_lightning.commands.train.gap_figure import draw_gap
from gda_lightning.metrics.scores import Scores
from gda_lightning.report.confusion_figure import draw_confusion
from gda_lightning.report.mistakes import draw_mistakes
from gda_lightning.report.operating_text import operating_sentences
from gda_lightning.report.page import write_page
from gda_lightning.run.run import Run
from gda_lightning.run.suspects import LabelCheck

PICTURES = ("confusion.png", "operating.png", "samples.png", "neighbours.png", "gap.png")
SUSPECTS_SHOWN = 4


def write_report(run: Run, results: dict[str, Any], answers: Answers, labels: LabelCheck) -> None:
    data, out = run.data, run.out
    draw_gap(results, out / "gap.png")
    draw_confusion(Scores.from_json(results["test"]), data.classes, out / "confusion.png")
    # People mend their data by the mistakes, so those are test images only if there are no others.
    split, images = data.heldout_split, data.heldout
    probabilities, predicted = answers.probabilities[split], answers.predicted[split]
    draw_mistakes(images, probabilities, predicted, data.classes, out / "mistakes.png", split)
    for name in ("confusion", "mistakes", "gap"):
        run.log_picture(name)

    is_judged = ~np.isnan(labels.probabilities).any(1)
    likeliest = np.where(is_judged, labels.probabilities.argmax(1), data.train.labels)
    write_page(
        "run.html",
        out,
        PICTURES,
        results=results,
        summary=summary,
        operating=operating_sentences(results["operating"]),
        mistakes=labels.features.cards(images, probabilities, predicted, data),
        suspects=labels.features.cards(
            data.train, labels.probabilities, likeliest, data, SUSPECTS_SHOWN
        ),
    )
