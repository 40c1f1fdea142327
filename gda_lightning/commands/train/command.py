"""`gda train`: a classifier on real plus synthetic images, measured against theory."""

from dataclasses import dataclass, field
from typing import Any

from gda_lightning.callbacks import GapMonitor, SampleGrid
from gda_lightning.classifier.frozen.head_solver import SolvedHead
from gda_lightning.classifier.stored import WEIGHTS, save_classifier
from gda_lightning.commands.train import evidence
from gda_lightning.commands.train.config import RunSettings
from gda_lightning.commands.train.evaluation import Evaluation, evaluate
from gda_lightning.commands.train.gap_figure import draw_gap
from gda_lightning.commands.train.recipe import check_training, fit_classifier, mix
from gda_lightning.commands.train.review import Review, review
from gda_lightning.commands.train.run import Run, RunFacts
from gda_lightning.commands.train.stability import Stability, measure_stability, plan_swaps
from gda_lightning.commands.train.synthesis import checked_source, synthesise
from gda_lightning.data.images import ImageSet
from gda_lightning.data.resizing import enlarged
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.ranks import Ranks
from gda_lightning.pools.features import Features
from gda_lightning.store.results import INLINE, as_json
from gda_lightning.theory import Input

SPARE_FOR_A_BACKBONE = 200  # Held-out samples, each of which costs as much as a training one.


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
    head: SolvedHead | None
    evaluation: Evaluation = field(metadata=INLINE)
    last_evaluation: dict[str, Any] = field(metadata=INLINE)
    history: list[dict[str, float]]


def _warn_of_unseen(run: Run, mixed: GDADataModule, steps: int) -> None:
    real, synthetic = mixed.shown(steps)
    fraction = run.settings.real_fraction
    if 2 * synthetic < mixed.m_G and fraction != 1:
        run.warn(
            f"{steps:,} steps show only {synthetic:,} of the {mixed.m_G:,} synthetic images; most "
            "of the pool stays unseen. Raise steps, lower mG, or use epochs=1."
        )
    elif synthetic < mixed.m_G and fraction != 1:
        run.tell(f"{steps:,} steps show {synthetic:,} of the {mixed.m_G:,} synthetic images.")
    if 2 * real < mixed.m_S and fraction != 0:
        run.warn(
            f"{steps:,} steps show only {real:,} of the {mixed.m_S:,} real images; most stay "
            f"unseen. Raise steps{', or set real_fraction=0.25' if mixed.m_G else ''}."
        )


def _monitor(
    run: Run, reviewed: Review, stability: Stability | None, sampled: ImageSet | None
) -> GapMonitor:
    """A monitor that takes its evidence, and Theorem 3.1's inputs, from what the run knows."""
    inputs: dict[str, Any] = {}
    seen, given = reviewed.provenance and reviewed.provenance.seen, run.settings.monitor
    if reviewed.quality and (tv := reviewed.quality.tv_lower) is not None:
        inputs["tv"] = Input(tv, "estimate", "a two-sample test's lower limit")
    if stability:
        swaps = f"the largest of {stability.swaps} swap(s), which misses the worst case"
        inputs["beta"] = Input(stability.beta, "estimate", swaps)
        if stability.tau is not None:
            inputs["tau"] = Input(stability.tau, "estimate", swaps)
    if seen and seen["train"] == 0:
        inputs["tau"] = Input(0.0, "guarantee", "the generator never saw the training images")
    inputs["evidence"] = evidence.of_training(run, reviewed.provenance, sampled)
    return GapMonitor(given.evaluations, given.samples, delta=given.delta, **inputs)


def _train(run: Run, features: Features | None) -> TrainResults:
    settings, data, reviewed, images, spare = run.settings, run.data, Review(), None, None
    sampled = None  # At the generator's own size.
    if run.source and features:
        most = SPARE_FOR_A_BACKBONE if settings.model.is_solved_at_once else settings.mG
        held_out = min(settings.mG, most, settings.monitor.samples)
        synthetic = synthesise(run, run.source, held_out, lazily=True)
        images, spare = (enlarged(x, data.train.shape) for x in (synthetic.images, synthetic.spare))
        reviewed, sampled = review(run, synthetic, features), synthetic.images
    mixed = mix(settings, data, images, spare)
    steps, seen = settings.total_steps(mixed.m_S, mixed.m_G), (mixed.m_S, mixed.m_G)
    if not settings.model.is_solved_at_once:
        _warn_of_unseen(run, mixed, steps)
        seen = mixed.shown(steps)
    stability = measure_stability(run, images) if settings.stability.swaps else None

    monitor, session = _monitor(run, reviewed, stability, sampled), run.session(run.out)
    callbacks = [monitor, SampleGrid(data.classes, run.out / "samples.png")]
    with run.timed("train"):
        classifier, resumed = fit_classifier(settings, data, mixed, session, "Training", callbacks)
        evaluation = evaluate(run, classifier, mixed)
    results = TrainResults(
        facts=run.facts(),
        review=reviewed,
        stability=stability,
        model=settings.model.name,
        steps=steps,
        real_seen=seen[0],
        synthetic_seen=seen[1],
        resumed_from_step=resumed,
        balance=settings.balance_for(data),
        head=classifier.solved,
        evaluation=evaluation,
        last_evaluation={name: x for name, x in monitor.history[-1].items() if name != "step"},
        history=[
            {"step": x["step"], **x["gap"], "limit": x.get("gap_limit", {}).get("value")}
            for x in monitor.history
        ],
    )
    if run.ranks.leads:
        if not (settings.brief and settings.model.is_solved_at_once):
            fitted = evaluation.temperature if len(data.validation) else settings.temperature
            save_classifier(classifier.network, settings.model, data, run.out / WEIGHTS, fitted)
        splits = {"validation": evaluation.validation, "test": evaluation.test}
        final = {f"{x}/{name}": value for x in splits for name, value in splits[x].metrics.items()}
        session.append_metrics({name: x for name, x in final.items() if x is not None}, steps)
        if not settings.brief:
            draw_gap(as_json(results), run.out / "gap.png")
            run.log_picture("gap")
    return results


def train(settings: RunSettings, ranks: Ranks) -> dict[str, Any]:
    with ranks.leader_first():
        data = settings.load_data()
        run = Run(settings, data, ranks, checked_source(settings, data), settings.folder)
        wanted = data.train.shape, settings.quality.features, ranks.device
        features = Features.for_images(*wanted) if run.source else None
        check_training(settings, data)
        plan_swaps(data, settings.stability.swaps, settings.seed)
    return run.unless_finished(lambda: _train(run, features))
