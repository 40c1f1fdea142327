"""Times small networks' steps through the framework, against a bare loop on ready batches."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import torch
import torch.nn.functional as F
from common import print_table

from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.fitting import Session
from gda_lightning.generators.edm.training import denoising_loss
from gda_lightning.run.inputs import open_source
from speed.bench import Bench, TakeTurns, format_spread, noise_data, noise_images, rate_of

ROUNDS = 15
DIGITS = (8, 8, 1)
FASHION = (28, 28, 1)


def _bare_turns(bench: Bench, data: GDADataModule, steps: int, step: Callable) -> TakeTurns:
    ready = islice(data.train_dataloader(), steps)
    batches = [(images.to(bench.device), labels.to(bench.device)) for images, labels in ready]
    return TakeTurns(steps, steps, lambda: rate_of(lambda: [step(*x) for x in batches], steps))


def bare_step(network: torch.nn.Module, bfloat16: bool) -> Callable:
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4, foreach=True)

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=bfloat16):
            loss = F.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()

    return step


def _classifier(bench: Bench, preset: str, shape: tuple[int, ...], steps: int) -> dict:
    data, pool = noise_data(100, 0, shape), noise_images(3000, shape)
    learner = bench.learner(preset, data, steps=steps * (ROUNDS + 1))
    network = bench.classifier(learner, data).network
    step = bare_step(network, bfloat16=learner.plan.precision == "bf16-mixed")
    turns = _bare_turns(bench, learner.mix(data, pool), steps, step)
    learner.fit(data, learner.mix(data, pool), bench.session(learner), "", [turns])
    return turns.result


@dataclass(frozen=True)
class _WatchedSession(Session):
    turns: TakeTurns | None = None

    def fit(self, module, data, name, epochs=1, callbacks=(), for_generator=True) -> int:
        return super().fit(module, data, name, epochs, [*callbacks, self.turns], for_generator)


def _denoiser(bench: Bench, steps: int) -> dict:
    data = noise_data(100, 0, DIGITS)
    keys = {"generator": "edm", "generator.steps": steps * (ROUNDS + 1)}
    learner = bench.learner("digits", data, **keys)
    generator = open_source(learner.settings, data).origin
    live, average = (copy.deepcopy(generator.denoiser).to(bench.device) for _ in range(2))
    weights, averaged = list(live.parameters()), list(average.parameters())
    optimizer = torch.optim.Adam(weights, 1e-3, fused=True)

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        optimizer.zero_grad()
        denoising_loss(live, images, labels, None).backward()
        for weight in weights:
            weight.grad.nan_to_num_(0, 1e5, -1e5)
        optimizer.step()
        with torch.no_grad():
            torch.optim.swa_utils.get_ema_multi_avg_fn(0.99)(averaged, weights, None)

    real = GDADataModule(data.train, batch_size=learner.settings.generator.batch_size, steps=steps)
    turns = _bare_turns(bench, real, steps, step)
    generator.fit(data.train, _WatchedSession(**vars(bench.session(learner)), turns=turns))
    return turns.result


def measure(bench: Bench) -> dict:
    found = {
        "ResNet18 of width 8 on 8x8": _classifier(bench, "digits", DIGITS, 50),
        "ResNet18 of width 16 on 28x28": _classifier(bench, "fashion_mnist", FASHION, 5),
        "`edm`, `tiny`": _denoiser(bench, 50),
    }
    for figures in found.values():
        low, median, high = sorted(100 / ratio - 100 for ratio in figures["ratio"].values())
        figures["overhead_percent"] = {"median": median, "low": low, "high": high}
    print_table(
        ["Network", "Our steps a second", "A bare loop's", "Overhead"],
        [
            [
                name,
                format_spread(x["ours"]),
                format_spread(x["baseline"]),
                format_spread(x["overhead_percent"], "%"),
            ]
            for name, x in found.items()
        ],
    )
    return {"overhead": found}
