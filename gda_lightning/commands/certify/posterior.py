"""A Gaussian posterior over a network's last layers, trained against its PAC-Bayes bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from gda_lightning import theory
from gda_lightning.engine.console import progress_bar

BATCH_SIZE, LEARNING_RATE, SURROGATE_SHARPNESS = 512, 0.02, 2.0
SCORED_AT_ONCE = 2**22  # numbers of input
DRAWS_TO_CHOOSE = 100


@dataclass(frozen=True)
class Gaussian:
    """Independent weights, by parameter name."""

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
    """Centred on the convolutions and linear layers, as wide as `scale` times their weights."""
    mean, std = {}, {}
    for prefix, layer in tail.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            width = scale * layer.weight.detach().square().mean().sqrt().clamp(min=1e-6)
            for name, weight in layer.named_parameters(prefix):
                mean[name], std[name] = weight.detach().clone(), width * torch.ones_like(weight)
    return Gaussian(mean, std)


@dataclass(frozen=True)
class Scorer:
    """`tail` maps cached `features` to logits. All that is not drawn stays frozen, in eval mode."""

    tail: nn.Module
    features: Tensor
    labels: Tensor

    @torch.no_grad()
    def errors(self, weights: dict[str, Tensor]) -> int:
        size = max(1, SCORED_AT_ONCE // self.features[0].numel())
        chunks = self.features.split(size)
        answers = [functional_call(self.tail, weights, chunk).argmax(1) for chunk in chunks]
        return int((torch.cat(answers) != self.labels).sum())

    def errors_of_draws(self, posterior: Gaussian, draws: int, seed: int) -> np.ndarray:
        generator, counts = torch.Generator().manual_seed(seed), []
        with progress_bar("Drawing classifiers", draws, "draws") as bar:
            for _ in range(draws):
                counts.append(self.errors(posterior.draw(generator)))
                bar.update()
        return np.array(counts)

    def train(self, prior: Gaussian, steps: int, penalty: float, seed: int) -> Gaussian:
        """Minimise a smooth form of the bound. `penalty` is what the bound adds to the KL."""
        # In units of the prior's width, so that one learning rate suits every width.
        shift, widen = (
            {name: torch.zeros_like(x, requires_grad=True) for name, x in prior.mean.items()}
            for _ in range(2)
        )

        def posterior() -> Gaussian:
            mean = {name: x + prior.std[name] * shift[name] for name, x in prior.mean.items()}
            return Gaussian(mean, {name: x * widen[name].exp() for name, x in prior.std.items()})

        optimizer = torch.optim.Adam([*shift.values(), *widen.values()])
        generator, n = torch.Generator().manual_seed(seed), len(self.labels)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            rows = torch.randint(n, (min(n, BATCH_SIZE),), generator=generator)
            logits = functional_call(self.tail, posterior().draw(generator), self.features[rows])
            chances = (SURROGATE_SHARPNESS * logits).softmax(1)
            risk = 1 - chances.gather(1, self.labels[rows, None]).mean()
            kl = sum((shift[x] ** 2 + (2 * widen[x]).expm1() - 2 * widen[x]).sum() for x in shift)
            half_budget = (kl / 2 + penalty) / (2 * n) + torch.zeros_like(risk)
            optimizer.zero_grad()
            ((risk + half_budget).sqrt() + half_budget.sqrt()).square().backward()
            optimizer.step()
        with torch.no_grad():
            return posterior()


@dataclass(frozen=True)
class Certified:
    """`arguments` are those of `theory.split_certificate`, and `errors` each draw's count."""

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
) -> Certified:
    """Sound if the tail and its features' network never saw the scorer's points.

    It allows for choosing among the scales, and among `networks` that are certified alike.
    """
    scorer.tail.eval().requires_grad_(False)
    n, n_priors, half = len(scorer.labels), networks * len(scales), delta / 2
    penalty, candidates = math.log(2 * math.sqrt(n) * n_priors / half), []
    choosing, training, certifying = np.random.SeedSequence(seed).generate_state(3).tolist()
    for scale in scales:
        prior = prior_about(scorer.tail, scale)
        for posterior in (prior, scorer.train(prior, steps, penalty, training)):
            risk = (
                scorer.errors_of_draws(posterior, min(draws, DRAWS_TO_CHOOSE), choosing).mean() / n
            )
            bound = theory.pac_bayes_kl(risk, posterior.kl_from(prior), n, half, n_priors).total
            candidates.append((bound, scale, prior, posterior))
    _, scale, prior, posterior = min(candidates, key=lambda candidate: candidate[0])
    # Fresh draws, of the one posterior: the choice above does not bias them.
    errors = scorer.errors_of_draws(posterior, draws, certifying)
    arguments = {"mc_risk": float(errors.mean() / n), "n_mc": draws, "kl": posterior.kl_from(prior)}
    arguments |= {"n": n, "delta": half, "delta_mc": half}
    arguments |= {"n_priors": n_priors, "n_posteriors": networks}
    return Certified(prior, posterior, scale, errors, arguments)
