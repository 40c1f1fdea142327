"""`gda train`: a classifier on real plus synthetic images, measured against theory."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import nn

from gda_lightning.callbacks import GapMonitor, SampleGrid
from gda_lightning.classifier.familiarity import Familiarity
from gda_lightning.classifier.learner import HeadFit
from gda_lightning.classifier.stored import WEIGHTS, save_classifier
from gda_lightning.commands.train.checks import Checks, check_images
from gda_lightning.commands.train.evaluation import Answers, Evaluation, evaluate
from gda_lightning.commands.train.report import write_report
from gda_lightning.commands.train.stability import Stability, measure_stability, plan_swaps
from gda_lightning.data.images import ImageSet
from gda_lightning.data.resizing import enlarged
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules.mirroring import conflict_under
from gda_lightning.engine.ranks import Ranks
from gda_lightning.errors import counted
from gda_lightning.metrics.calibration import Calibration
from gda_lightning.pools.features import Features
from gda_lightning.run import evidence
from gda_lightning.run.config import RunSettings
from gda_lightning.run.inputs import load_data
from gda_lightning.run.operating import negative_label, no_images_to_choose_on
from gda_lightning.run.review import Review, review
from gda_lightning.run.run import Run, RunFacts
from gda_lightning.run.suspects import FixedFeatures, LabelCheck
from gda_lightning.run.synthesis import checked_source, synthesise
from gda_lightning.store.results import INLINE, as_json
from gda_lightning.theory import Input


@dataclass(frozen=True)
class TrainResults:
    """`last_evaluation` and `history` come from `GapMonitor`, whose records are public as dicts."""

    facts: RunFacts = field(metadata=INLINE)
    review: Review = field(metadata=INLINE)
    stability: Stability | None
    model: str
    steps: int
    real_seen: int
    synthetic_seen: int
    resumed_from_step: int
    balance: str
    mirrored: bool
    head: HeadFit | None
    evaluation: Evaluation = field(metadata=INLINE)
    last_evaluation: dict[str, Any] = field(metadata=INLINE)
    history: list[dict[str, float]]
    checks: Checks = field(default=Checks(), metadata=INLINE)


def _warn_of_unseen(run: Run, steps: int) -> None:
    m_S, m_G = len(run.data.train), run.settings.mG
    real, synthetic = run.learner.images_shown(m_S, m_G)
    fraction = run.settings.real_fraction
    if 2 * synthetic < m_G and fraction != 1:
        run.warn(
            "synthetic_images_unseen",
            f"{steps:,} steps show only {synthetic:,} of the {m_G:,} synthetic images; most "
            "of the pool stays unseen. Raise steps, lower mG, or use epochs=1.",
        )
    elif synthetic < m_G and fraction != 1:
        run.tell(f"{steps:,} steps show {synthetic:,} of the {m_G:,} synthetic images.")
    if 2 * real < m_S and fraction != 0:
        run.warn(
            "real_images_unseen",
            f"{steps:,} steps show only {real:,} of the {m_S:,} real images; most stay "
            f"unseen. Raise steps{', or set real_fraction=0.25' if m_G else ''}.",
        )


def _monitor(run: Run, reviewed: Review, stability: Stability | None) -> GapMonitor:
    """Return a monitor with the evidence and the inputs to Theorem 3.1 that the run has."""
    inputs: dict[str, Any] = {}
    seen, given = reviewed.provenance and reviewed.provenance.seen, run.settings.monitor
    if reviewed.quality and (tv := reviewed.quality.tv_lower) is not None:
        inputs["tv"] = Input(tv, "estimate", "a two-sample test's lower limit")
    if stability:
        swaps = f"the largest of {counted(stability.swaps, 'swap')}, which misses the worst case"
        inputs["beta"] = Input(stability.beta, "estimate", swaps)
        if stability.tau is not None:
            inputs["tau"] = Input(stability.tau, "estimate", swaps)
    if seen and seen["train"] == 0:
        inputs["tau"] = Input(0.0, "guarantee", "the generator never saw the training images")
    inputs["evidence"] = evidence.of_training(run, reviewed.provenance)
    return GapMonitor(given.evaluations, given.samples, delta=given.delta, **inputs)


def _train(run: Run, features: Features | None) -> TrainResults:
    settings, data, learner = run.settings, run.data, run.learner
    reviewed, images, spare = Review(), None, None
    if run.source and features:
        limit = learner.max_heldout_synthetic or settings.monitor.samples
        synthetic = synthesise(run, run.source, min(limit, settings.monitor.samples), lazily=True)
        images, spare = (enlarged(x, data.train.shape) for x in (synthetic.images, synthetic.spare))
        reviewed = review(run, synthetic, features)
    if settings.augment.name != "none" and (why := conflict_under(settings.data.flip, data.train)):
        run.tell(f"The images are not mirrored, because {why.describe(data.classes)}.")
    mixed = learner.mix(data, images, spare)
    steps = settings.total_steps(mixed.m_S, mixed.m_G)
    real_seen, synthetic_seen = learner.images_shown(mixed.m_S, mixed.m_G)
    _warn_of_unseen(run, steps)
    stability = measure_stability(run, images) if settings.stability.swaps else None

    monitor, session = _monitor(run, reviewed, stability), run.session(run.out)
    callbacks = [monitor, SampleGrid(data.classes, run.out / "samples.png")]
    with run.timed("train"):
        fitted = learner.fit(data, mixed, session, "Training", callbacks)
        assert monitor.evidence is not None
        evaluation, answers = evaluate(run, fitted, mixed, monitor.evidence)
    results = TrainResults(
        facts=run.facts(),
        review=reviewed,
        stability=stability,
        model=settings.model.name,
        steps=steps,
        real_seen=real_seen,
        synthetic_seen=synthetic_seen,
        resumed_from_step=fitted.resumed_from_step,
        balance=run.plan.balance,
        mirrored=run.plan.mirrors,
        head=fitted.head,
        evaluation=evaluation,
        last_evaluation={name: x for name, x in monitor.history[-1].items() if name != "step"},
        history=[
            {"step": x["step"], **x["gap"], "limit": x.get("gap_limit", {}).get("value")}
            for x in monitor.history
        ],
    )
    if not run.ranks.leads:
        return results
    splits = {"validation": evaluation.validation, "test": evaluation.test}
    final = {f"{x}/{name}": value for x in splits for name, value in splits[x].metrics.items()}
    session.append_metrics({name: x for name, x in final.items() if x is not None}, steps)
    network = fitted.classifier.network
    if not settings.brief:
        return _hand_over(run, network, answers, images, results)
    if not learner.caches_features:  # A study's backbones would fill the disk.
        _save(run, network, answers.calibration)
    return results


def _save(
    run: Run, network: nn.Module, calibration: Calibration, familiarity: Familiarity | None = None
) -> None:
    temperature = calibration.temperature if len(run.data.validation) else run.settings.temperature
    decisions = calibration.decision_weights, calibration.operating
    model, file = run.settings.model, run.out / WEIGHTS
    save_classifier(network, model, run.data, file, temperature, *decisions, familiarity)


def _hand_over(
    run: Run, network: nn.Module, answers: Answers, samples: ImageSet | None, results: TrainResults
) -> TrainResults:
    """Store the classifier with all that putting it to work needs, and write the report."""
    data, settings, learner, device = run.data, run.settings, run.learner, run.ranks.device
    with run.timed("checks"):
        is_fixed = learner.caches_features
        familiarity = Familiarity.fit(network, data.train, data.validation, device, is_fixed)
        _save(run, network, answers.calibration, familiarity)
        features = FixedFeatures.of(learner, data, settings.quality.features, device)
        labels = LabelCheck.of(features, data, settings.seed)
        results = replace(results, checks=check_images(run, network, familiarity, labels, samples))
    write_report(run, as_json(results), answers, labels)
    return results


def _check_operating_point(settings: RunSettings, data: Dataset) -> None:
    """Refuse now an operating point that no prediction could choose."""
    operating = settings.operating
    if operating.negative is None:
        return
    negative = negative_label(operating, data.classes)
    held_out = [data.validation, *[data.train] * settings.model.learner().caches_features]
    is_positive = np.concatenate([images.labels for images in held_out]) != negative
    if operating.threshold is None and (is_positive.all() or not is_positive.any()):
        raise no_images_to_choose_on(operating)


def train(settings: RunSettings, ranks: Ranks) -> dict[str, Any]:
    with ranks.leader_first():
        data = load_data(settings)
        _check_operating_point(settings, data)
        source = checked_source(settings, data)
        wanted = data.train.shape, settings.quality.features, ranks.device
        features = Features.for_images(*wanted) if source else None
        plan_swaps(data, settings.stability.swaps, settings.seed)
    run = Run.planned(settings, data, source, ranks)
    with ranks.leader_first():
        run.learner.check(data)
    return run.unless_finished(lambda: _train(run, features))
