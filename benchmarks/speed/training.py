"""The paper's ResNet18 on a CPU under precision=auto, in turns with three float32 rivals."""

import torch
from common import print_table
from gda_lightning.commands.train.recipe import build_classifier, fit_classifier, mix

from speed import baseline, release
from speed.arithmetic import operations, shares, written_share
from speed.bench import Bench, TakeTurns, compared, noise_data, rate_of, written
from speed.overhead import bare_step

BATCH, OURS = 64, "`precision=auto`"


def measure(bench: Bench) -> dict:
    rounds = 2 * bench.rounds
    config = bench.config("cifar10", steps=rounds, batch_size=BATCH, **{"optim.lr": 0.01})
    data, plain = noise_data(5_000, 0), baseline.resnet18("cpu")
    optimizer = torch.optim.SGD(plain.parameters(), 0.01, 0.9, weight_decay=5e-4)
    loader = baseline.loader([data.train], BATCH, "cpu", 1)
    step = bare_step(build_classifier(config, data).network, rounded=False)
    batch = next(iter(mix(config, data).train_dataloader()))
    with release.rival(bench, "training", BATCH) as released:
        rivals = {
            "Our step in float32": lambda: rate_of(lambda: step(*batch), BATCH),
            "Release 0.1's step": released,
            "The plain loop": lambda: baseline.training_rate(plain, optimizer, loader, "cpu"),
        }
        turns = TakeTurns(1, BATCH, lambda: {name: rate() for name, rate in rivals.items()})
        fit_classifier(
            config, data, mix(config, data), session := bench.session(config), "", [turns]
        )
    found = {x: compared([(ours, theirs[x]) for ours, theirs in turns.rounds[1:]]) for x in rivals}
    speeds = {OURS: found["The plain loop"]["ours"]} | {x: found[x]["baseline"] for x in rivals}
    rounded = session.ranks.settings.precision == "bf16-mixed"
    of_peak = shares(
        {name: (x["median"], rounded and name == OURS) for name, x in speeds.items()},
        operations(lambda: step(*(x[:2] for x in batch))) // 2,
    )
    ratios = {OURS: ""} | {name: written(x["ratio"], "x") for name, x in found.items()}
    print_table(
        ["Training", "Images a second", "Of the matrix-multiply rate", "`auto` is quicker by"],
        [[x, written(speeds[x]), written_share(of_peak[x]), ratios[x]] for x in speeds],
    )
    return {"training": {"against": found, "of_peak": of_peak}}
