"""A Gaussian posterior over a network's last layers, trained against its PAC-Bayes bound.

Those layers are called the tail. The rest of the network is frozen, so its outputs are cached.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from gda_lightning import theory
from gda_lightning.engine.console import progress_bar

BATCH_SIZE = 512
LEARNING_RATE = 0.02
SURROGATE_LOGIT_SCALE = 2.0  # A larger scale brings the surrogate loss nearer to the 0-1 loss.
MAX_FEATURE_VALUES_IN_BATCH = 2**22
DRAWS_FOR_ESTIMATE = 100  # The draws behind an error rate that the certificate does not rest on.


@dataclass(frozen=True)
class Gaussian:
    """A Gaussian over weights with a diagonal covariance. Both fields are keyed by parameter."""

    mean: dict[str, Tensor]
    std: dict[str, Tensor]

    def draw(self, generator: torch.Generator) -> dict[str, Tensor]:
        return {
            name: mean + self.std[name] * torch.randn(mean.shape, generator=generator).to(mean)
            for name, mean in self.mean.items()
        }

    def kl_from(self, prior: "Gaussian") -> float:
        parts = self.mean, self.std, prior.mean, prior.std
        return sum(
            theory.gaussian_kl(*(x[name].cpu().numpy() for x in parts)) for name in self.mean
        )


def prior_about(tail: nn.Module, scale: float) -> Gaussian:
    """Return a prior that is centred on the tail's convolutions and linear layers.

    Each layer's standard deviation is `scale` times the root mean square of its weights.
    """
    mean, std = {}, {}
    for prefix, layer in tail.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            width = scale * layer.weight.detach().square().mean().sqrt().clamp(min=1e-6)
            for name, weight in layer.named_parameters(prefix):
                mean[name] = weight.detach().clone()
                std[name] = width * torch.ones_like(weight)
    return Gaussian(mean, std)


@dataclass(frozen=True)
class Scorer:
    """Scores draws of the tail's weights on fixed points.

    Attributes:
        tail: Maps `features` to logits. Whatever is not drawn stays frozen, in eval mode.
        features: The cached inputs of the tail, (N, ...).
        labels: (N,) int64.
    """

    tail: nn.Module
    features: Tensor
    labels: Tensor

    @torch.no_grad()
    def errors(self, weights: dict[str, Tensor]) -> int:
        """Count the points that the tail gets wrong with these weights."""
        batch_size = max(1, MAX_FEATURE_VALUES_IN_BATCH // self.features[0].numel())
        batches = self.features.split(batch_size)
        predictions = [functional_call(self.tail, weights, batch).argmax(1) for batch in batches]
        return int((torch.cat(predictions) != self.labels).sum())

    def errors_of_draws(self, posterior: Gaussian, draws: int, seed: int) -> np.ndarray:
        """Return the number of errors of each draw from the posterior."""
        generator = torch.Generator().manual_seed(seed)
        counts = []
        with progress_bar("Drawing classifiers", draws, "draws") as bar:
            for _ in range(draws):
                counts.append(self.errors(posterior.draw(generator)))
                bar.update()
        return np.array(counts)

    def train(self, prior: Gaussian, steps: int, penalty: float, seed: int) -> Gaussian:
        """Minimise a smooth form of the bound. `penalty` is what the bound adds to the KL."""
        # Both are relative to the prior's width, so that one learning rate suits every width.
        shift = {name: torch.zeros_like(x, requires_grad=True) for name, x in prior.mean.items()}
        log_ratio = {name: torch.zeros_like(x, requires_grad=True) for name, x in prior.std.items()}

        def posterior() -> Gaussian:
            mean = {name: x + prior.std[name] * shift[name] for name, x in prior.mean.items()}
            std = {name: x * log_ratio[name].exp() for name, x in prior.std.items()}
            return Gaussian(mean, std)

        optimizer = torch.optim.Adam([*shift.values(), *log_ratio.values()])
        generator = torch.Generator().manual_seed(seed)
        n = len(self.labels)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            rows = torch.randint(n, (min(n, BATCH_SIZE),), generator=generator)
            logits = functional_call(self.tail, posterior().draw(generator), self.features[rows])
            probabilities = (SURROGATE_LOGIT_SCALE * logits).softmax(1)
            risk = 1 - probabilities.gather(1, self.labels[rows, None]).mean()
            twice_kl = sum(
                (shift[x] ** 2 + (2 * log_ratio[x]).expm1() - 2 * log_ratio[x]).sum() for x in shift
            )
            # This is the quadratic relaxation of PAC-Bayes-kl, which has a closed form.
            complexity = (twice_kl / 2 + penalty) / (2 * n) + torch.zeros_like(risk)
            bound = ((risk + complexity).sqrt() + complexity.sqrt()).square()
            optimizer.zero_grad()
            bound.backward()
            optimizer.step()
        with torch.no_grad():
            return posterior()


@dataclass(frozen=True)
class CertifiedTail:
    """The best prior and posterior of a tail, and what their certificate is computed from.

    Attributes:
        scale: The prior's width, relative to the weights.
        errors: The number of errors of each draw from the posterior.
        arguments: The arguments of `theory.split_certificate`.
    """

    prior: Gaussian
    posterior: Gaussian
    scale: float
    errors: np.ndarray
    arguments: dict[str, float]

    @property
    def certificate(self) -> theory.Certificate:
        return theory.split_certificate(**self.arguments)  # type: ignore[arg-type]


def certify_tail(
    scorer: Scorer,
    scales: Sequence[float],
    steps: int,
    draws: int,
    delta: float,
    networks: int = 1,
    seed: int = 0,
) -> CertifiedTail:
    """Train a posterior for each of the prior's `scales`, and certify the best.

    The certificate is valid if no part of the network was fitted on the scorer's points. It is
    corrected for choosing among the scales, and among `networks` that are certified in this way.
    """
    scorer.tail.eval().requires_grad_(False)
    n = len(scorer.labels)
    n_priors = networks * len(scales)
    half_delta = delta / 2  # One half goes to the bound, and the other to the Monte-Carlo draws.
    penalty = math.log(2 * math.sqrt(n) * n_priors / half_delta)
    choice_seed, training_seed, final_seed = np.random.SeedSequence(seed).generate_state(3).tolist()
    candidates = []
    for scale in scales:
        prior = prior_about(scorer.tail, scale)
        for posterior in (prior, scorer.train(prior, steps, penalty, training_seed)):
            errors = scorer.errors_of_draws(posterior, min(draws, DRAWS_FOR_ESTIMATE), choice_seed)
            kl = posterior.kl_from(prior)
            bound = theory.pac_bayes_kl(errors.mean() / n, kl, n, half_delta, n_priors)
            candidates.append((bound.total, scale, prior, posterior))
    _, scale, prior, posterior = min(candidates, key=lambda candidate: candidate[0])
    # These draws are fresh, so the choice above does not bias them.
    errors = scorer.errors_of_draws(posterior, draws, final_seed)
    arguments = {
        "mc_risk": float(errors.mean() / n),
        "n_mc": draws,
        "kl": posterior.kl_from(prior),
        "n": n,
        "delta": half_delta,
        "delta_mc": half_delta,
        "n_priors": n_priors,
        "n_posteriors": networks,
    }
    return CertifiedTail(prior, posterior, scale, errors, arguments)
