"""`gda certify route=sensitivity` without a model: a posterior over finitely many thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gda_lightning import theory
from gda_lightning.commands.certify.config import CertifySettings
from gda_lightning.errors import InputError
from gda_lightning.store.files import FORMAT, atomic
from gda_lightning.store.results import IF_ANY, INLINE, Finished
from gda_lightning.store.run_folder import Inputs, unless_finished
from gda_lightning.theory import finite

if TYPE_CHECKING:
    from gda_lightning.data.images import ImageSet

GRID_SIZE = 4
BRIGHTNESS_THRESHOLDS = np.arange(4, 256, 8)
REPORTED_BOUND = "theorem_5"  # It is chosen in advance, so it needs no correction.


@dataclass(frozen=True)
class TaskFacts:
    data: str
    test_error: float
    test_set_bound: float | None = None
    classes: Sequence[str] = field(default=(), metadata=IF_ANY)
    evidence: theory.Evidence = field(default_factory=theory.Evidence)


@dataclass(frozen=True)
class FiniteClassResults:
    task: TaskFacts = field(metadata=INLINE)
    n: int
    hypotheses: int
    epsilon: float
    kl: float
    confidence: float
    risk_bound: float
    bound: theory.Bound
    bounds: Mapping[str, theory.Bound]
    tightest: dict[str, Any]
    route: str = "sensitivity"


Task = tuple[theory.FiniteProblem, TaskFacts, Inputs]


def stump_errors(images: "ImageSet", positive: int) -> np.ndarray:
    """Count each hypothesis's errors. One is a sign and a threshold on a patch's brightness."""
    counts = [
        finite.threshold_errors(
            patch.mean((1, 2, 3)), images.labels == positive, BRIGHTNESS_THRESHOLDS
        )
        for band in np.array_split(images.images, GRID_SIZE, 1)
        for patch in np.array_split(band, GRID_SIZE, 2)
    ]
    return np.concatenate([np.ravel(counts), len(images) - np.ravel(counts)])


def _toy(settings: CertifySettings) -> Task:
    problem = theory.toy_problem(settings.mS or 50_000, settings.certify.epsilon, settings.seed)
    risks = theory.toy_risk(finite.THRESHOLDS, finite.TOY_SHIFT, finite.TOY_SIGMA)
    return problem, TaskFacts("toy", float(problem.posterior @ risks)), {}


def _two_classes(settings: CertifySettings) -> Task:
    from gda_lightning.commands.certify.images import load_shuffled, only_classes
    from gda_lightning.run.evidence import of_certificate

    whole, options = load_shuffled(settings), settings.certify
    data = only_classes(whole, options.classes or whole.classes[:2])
    train, test = data.train, data.test
    if min(train.shape[:2]) < GRID_SIZE:
        raise InputError(f"{data.classes} need images of at least {GRID_SIZE}x{GRID_SIZE} pixels.")
    errors, on_test = stump_errors(train, 1), stump_errors(test, 1)
    problem = theory.gibbs_problem(errors, len(train), options.epsilon, settings.seed)
    test_error = float(problem.posterior @ on_test) / len(test)
    # The bound depends on how many are wrong and on the groups' sizes, not on which are wrong.
    wrong = np.arange(len(test)) < on_test[problem.posterior.argmax()]
    likeliest = theory.error_limit(wrong, test.groups, options.delta)
    evidence = of_certificate(settings, data, (), None)
    facts = TaskFacts(data.name, test_error, likeliest.total, data.classes, evidence)
    return problem, facts, whole.digests()


def certify_finite_class(settings: CertifySettings) -> Finished:
    out, delta = settings.folder, settings.certify.delta
    make_task = _toy if settings.certify.task == "toy" else _two_classes
    problem, task, inputs = make_task(settings)

    def labelled(delta: float) -> dict[str, theory.Bound]:
        return {name: task.evidence.labelled(x) for name, x in problem.bounds(delta).items()}

    def certify() -> FiniteClassResults:
        bounds = labelled(delta)
        # A union bound makes it valid to pick the tightest afterwards.
        corrected = labelled(delta / len(bounds))
        tightest = min(corrected, key=lambda name: corrected[name].total)
        with atomic(out / "posterior.npz") as temporary:
            np.savez(temporary, format=FORMAT, **vars(problem))
        return FiniteClassResults(
            task,
            n=problem.m,
            hypotheses=len(problem.errors),
            epsilon=problem.epsilon,
            kl=problem.kl_from(problem.prior),
            confidence=1 - delta,
            risk_bound=bounds[REPORTED_BOUND].total,
            bound=bounds[REPORTED_BOUND],
            bounds=bounds,
            tightest={"name": tightest, **corrected[tightest].as_dict()},
        )

    return unless_finished(settings, out, inputs, certify)
