"""A run's results in words, for its last printed lines and for its report."""

from collections import Counter
from pathlib import Path
from typing import Any

from gda_lightning.commands.sample.summary import quality_lines, real_images
from gda_lightning.errors import counted
from gda_lightning.metrics.scores import METRICS
from gda_lightning.report import words
from gda_lightning.report.limit_text import describe_bound, limit_lines
from gda_lightning.report.operating_text import headline, recall_is_unproven
from gda_lightning.report.score_text import score_lines

Results = dict[str, Any]
WEAK_RECALL = 0.1  # A class is weak if its recall is this far below the mean.
MIN_MISSES_TO_ADVISE = 3  # Fewer could be one unlucky image or two.
# Below this accuracy, the head that checks the labels is too often wrong itself to send anyone off.
MIN_ACCURACY_TO_ADVISE = 0.75


def training_sentence(results: Results) -> str:
    images = real_images(results)
    if results["m_G"]:
        images += f" and {results['m_G']:,} synthetic ones from {results['generator']}"
    if fraction := (results.get("head") or {}).get("real_fraction"):
        images += f", to which cross-validation gave {1 - fraction:.0%} of the weight"
    steps = f", for {counted(results['steps'], 'step')}" if results["steps"] else ""
    return f"Trained on {images}{steps}, at seed {results['seed']}."


def score_sentence(results: Results) -> str:
    if point := results["operating"]:
        return headline(point)
    test, metric = results["test"], words.metric(results)
    if metric not in test["intervals"]:
        return f"The {words.title(results)} is undefined on test images of one class."
    low, high = test["intervals"][metric]
    return words.score_sentence(test[metric], low, high, words.title(results), test)


def next_steps(results: Results) -> list[str]:
    steps, suspects = [], results["suspects"]
    if results["operating"] and recall_is_unproven(results["operating"]):
        steps.append("Label more images of the other classes, or ask for less operating.recall.")
    if suspects["likely_wrong"] and suspects["balanced_accuracy"] >= MIN_ACCURACY_TO_ADVISE:
        count = counted(suspects["likely_wrong"], "training label looks", "training labels look")
        steps.append(f"Check the top of suspects.csv: {count} wrong.")
    # Advice that followed the test images would let them steer a choice.
    validation, misses = results["validation"], Counter[int]()
    for true, predicted, images in validation["confusion"]:
        misses[true] += images * (true != predicted)
    if missed := [label for label, images in misses.items() if images >= MIN_MISSES_TO_ADVISE]:
        recall, name = min((validation["recall"][x], results["classes"][x]) for x in missed)
        if recall < validation["balanced_accuracy"] - WEAK_RECALL:
            steps.append(f"Label more of '{name}': its validation recall is {recall:.0%}.")
    if results["m_G"]:
        return [*steps, "One run cannot show whether the synthetic images helped. gda study does."]
    return [*steps, "gda study tunes the classifier, and tests whether synthetic images help."]


def scores_table(results: Results) -> list[list[str]]:
    splits = [name for name in ("test", "validation") if results[name]["n"]]

    def entry(scores: Results, metric: str) -> str:
        if metric not in scores["intervals"]:
            return "undefined"
        low, high = scores["intervals"][metric]
        return f"{100 * scores[metric]:.1f} ({100 * low:.1f} to {100 * high:.1f})"

    rows = [[x.title, *(entry(results[s], name) for s in splits)] for name, x in METRICS.items()]
    return [["%, with 95% intervals", *map(str.title, splits)], *rows]


def suspects_sentence(results: Results) -> str:
    suspects = results["suspects"]
    if suspects["balanced_accuracy"] is None:
        return "There are too few training images to check their labels against each other."
    sentence = (
        "suspects.csv ranks all training images by how likely their label is wrong. A linear head "
        f"on {suspects['features']} features judged each without having seen it, and agrees with "
        f"{suspects['balanced_accuracy']:.0%} of a class's labels on average, so many of its "
        "objections are its own mistakes. Nothing was relabelled or dropped."
    )
    if count := suspects["groups_that_disagree"]:
        sentence += f" In {counted(count, 'group')}, the labels disagree."
    return sentence


def unfamiliar_sentence(results: Results) -> str:
    sentence = (
        "Predictions flag the images that are unlike the training ones. Do not trust their labels. "
        f"Of the test images, {results['unfamiliar']:.1%} are flagged."
    )
    if pool := results["pool"]:
        sentence += (
            f" Of {pool['n']:,} samples, {pool['unfamiliar']:.0%} are, and "
            f"{pool['other_class']:.0%} look more like another class: see pool_suspects.csv."
        )
    return sentence


def quality_sentence(results: Results) -> str:
    return quality_lines(results)[0].removeprefix("Samples").strip() + "."


def _gap_line(results: Results) -> str:
    gap, parts = results["gap"], ""
    if results["m_G"] and gap["mixed"] is not None:
        parts = f" = divergence {gap['divergence']:.3f} + mixed {gap['mixed']:.3f}"
    return f"Gap          {gap['gap']:.3f} ± {gap['se']:.3f}{parts} (estimate)"


def bound_lines(results: Results) -> list[str]:
    bound = results["bound"]
    theorem = f"Theorem 3.1  {describe_bound(bound)}, mostly its {bound['dominant']} term"
    inputs = bound["inputs"].items()
    if worst := [name for name, x in inputs if (x["value"], x["label"]) == (1, "guarantee")]:
        theorem += f"; {', '.join(worst)} unmeasured, so at the worst case 1"
    return [_gap_line(results), *limit_lines(results), theorem, *_stability_lines(results)]


def _stability_lines(results: Results) -> list[str]:
    if not (stability := results["stability"]):
        return []
    return [
        f"Stability    one swap changes the loss on {stability['disagreement']:.1%} of "
        f"held-out images, another seed on {stability['seed_disagreement']:.1%} (estimates)"
    ]


def summary(results: Results, place: Path) -> list[str]:
    samples = quality_lines(results) if results["quality"] else []
    if not results.get("suspects"):  # A run without a report has only these lines to tell it all.
        details = [*score_lines(results), *bound_lines(results), *samples]
        return [*details, f"{training_sentence(results).removesuffix('.')}: {place}"]
    rows = [("How good", score_sentence(results))]
    rows += [("" if index else "Next", step) for index, step in enumerate(next_steps(results))]
    return [
        training_sentence(results),
        *samples,
        _gap_line(results),
        *_stability_lines(results),
        "",
        *(f"{heading:13}{text}" for heading, text in rows),
        f"Report       {place}/report.html",
    ]
