"""What good and bad pools do to the frozen head, over many draws of the real images.

    python benchmarks/run.py pools $CIFAR $POOL

A study that takes the pool deploys this head. The features are those that outside.py caches.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from common import describe_hardware, print_table, read_settings
from outside import draw_folder, pool_folder

from gda_lightning.classifier.frozen.head import fit_head
from gda_lightning.classifier.frozen.mixture import Samples
from gda_lightning.data.images import ImageSet
from gda_lightning.run.inputs import load_data, open_source
from gda_lightning.run.plan import learner_for, make_plan
from gda_lightning.run.synthesis import classes_in_turn

DRAWS = 8
PER_CLASS = (1, 2, 5, 10)
POOL_SIZE = 2000
SMALLER_POOL_SIZE = 600
NOISE_SHAPE = (200, 32, 32, 3)


def from_outside(features: torch.Tensor, labels: np.ndarray) -> Samples:
    return Samples(features, labels, np.full((len(labels), 1), -1))


def main(cifar: str, source: str) -> None:
    out = Path("runs/outside")
    folder, samples = (
        draw_folder(Path(cifar), 50, 0, out),
        pool_folder(Path(source), Path(cifar), out),
    )
    keys = f"data.path={folder}", "data.folds=1", "model=frozen", "generator=pool"
    settings = read_settings([*keys, f"generator.source={samples}"])
    data = load_data(settings)
    pool = classes_in_turn(open_source(settings, data).origin.samples).subset(slice(POOL_SIZE))
    pixels = np.random.default_rng(0).integers(0, 256, NOISE_SHAPE, np.uint8)
    noise = ImageSet(pixels, np.arange(len(pixels)) % 10)
    learner = learner_for(settings, make_plan(settings, data))
    network = learner.with_cache(data, torch.device("cpu"))
    real, test = map(network.features, (data.train, data.test))
    made, noisy = map(learner.for_samples(network).features, (pool, noise))
    labels, table = data.train.labels, []

    def right(rows: np.ndarray, synthetic: Samples | None = None) -> np.ndarray:
        blocks = network.backbone.blocks
        head = fit_head(real[rows], labels[rows], 10, synthetic=synthetic, blocks=blocks)
        return 100.0 * (head.logits(test).argmax(1).numpy() == data.test.labels)

    for per_class in PER_CLASS:
        found = []
        for rng in map(np.random.default_rng, range(DRAWS)):
            by_class = (rng.permutation(np.flatnonzero(labels == x)) for x in range(10))
            rows = np.concatenate([members[:per_class] for members in by_class])
            few, few_labels = made[:SMALLER_POOL_SIZE], pool.labels[:SMALLER_POOL_SIZE]
            pools = (
                from_outside(made, pool.labels),
                from_outside(noisy, rng.permutation(noise.labels)),
                from_outside(few, rng.permutation(few_labels)),
                Samples(real[rows], labels[rows], np.arange(len(rows))[:, None]),
            )
            alone, lacking = right(rows), rng.permutation(10)[:5]
            kept = ~np.isin(few_labels, lacking)
            partial = right(rows, from_outside(few[kept], few_labels[kept])) - alone
            gains = [(right(rows, x) - alone).mean() for x in pools]
            found.append([alone.mean(), *gains, partial[np.isin(data.test.labels, lacking)].mean()])
        (alone, gain, *others), spread = np.mean(found, 0), np.std(found, 0, ddof=1)[1]
        row = [per_class, f"{alone:.1f}", f"{gain:+.1f} ± {spread:.1f}"]
        table.append(row + [f"{x:+.1f}" for x in others])
    print(describe_hardware())
    header = ["Real images a class", "Real only", "The pool", "Noise", "Shuffled labels", "Copies"]
    print_table([*header, "Classes that a pool lacks"], table)


if __name__ == "__main__":
    main(*sys.argv[1:])
