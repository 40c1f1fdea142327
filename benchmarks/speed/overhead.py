"""Small networks' steps through the framework, against a bare loop on ready-made batches."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import torch
import torch.nn.functional as F
from common import print_table
from gda_lightning.commands.train.recipe import build_classifier, fit_classifier, mix

from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.fitting import Session
from gda_lightning.generators.edm.training import denoising_loss
from speed.bench import Bench, TakeTurns, noise_data, noise_images, rate_of, written

ROUNDS = 15
DIGITS, FASHION = (8, 8, 1), (28, 28, 1)


def _bare_turns(bench: Bench, data: GDADataModule, steps: int, step: Callable) -> TakeTurns:
    ready = islice(data.train_dataloader(), steps)
    batches = [(images.to(bench.device), labels.to(bench.device)) for images, labels in ready]
    return TakeTurns(steps, steps, lambda: rate_of(lambda: [step(*x) for x in batches], steps))


def bare_step(network: torch.nn.Module, rounded: bool) -> Callable:
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4, foreach=True)

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=rounded):
            loss = F.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()

    return step


def _classifier(bench: Bench, preset: str, shape: tuple[int, ...], steps: int) -> dict:
    config = bench.config(preset, steps=steps * (ROUNDS + 1))
    data, pool = noise_data(100, 0, shape), noise_images(3000, shape)
    network, session = build_classifier(config, data).network, bench.session(config, shape)
    step = bare_step(network.to(bench.device), session.ranks.settings.precision == "bf16-mixed")
    turns = _bare_turns(bench, mix(config, data, pool), steps, step)
    fit_classifier(config, data, mix(config, data, pool), session, "", [turns])
    return turns.result


@dataclass(frozen=True)
class _WatchedSession(Session):
    turns: TakeTurns | None = None

    def fit(self, module, data, name, epochs=1, callbacks=(), for_generator=True) -> int:
        return super().fit(module, data, name, epochs, [*callbacks, self.turns], for_generator)


def _denoiser(bench: Bench, steps: int) -> dict:
    config = bench.config("digits", **{"generator": "edm", "generator.steps": steps * (ROUNDS + 1)})
    generator = config.open_source(data := noise_data(100, 0, DIGITS)).origin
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

    real = GDADataModule(data.train, batch_size=config.generator.batch_size, steps=steps)
    turns = _bare_turns(bench, real, steps, step)
    generator.fit(data.train, _WatchedSession(**vars(bench.session(config)), turns=turns))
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
            [name, written(x["ours"]), written(x["baseline"]), written(x["overhead_percent"], "%")]
            for name, x in found.items()
        ],
    )
    return {"overhead": found}
