"""Trains the paper's ResNet18 under precision=auto, against the loops that others would write."""

import torch
from common import print_table

from speed import baseline
from speed.arithmetic import count_operations, format_fraction_of_peak, fractions_of_peak
from speed.bench import Bench, TakeTurns, compared, format_spread, noise_data, rate_of

CPU_BATCH_AND_STEPS = 64, 4
GPU_BATCH_AND_STEPS = 512, 200
PLAIN = "The plain loop"


def against_peers(bench: Bench) -> tuple[dict, bool]:
    """Return our rate beside each peer's, and whether all but the plain loop used bfloat16."""
    size, steps = GPU_BATCH_AND_STEPS if bench.on_gpu else CPU_BATCH_AND_STEPS
    data, device = noise_data(5_000, 0), bench.device
    keys = {"steps": steps * (bench.rounds + 1), "batch_size": size, "optim.lr": 0.01}
    learner = bench.learner("cifar10", data, **keys, compile=bench.on_gpu)
    bfloat16 = learner.plan.precision == "bf16-mixed"
    plain = baseline.resnet18(device)
    optimizer = torch.optim.SGD(plain.parameters(), 0.01, 0.9, weight_decay=5e-4)
    loader = baseline.loader([data.train], size, device, steps)
    experts = {
        name: baseline.expert_loop(data.train, size, device, bfloat16, compiled)
        for name, compiled in (("An expert's loop", False), ("The same, compiled", True))
    }

    def peers() -> dict[str, float]:
        rates = {name: rate_of(lambda x=x: x(steps), steps * size) for name, x in experts.items()}
        return {PLAIN: baseline.training_rate(plain, optimizer, loader, device), **rates}

    turns = TakeTurns(steps, steps * size, peers)
    learner.fit(data, learner.mix(data), bench.session(learner), "", [turns])
    rounds = turns.rounds[1:]
    return {
        x: compared([(ours, theirs[x]) for ours, theirs in rounds]) for x in rounds[0][1]
    }, bfloat16


def measure(bench: Bench) -> dict:
    found, bfloat16 = against_peers(bench)
    ours, of_peak = found[PLAIN]["ours"], None
    rows = [
        [x, format_spread(y["baseline"]), format_spread(y["ratio"], "x")] for x, y in found.items()
    ]
    print_table(
        ["Training", "Images a second", "Ours is"], [["Ours", format_spread(ours), ""], *rows]
    )
    if not bench.on_gpu:
        step = baseline.bare_step(baseline.resnet18("cpu"), bfloat16=False)
        operations = count_operations(lambda: step(torch.zeros(2, 3, 32, 32), torch.arange(2))) // 2
        of_peak = fractions_of_peak({"ours": (ours["median"], bfloat16)}, operations)["ours"]
        print(f"\nCounted as direct convolutions, ours is {format_fraction_of_peak(of_peak)}.")
    return {"training": {"against": found, "of_peak": of_peak}}
