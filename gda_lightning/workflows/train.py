"""`gda train`: a classifier on real plus synthetic images, measured against theory."""

import logging
from typing import Any

import numpy as np

from gda_lightning.callbacks import GapMonitor, SampleGrid
from gda_lightning.callbacks.answers import Answers
from gda_lightning.classifier import Classifier
from gda_lightning.classifier.trained import WEIGHTS
from gda_lightning.datamodules import GDADataModule
from gda_lightning.files.storage import FORMAT, atomic
from gda_lightning.report.gap_figure import draw_gap
from gda_lightning.theory import Input
from gda_lightning.workflows.recipe import fit_classifier, mix, save_classifier, total_steps
from gda_lightning.workflows.run import Run
from gda_lightning.workflows.run_folder import ANSWERS
from gda_lightning.workflows.sources import Source
from gda_lightning.workflows.stability import measure_stability
from gda_lightning.workflows.synthesis import review, synthesise

log = logging.getLogger(__name__)


def _warn_of_unseen(run: Run, mixed: GDADataModule, steps: int) -> None:
    real, synthetic = mixed.shown(steps)
    fraction = run.config["real_fraction"]
    if 2 * synthetic < mixed.m_G and fraction != 1:
        run.warn(
            f"{steps:,} steps show only {synthetic:,} of the {mixed.m_G:,} synthetic images; most "
            "of the pool stays unseen. Raise steps, lower mG, or use epochs=1."
        )
    if 2 * real < mixed.m_S and fraction != 0:
        run.warn(
            f"{steps:,} steps show only {real:,} of the {mixed.m_S:,} real images; most stay "
            f"unseen. Raise steps{', or set real_fraction=0.25' if mixed.m_G else ''}."
        )


def _monitor(run: Run, results: dict[str, Any]) -> GapMonitor:
    """A monitor that takes each of Theorem 3.1's inputs from what the run knows."""
    inputs: dict[str, Any] = {}
    seen = results["provenance"]["seen"] if results["provenance"] else None
    if results["quality"] and (tv := results["quality"]["tv_lower"]) is not None:
        inputs["tv"] = Input(tv, "estimate", "a two-sample test's lower limit")
    if stability := results["stability"]:
        swaps = f"the largest of {stability['swaps']} swap(s), which misses the worst case"
        inputs["beta"] = Input(stability["beta"], "estimate", swaps)
        if stability["tau"] is not None:
            inputs["tau"] = Input(stability["tau"], "estimate", swaps)
    if seen and seen["train"] == 0:
        inputs["tau"] = Input(0.0, "guarantee", "the generator never saw the training images")
    untouched = not seen or seen[run.data.heldout_split] == 0
    return GapMonitor(**run.config["monitor"], **inputs, untouched_heldout=untouched)


def _accuracies(run: Run, classifier: Classifier, mixed: GDADataModule) -> dict[str, Any]:
    """It also stores each image's answer."""
    trainer = run.ranks.trainer(limit_val_batches=1.0, callbacks=[answers := Answers()])
    found: dict[str, Any] = {}
    stored: dict[str, Any] = {"format": np.array(FORMAT)}
    for name, images, loop in (
        ("validation", mixed.validation, trainer.validate),
        ("test", mixed.test, trainer.test),
    ):
        given, accuracy = images.labels, None
        if len(images):
            loop(classifier, datamodule=mixed, verbose=False)
            given = answers.collect(mixed.evaluation_batches(images))
            accuracy = float((given == images.labels).mean())
        found[name] = {"n": len(images), "accuracy": accuracy}
        stored |= {f"{name}_labels": images.labels, f"{name}_answers": given}
    if run.ranks.leads:
        with atomic(run.out / ANSWERS) as temporary:
            np.savez_compressed(temporary, **stored)
    return found


def train(run: Run, source: Source | None, results: dict[str, Any]) -> None:
    """Write the run's files, and fill in `results`."""
    config, data = run.config, run.data
    results |= {"quality": None, "provenance": None, "stability": None}
    images = spare = None
    if source:
        synthetic = synthesise(run, source, spare=min(config["mG"], config["monitor"]["samples"]))
        images, spare = synthetic.images, synthetic.spare
        results |= review(run, synthetic)
    mixed = mix(config, data, images, spare)
    steps = total_steps(config, mixed.m_S, mixed.m_G)
    _warn_of_unseen(run, mixed, steps)
    if config["stability"]["swaps"]:
        results["stability"] = measure_stability(run, source, images)

    monitor = _monitor(run, results)
    callbacks = [monitor, SampleGrid(data.classes, run.out / "samples.png")]
    session = run.session(run.out)
    with run.timed("train"):
        classifier, resumed = fit_classifier(config, data, mixed, session, "Training", callbacks)
        accuracies = _accuracies(run, classifier, mixed)
    real_seen, synthetic_seen = mixed.shown(steps)
    results |= {
        "model": config["model"]["name"],
        "steps": steps,
        "real_seen": real_seen,
        "synthetic_seen": synthetic_seen,
        "resumed_from_step": resumed,
        **accuracies,
        **{key: value for key, value in monitor.history[-1].items() if key != "step"},
        "history": [{"step": x["step"], **x["gap"]} for x in monitor.history],
        "seconds": run.seconds,
    }
    if run.ranks.leads:
        save_classifier(classifier, config, data, run.out / WEIGHTS)
        draw_gap(results, run.out / "gap.png")
        final = {f"{name}/accuracy": part["accuracy"] for name, part in accuracies.items()}
        session.append_metrics({key: x for key, x in final.items() if x is not None}, steps)
        run.log_picture("gap")
