"""`gda certify route=split`: a prior from a pool or from some images, certified on the others."""

import json
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from gda_lightning import theory
from gda_lightning.classifier import Classifier
from gda_lightning.classifier.learner import Fitted
from gda_lightning.classifier.stored import WEIGHTS, save_classifier
from gda_lightning.commands.certify.config import CertifySettings
from gda_lightning.commands.certify.images import (
    gather_evidence,
    load_shuffled,
    require_declaration,
    split_for_prior,
)
from gda_lightning.commands.certify.posterior import (
    DRAWS_FOR_ESTIMATE,
    CertifiedTail,
    Scorer,
    certify_tail,
)
from gda_lightning.data.images import ImageSet, to_float
from gda_lightning.data.resizing import enlarged
from gda_lightning.data.splits import Dataset
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.hardware import evaluation_batch_size
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.seeding import derive_seed
from gda_lightning.errors import InputError
from gda_lightning.generators.sources import Source
from gda_lightning.metrics.calibration import frequency_ratios
from gda_lightning.pools.pool import Pool
from gda_lightning.run.plan import learner_for, make_plan
from gda_lightning.run.run import Run, RunFacts
from gda_lightning.run.synthesis import checked_source, synthesise
from gda_lightning.store.files import FORMAT, atomic
from gda_lightning.store.results import INLINE

MIN_EPOCHS = 5  # The prior's network trains for at least this long, unless a budget is given.
MAIN_FOLDER = ""
REAL_ONLY_FOLDER = "real_only"  # It holds the network that is certified for comparison.


@dataclass(frozen=True)
class NetworkCertificate:
    """`certificate` holds the arguments from which `theory.split_certificate` gives `bound`."""

    n: int
    kl: float
    confidence: float
    risk_bound: float
    bound: dict[str, Any]
    test_set_bound: float
    test_error: float
    prior_width: float
    certificate: dict[str, float]
    balanced_test_set_bound: float | None = None
    evidence: dict[str, Any] | None = None
    format: int = FORMAT


@dataclass(frozen=True)
class SplitResults:
    facts: RunFacts = field(metadata=INLINE)
    steps: int
    certified: NetworkCertificate = field(metadata=INLINE)
    real_only: NetworkCertificate | None
    declaration: str | None
    route: str = "split"


@torch.no_grad()
def _scorer(
    classifier: Classifier, tail: nn.Sequential, images: ImageSet, device: torch.device
) -> Scorer:
    """Pass the images through the classifier once, and keep what enters its tail."""
    features: list[Tensor] = []
    with tail[0].register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
        for pixels in images.chunks(evaluation_batch_size(images.shape, device.type)):
            logits = classifier(to_float(pixels.to(device)))
    if not torch.allclose(tail(features[-1]), logits, atol=1e-3):
        raise InputError(
            "the model's `last_layers` do not give its logits, so none can be certified."
        )
    return Scorer(tail, torch.cat(features), torch.from_numpy(images.labels).to(device))


def _tensors_to_store(
    certified: CertifiedTail, network: nn.Module, tail: nn.Module
) -> dict[str, Tensor]:
    """Return the prior and the posterior, under the weights' names in model.safetensors."""
    in_network = {id(weight): name for name, weight in network.named_parameters()}
    return {
        f"{gaussian}.{part}.{in_network[id(tail.get_parameter(name))]}": x.cpu()
        .contiguous()
        .clone()
        for gaussian in ("prior", "posterior")
        for part in ("mean", "std")
        for name, x in getattr(getattr(certified, gaussian), part).items()
    }


def _certify_network(
    run: Run,
    settings: CertifySettings,
    fitted: Fitted,
    certifying: ImageSet,
    subfolder: str,
    evidence: theory.Evidence,
) -> NetworkCertificate:
    """Certify one trained network, and store it with its posterior in the run's `subfolder`."""
    classifier, options, device = fitted.classifier, settings.certify, run.ranks.device
    networks = 2 if run.source else 1
    seed = derive_seed(settings.seed, "certificate", subfolder)
    tail = settings.model.last_layers(
        classifier.eval().to(device).network, options.stochastic_blocks
    )
    scorer = _scorer(classifier, tail, certifying, device)
    test_scorer = _scorer(classifier, tail, run.data.test, device)
    certified = certify_tail(
        scorer, options.prior_widths, options.steps, options.draws, options.delta, networks, seed
    )
    # Near copies count as fewer images, and all of their errors are kept.
    kept = len(certifying) - evidence.discounted
    risk = min(1.0, certified.arguments["mc_risk"] * (len(certifying) / kept))
    certified = replace(certified, arguments=certified.arguments | {"n": kept, "mc_risk": risk})
    tensors = _tensors_to_store(certified, classifier.network, tail)
    tensors["certifying_fingerprints"] = torch.from_numpy(certifying.fingerprints())
    tensors["errors_of_draws"] = torch.from_numpy(certified.errors)
    # Correcting the probabilities for the class weights changes no prediction.
    ratios = frequency_ratios(fitted.class_totals, run.data.class_counts)
    weights = None if ratios is None else tuple(ratios.tolist())
    file = run.out / subfolder / WEIGHTS
    save_classifier(classifier.network, settings.model, run.data, file, decision_weights=weights)
    with atomic(run.out / subfolder / "posterior.safetensors") as temporary:
        header = {"format": FORMAT, **certified.arguments}
        save_file(tensors, temporary, {"gda_posterior": json.dumps(header)})

    test_errors = test_scorer.errors_of_draws(certified.posterior, DRAWS_FOR_ESTIMATE, seed)
    wrong = run.learner.predict(classifier, certifying, device)[0] != certifying.labels
    delta, discounted = options.delta / networks, evidence.discounted
    plain = theory.error_limit(wrong, delta=delta, discounted=discounted)
    balanced = theory.balanced_error_limit(
        wrong, certifying.labels, len(run.data.classes), delta=delta, discounted=discounted
    )
    return NetworkCertificate(
        n=len(certifying),
        kl=certified.arguments["kl"],
        confidence=certified.certificate.confidence,
        risk_bound=certified.certificate.total,
        bound=evidence.labelled(certified.certificate).as_dict(),
        test_set_bound=plain.total,
        test_error=float(test_errors.mean() / len(run.data.test)),
        prior_width=certified.scale,
        certificate=certified.arguments,
        balanced_test_set_bound=balanced.total,
        evidence=evidence.as_dict(),
    )


