"""Trains the paper's ResNet18 on a CPU under precision=auto, against two float32 loops."""

import torch
from common import print_table

from speed import baseline
from speed.arithmetic import count_operations, format_fraction_of_peak, fractions_of_peak
from speed.bench import Bench, TakeTurns, compared, format_spread, noise_data, rate_of
from speed.overhead import bare_step

BATCH_SIZE = 64
OURS = "`precision=auto`"


def measure(bench: Bench) -> dict:
    data = noise_data(5_000, 0)
    keys = {"steps": 2 * bench.rounds, "batch_size": BATCH_SIZE, "optim.lr": 0.01}
    learner = bench.learner("cifar10", data, **keys)
    plain = baseline.resnet18("cpu")
    optimizer = torch.optim.SGD(plain.parameters(), 0.01, 0.9, weight_decay=5e-4)
    loader = baseline.loader([data.train], BATCH_SIZE, "cpu", 1)
    step = bare_step(bench.classifier(learner, data).network, bfloat16=False)
    images, labels = next(iter(learner.mix(data).train_dataloader()))
    baselines = {
        "Our step in float32": lambda: rate_of(lambda: step(images, labels), BATCH_SIZE),
        "The plain loop": lambda: baseline.training_rate(plain, optimizer, loader, "cpu"),
    }
    turns = TakeTurns(1, BATCH_SIZE, lambda: {name: rate() for name, rate in baselines.items()})
    learner.fit(data, learner.mix(data), bench.session(learner), "", [turns])

    rounds = turns.rounds[1:]
    found = {x: compared([(ours, theirs[x]) for ours, theirs in rounds]) for x in baselines}
    speeds = {OURS: found["The plain loop"]["ours"]} | {x: found[x]["baseline"] for x in baselines}
    bfloat16 = learner.plan.precision == "bf16-mixed"
    of_peak = fractions_of_peak(
        {name: (x["median"], bfloat16 and name == OURS) for name, x in speeds.items()},
        count_operations(lambda: step(images[:2], labels[:2])) // 2,
    )
    ratios = {OURS: ""} | {name: format_spread(x["ratio"], "x") for name, x in found.items()}
    print_table(
        ["Training", "Images a second", "Of the matrix-multiply rate", "`auto` is quicker by"],
        [
            [name, format_spread(speed), format_fraction_of_peak(of_peak[name]), ratios[name]]
            for name, speed in speeds.items()
        ],
    )
    return {"training": {"against": found, "of_peak": of_peak}}
