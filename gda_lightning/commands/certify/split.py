"""`gda certify route=split`: a prior from one part of the data, certified on the other."""

import json
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from gda_lightning import theory
from gda_lightning.classifier import Classifier
from gda_lightning.classifier.stored import WEIGHTS, save_classifier
from gda_lightning.commands.certify.config import CertifySettings
from gda_lightning.commands.certify.images import declared_origins, real_sample, two_parts
from gda_lightning.commands.certify.posterior import (
    DRAWS_TO_CHOOSE,
    Certified,
    Scorer,
    certify_tail,
)
from gda_lightning.data.images import ImageSet, to_float
from gda_lightning.data.resizing import enlarged
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.hardware import evaluation_batch_size
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.seeding import derive_seed
from gda_lightning.errors import InputError
from gda_lightning.run.evidence import of_certificate
from gda_lightning.run.plan import learner_for
from gda_lightning.run.run import Run, RunFacts
from gda_lightning.run.synthesis import checked_source, synthesise
from gda_lightning.store.files import FORMAT, atomic
from gda_lightning.store.results import INLINE

FEWEST_EPOCHS = 5  # of the prior's part, unless a budget is given
REAL_ONLY = "real_only"  # The folder of the network that is certified for comparison.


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
    entering: list[Tensor] = []
    with tail[0].register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0])):
        for pixels in images.chunks(evaluation_batch_size(images.shape, device.type)):
            logits = classifier(to_float(pixels.to(device)))
    if not torch.allclose(tail(entering[-1]), logits, atol=1e-3):
        raise InputError(
            "the model's `last_layers` do not give its logits, so none can be certified."
        )
    return Scorer(tail, torch.cat(entering), torch.from_numpy(images.labels).to(device))


def _stored(certified: Certified, network: nn.Module, tail: nn.Module) -> dict[str, Tensor]:
    """Under the names that the weights have in model.safetensors."""
    in_network = {id(weight): name for name, weight in network.named_parameters()}
    return {
        f"{law}.{part}.{in_network[id(tail.get_parameter(name))]}": x.cpu().contiguous().clone()
        for law in ("prior", "posterior")
        for part in ("mean", "std")
        for name, x in getattr(getattr(certified, law), part).items()
    }


def _certify_network(
    run: Run,
    settings: CertifySettings,
    classifier: Classifier,
    certifying: ImageSet,
    name: str,
    evidence: theory.Evidence,
) -> NetworkCertificate:
    given, device, networks = settings.certify, run.ranks.device, 2 if run.source else 1
    seed = derive_seed(settings.seed, "certificate", name)
    tail = settings.model.last_layers(classifier.eval().to(device).network, given.stochastic_blocks)
    scorer, tester = (_scorer(classifier, tail, x, device) for x in (certifying, run.data.test))
    recipe = given.prior_widths, given.steps, given.draws, given.delta
    certified = certify_tail(scorer, *recipe, networks=networks, seed=seed)
    kept = len(certifying) - evidence.discounted  # All the errors stay, among fewer images.
    risk = min(1.0, certified.arguments["mc_risk"] * (len(certifying) / kept))
    certified = replace(certified, arguments=certified.arguments | {"n": kept, "mc_risk": risk})
    tensors = _stored(certified, classifier.network, tail)
    tensors["certifying_fingerprints"] = torch.from_numpy(certifying.fingerprints())
    tensors["errors_of_draws"] = torch.from_numpy(certified.errors)
    save_classifier(classifier.network, settings.model, run.data, run.out / name / WEIGHTS)
    with atomic(run.out / name / "posterior.safetensors") as temporary:
        header = {"format": FORMAT, **certified.arguments}
        save_file(tensors, temporary, {"gda_posterior": json.dumps(header)})

    test_errors = tester.errors_of_draws(certified.posterior, DRAWS_TO_CHOOSE, seed)
    wrong = run.learner.predict(classifier, certifying, device)[0] != certifying.labels
    allowing: dict[str, Any] = {"delta": given.delta / networks, "discounted": evidence.discounted}
    plain = theory.error_limit(wrong, **allowing)
    balanced = theory.balanced_error_limit(
        wrong, certifying.labels, len(run.data.classes), **allowing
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


def _certify(
    run: Run, settings: CertifySettings, certifying: ImageSet, evidence: theory.Evidence
) -> SplitResults:
    data, m_S = run.data, len(run.data.train)
    steps = settings.total_steps(m_S, 0 if settings.certify.lengthen else settings.mG)
    if settings.certify.lengthen:
        steps = max(steps, replace(settings, steps=None, epochs=FEWEST_EPOCHS).total_steps(m_S, 0))
    learner = learner_for(settings.for_steps(steps), run.plan)  # Both networks get equal steps.
    steps = learner.settings.total_steps(m_S, 0)

    def train_and_certify(name: str, session: Session) -> NetworkCertificate | None:
        synthetic = synthesise(run, run.source).images if run.source and not name else None
        synthetic = synthetic and enlarged(synthetic, data.train.shape)
        mixed = learner.mix(data, synthetic)
        with run.timed("train"):
            classifier = learner.fit(data, mixed, session, "Training the prior").classifier
        with run.timed("certify"):
            return (
                _certify_network(run, settings, classifier, certifying, name, evidence)
                if run.ranks.leads
                else None
            )

    def certificate(name: str) -> NetworkCertificate:
        file = run.out / name / "certificate.json"
        # The run removes its sessions' final checkpoints, also those of an earlier attempt.
        session = run.session(run.out / name, logged=not name)
        work = partial(train_and_certify, name, session)
        return NetworkCertificate(**run.ranks.written_once(file, work))

    certified, real_only = certificate(""), certificate(REAL_ONLY) if run.source else None
    logged = ("risk_bound", "test_set_bound", "test_error", "kl")
    run.log_metrics({f"certificate/{name}": getattr(certified, name) for name in logged}, steps)
    facts = replace(run.facts(), m_S=m_S + len(certifying))
    return SplitResults(facts, steps, certified, real_only, settings.declaration)


def certify(settings: CertifySettings, ranks: Ranks) -> dict[str, Any]:
    with ranks.leader_first():
        data, certifying = two_parts(settings, whole := real_sample(settings))
        source = checked_source(settings, data)
    run = Run.planned(settings, data, source, ranks)
    with ranks.leader_first():
        unknown = declared_origins(run, certifying, settings.declaration)
        evidence = of_certificate(settings, whole, unknown, settings.declaration)
        evidence = evidence.discounting(len(certifying))
        run.learner.check(data)
    inputs = {"certifying images": certifying.digest()}
    return run.unless_finished(lambda: _certify(run, settings, certifying, evidence), inputs)