def _pool_as_data(run: Run, source: Source) -> Dataset:
    """Return the data with the m_G images in the place of all the real training images."""
    assert isinstance(source.origin, Pool)
    no_real_images = replace(run, data=replace(run.data, train=source.origin.samples))
    images = enlarged(synthesise(no_real_images, source).images, run.data.train.shape)
    images.groups = None
    return replace(run.data, train=images)


def _prior_steps(settings: CertifySettings, m_S: int, m_G: int) -> int:
    if not settings.certify.lengthen:
        return settings.total_steps(m_S, m_G)
    a_few_epochs = replace(settings, steps=None, epochs=MIN_EPOCHS)
    return max(settings.total_steps(m_S, 0), a_few_epochs.total_steps(m_S, 0))


def _certify(
    run: Run, settings: CertifySettings, whole: ImageSet, rest: ImageSet, evidence: theory.Evidence
) -> SplitResults:
    """`run.data` has the real images that may fit a prior, and `rest` the others of `whole`."""
    m_S, m_G = len(run.data.train), run.settings.mG
    is_data_free = settings.has_data_free_prior
    # Both networks get equal steps.
    sizes = (m_G, 0) if is_data_free else (m_S, m_G)
    training = settings.for_steps(_prior_steps(settings, *sizes))
    steps = training.total_steps(m_S, 0)

    def train_and_certify(subfolder: str, session: Session) -> NetworkCertificate | None:
        data, synthetic, plan, certifying = run.data, None, run.plan, rest
        if run.source and subfolder == MAIN_FOLDER and is_data_free:
            data, certifying = _pool_as_data(run, run.source), whole
            # The run's own plan rests on the real images' class counts and mirror images.
            plan = replace(make_plan(settings, data), precision=plan.precision)
        elif run.source and subfolder == MAIN_FOLDER:
            synthetic = enlarged(synthesise(run, run.source).images, data.train.shape)
        learner = learner_for(training, plan)
        with run.timed("train"):
            fitted = learner.fit(data, learner.mix(data, synthetic), session, "Training the prior")
        if not run.ranks.leads:
            return None
        with run.timed("certify"):
            return _certify_network(run, settings, fitted, certifying, subfolder, evidence)

    def certificate(subfolder: str) -> NetworkCertificate:
        file = run.out / subfolder / "certificate.json"
        # The run removes its sessions' final checkpoints, also those of an earlier attempt.
        session = run.session(run.out / subfolder, logged=subfolder == MAIN_FOLDER)
        work = partial(train_and_certify, subfolder, session)
        return NetworkCertificate(**run.ranks.written_once(file, work))

    certified = certificate(MAIN_FOLDER)
    real_only = certificate(REAL_ONLY_FOLDER) if run.source else None
    logged = ("risk_bound", "test_set_bound", "test_error", "kl")
    run.log_metrics({f"certificate/{name}": getattr(certified, name) for name in logged}, steps)
    facts = replace(run.facts(), m_S=len(whole))
    return SplitResults(facts, steps, certified, real_only, settings.declaration)


def certify(settings: CertifySettings, ranks: Ranks) -> dict[str, Any]:
    with ranks.leader_first():
        whole = load_shuffled(settings)
        data, rest = split_for_prior(settings, whole)
        known, certifying = data, rest
        if settings.has_data_free_prior:  # Not even the screening of the pool may see a real image.
            known, certifying = replace(data, train=data.train.subset(slice(0))), whole.train
        source = checked_source(settings, known)
    run = Run.planned(settings, data, source, ranks)
    with ranks.leader_first():
        evidence = gather_evidence(run, whole, certifying).discounting(len(certifying))
        require_declaration(evidence)
        run.learner.check(data)
    work = partial(_certify, run, settings, whole.train, rest, evidence)
    return run.unless_finished(work, {"certifying images": certifying.digest()})
