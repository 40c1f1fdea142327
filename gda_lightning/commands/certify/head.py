"""`gda certify route=sensitivity model=frozen`: five certificates of a linear head."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from gda_lightning import theory
from gda_lightning.classifier.frozen.head import fit_head
from gda_lightning.classifier.stored import WEIGHTS, save_classifier
from gda_lightning.commands.certify.config import CertifySettings
from gda_lightning.commands.certify.images import (
    backbone_features,
    load_shuffled,
    only_classes,
    prior_image_count,
)
from gda_lightning.engine.ranks import Ranks
from gda_lightning.run.evidence import of_certificate, pretrained_parts
from gda_lightning.run.run import Run, RunFacts
from gda_lightning.store.files import FORMAT, atomic
from gda_lightning.store.results import INLINE
from gda_lightning.theory.random_head import Choice, HeadProblem, randomised_error, unit_features


@dataclass(frozen=True)
class HeadResults:
    """Each of `bounds` is valid alone. `bound` is the tightest, corrected for choosing it."""

    facts: RunFacts = field(metadata=INLINE)
    n: int
    confidence: float
    risk_bound: float
    bound: theory.Bound
    test_error: float
    test_set_bound: float
    balanced_test_set_bound: float
    bounds: dict[str, dict[str, Any]]
    tightest: dict[str, Any]
    evidence: theory.Evidence
    route: str = "sensitivity"


def _certify(
    run: Run, settings: CertifySettings, prior_count: int, evidence: theory.Evidence
) -> HeadResults | None:
    train, test, options = run.data.train, run.data.test, settings.certify
    network, features = backbone_features(run, train, test)
    if not run.ranks.leads:
        return None
    classes, blocks = len(run.data.classes), network.backbone.blocks
    with run.timed("train"):
        head = fit_head(
            torch.from_numpy(features[0][:prior_count]),
            train.labels[:prior_count],
            classes,
            penalty=getattr(settings.model, "penalty", None),
            blocks=blocks,
            seed=settings.seed,
        )
    logits, test_logits = (head.logits(torch.from_numpy(x)).double().numpy() for x in features)
    # The random weights act on the backbone's pooled output, which is not scaled by the sample.
    points, test_points = (unit_features(x[:, : blocks[0]]) for x in features)
    with run.timed("certify"):
        problem = HeadProblem(
            points, train.labels, logits[prior_count:], options.epsilon, evidence.discounted
        )
        alone = problem.choices(options.delta)
        # A union bound makes it valid to pick the tightest afterwards.
        corrected = problem.choices(options.delta / len(alone))

    def described(choice: Choice) -> dict[str, Any]:
        if posterior := choice.posterior:
            scores = posterior.sharpness * test_logits + test_points @ posterior.mean.T
            error = randomised_error(scores, test.labels)
        else:
            error = float((test_logits.argmax(1) != test.labels).mean())
        facts = {"n": choice.n, "kl": choice.kl, "epsilon": choice.epsilon, "test_error": error}
        return labelled(choice).as_dict() | facts

    def labelled(choice: Choice) -> theory.Bound:
        # A copy doubles an image's influence on a prior that sees it, and no discount covers that.
        facts = evidence if choice.epsilon is None else replace(evidence, discounted=0)
        return facts.labelled(choice.bound)

    best = min(corrected, key=lambda x: corrected[x].bound.total)
    network.set_head(head.centre, head.scale, head.weight, head.bias)
    save_classifier(network, run.settings.model, run.data, run.out / WEIGHTS)
    stored: dict[str, Any] = {
        f"{key}.{part}": getattr(x.posterior, part)
        for key, x in (alone | {"tightest": corrected[best]}).items()
        if x.posterior
        for part in ("mean", "sharpness")
    }
    with atomic(run.out / "posterior.npz") as temporary:
        np.savez(temporary, format=FORMAT, **stored)
    tightest = {"name": best, **described(corrected[best])}
    run.log_metrics({f"certificate/{key}": x.bound.total for key, x in alone.items()}, 0)
    balanced = theory.balanced_error_limit(
        problem.wrong, train.labels[prior_count:], classes, None, options.delta, evidence.discounted
    )
    return HeadResults(
        run.facts(),
        n=len(train),
        confidence=1 - options.delta,
        risk_bound=tightest["total"],
        bound=labelled(corrected[best]),
        test_error=tightest["test_error"],
        test_set_bound=alone["held_out"].bound.total,
        balanced_test_set_bound=balanced.total,
        bounds={key: described(x) for key, x in alone.items()},
        tightest=tightest,
        evidence=evidence,
    )


def certify(settings: CertifySettings, ranks: Ranks) -> dict[str, Any]:
    with ranks.leader_first():
        data = load_shuffled(settings)
        data = only_classes(data, settings.certify.classes or data.classes)
        prior_count = prior_image_count(settings, len(data.train))
        unknown = pretrained_parts(settings, generator_unknown=False)
        evidence = of_certificate(settings, data, unknown, settings.declaration)
        evidence = evidence.discounting(len(data.train) - prior_count)
    run = Run.planned(settings, data, None, ranks)
    with ranks.leader_first():
        run.learner.check(data)
    return run.unless_finished(lambda: _certify(run, settings, prior_count, evidence))
