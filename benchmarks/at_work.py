"""Measures which strange inputs are flagged, and how well planted wrong labels are found.

Each argument is a set's name and its keys, as in "flowers data.path=flowers". The other sets' test
images are the foreign ones. `model=...` among the keys replaces the frozen model.
"""

import shlex
import sys
from dataclasses import replace

import numpy as np
import torch
from common import describe_hardware, print_table, read_settings

import gda_lightning
from gda_lightning.run.inputs import load_data
from gda_lightning.run.plan import learner_for, make_plan
from gda_lightning.run.suspects import FixedFeatures, LabelCheck, training_suspects

STRANGE_IMAGES = 30  # So many of each kind, and of each other set.
FLIPPED_FRACTION = 0.04
READ_FRACTION = 0.08
DRAWS = 10


def flagged(run: str, images: list) -> str:
    predictions = gda_lightning.load_classifier(run).predict(images)
    return f"{np.mean([prediction.unfamiliar for prediction in predictions]):.0%}"


def found_among_suspects(keys: list[str]) -> str:
    settings = read_settings(keys)
    data = load_data(settings)
    learner, count = learner_for(settings, make_plan(settings, data)), len(data.train)
    features = FixedFeatures.of(learner, data, settings.quality.features, torch.device("cpu"))
    fractions = []
    for rng in map(np.random.default_rng, range(DRAWS)):
        rows, classes = rng.choice(count, round(FLIPPED_FRACTION * count), False), len(data.classes)
        train = data.train.subset(slice(None))
        train.labels = train.labels.copy()
        train.labels[rows] = (train.labels[rows] + rng.integers(1, classes, len(rows))) % classes
        spoilt = replace(data, train=train)
        suspects = training_suspects(LabelCheck.of(features, spoilt, 0), spoilt)
        read = [row["path"] for row in suspects[: round(READ_FRACTION * count)]]
        fractions.append(np.isin(train.names[rows], read).mean())
    return f"{np.mean(fractions):.0%} ({min(fractions):.0%} to {max(fractions):.0%})"


def main(arguments: list[str]) -> None:
    sets = {name: ["mG=0", *keys] for name, *keys in map(shlex.split, arguments)}
    for keys in sets.values():
        keys += [] if any(key.startswith("model=") for key in keys) else ["model=frozen"]
    rng, rows = np.random.default_rng(0), []
    tests = {name: load_data(read_settings(keys)).test for name, keys in sets.items()}
    for name, keys in sets.items():
        results = gda_lightning.train(*keys)
        shape, run = results["preparation"]["shape"], results["out"]
        colours = rng.integers(256, size=(STRANGE_IMAGES - 2, shape[2]))
        blank = [np.full(shape, colour, np.uint8) for colour in (0, 255, *colours)]
        noise = list(rng.integers(256, size=(STRANGE_IMAGES, *shape), dtype=np.uint8))
        others = {x.names[0]: x for x in tests.values() if x.names[0] != tests[name].names[0]}
        foreign = [file for x in others.values() for file in rng.choice(x.files, STRANGE_IMAGES)]
        strange = (flagged(run, images) for images in (blank, noise, foreign))
        rows.append([name, f"{results['unfamiliar']:.1%}", *strange, found_among_suspects(keys)])
    print(describe_hardware())
    header = ["Set", "Test images flagged", "Blank", "Noise", "Other sets", "Wrong labels found"]
    print_table(header, rows)


if __name__ == "__main__":
    main(sys.argv[1:])
