"""`gda certify route=sensitivity`: all the data certifies a posterior over a finite class."""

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

GRID = 4
LEVELS = np.arange(4, 256, 8)  # of brightness
CHOSEN_IN_ADVANCE = "theorem_5"


@dataclass(frozen=True)
class TaskFacts:
    data: str
    test_error: float
    test_set_bound: float | None = None
    classes: Sequence[str] = field(default=(), metadata=IF_ANY)
    evidence: theory.Evidence = field(default_factory=theory.Evidence)


@dataclass(frozen=True)
class SensitivityResults:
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
    """Mistakes of each fixed hypothesis: a sign, a cell of a 4x4 grid and a level of its mean."""
    counts = [
        finite.threshold_errors(cell.mean((1, 2, 3)), images.labels == positive, LEVELS)
        for band in np.array_split(images.images, GRID, 1)
        for cell in np.array_split(band, GRID, 2)
    ]
    return np.concatenate([np.ravel(counts), len(images) - np.ravel(counts)])


def _toy(settings: CertifySettings) -> Task:
    problem = theory.toy_problem(settings.mS or 50_000, settings.certify.epsilon, settings.seed)
    risks = theory.toy_risk(finite.THRESHOLDS, finite.TOY_SHIFT, finite.TOY_SIGMA)
    return problem, TaskFacts("toy", float(problem.posterior @ risks)), {}


def _two_classes(settings: CertifySettings) -> Task:
    from gda_lightning.commands.certify.images import only_classes, real_sample
    from gda_lightning.run.evidence import of_certificate

    whole, given = real_sample(settings), settings.certify
    data = only_classes(whole, given.classes or whole.classes[:2])
    train, test = data.train, data.test
    if min(train.shape[:2]) < GRID:
        raise InputError(f"{data.classes} need images of {GRID} pixels a side or more.")
    errors, on_test = stump_errors(train, 1), stump_errors(test, 1)
    problem = theory.gibbs_problem(errors, len(train), given.epsilon, settings.seed)
    test_error = float(problem.posterior @ on_test) / len(test)
    # The limit needs only how many are wrong, and the groups' sizes.
    wrong = np.arange(len(test)) < on_test[problem.posterior.argmax()]
    likeliest = theory.error_limit(wrong, test.groups, given.delta)
    evidence = of_certificate(settings, data, (), None)
    facts = TaskFacts(data.name, test_error, likeliest.total, data.classes, evidence)
    return problem, facts, {"data": whole.digest()}


def certify_by_sensitivity(settings: CertifySettings) -> Finished:
    out, delta = settings.folder, settings.certify.delta
    problem, task, inputs = (_toy if settings.certify.task == "toy" else _two_classes)(settings)

    def labelled(delta: float) -> dict[str, theory.Bound]:
        return {name: task.evidence.labelled(x) for name, x in problem.bounds(delta).items()}

    def certify() -> SensitivityResults:
        bounds = labelled(delta)
        together = labelled(delta / len(bounds))  # The price of picking one afterwards.
        tightest = min(together, key=lambda name: together[name].total)
        with atomic(out / "posterior.npz") as temporary:
            np.savez(temporary, format=FORMAT, **vars(problem))
        return SensitivityResults(
            task,
            n=problem.m,
            hypotheses=len(problem.errors),
            epsilon=problem.epsilon,
            kl=problem.kl_from(problem.prior),
            confidence=1 - delta,
            risk_bound=bounds[CHOSEN_IN_ADVANCE].total,
            bound=bounds[CHOSEN_IN_ADVANCE],
            bounds=bounds,
            tightest={"name": tightest, **together[tightest].as_dict()},
        )

    return unless_finished(settings, out, inputs, certify)
