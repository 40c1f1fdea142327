"""Measures what 8-bit features would do to a frozen head, if all images took that path.

Each argument is a set's name and its keys, as in "flowers data.path=flowers". The head is
cross-validated twice over all the set's images, with groups kept whole.
"""

import shlex
import sys

import numpy as np
import torch
from common import describe_hardware, print_table, read_settings

from gda_lightning.classifier.frozen.cross_validation import held_out_masks
from gda_lightning.classifier.frozen.head import fit_head
from gda_lightning.data.images import ImageSet
from gda_lightning.run.inputs import load_data
from gda_lightning.run.plan import learner_for, make_plan

REPEATS = 2
PENALTY = 1e-4
MAX_IMAGES = 2000  # A test split that would take a set past this is left out.


def compare(name: str, keys: list[str]) -> list[object]:
    settings = read_settings([*keys, "model=frozen", "mG=0"])
    data = load_data(settings)
    sets = [images for images in data.splits.values() if len(images)]
    sets = sets[:-1] if sum(map(len, sets)) > MAX_IMAGES else sets
    images = ImageSet.with_rows_of(sets, np.concatenate([x.images for x in sets]))
    learner, labels = learner_for(settings, make_plan(settings, data)), images.labels
    network = learner.with_cache(data, torch.device("cpu"))
    exact = network.features(images)
    rounded = learner.for_samples(network).features(images)

    # The three rows are for exact features, 8-bit ones, and the 8-bit head on exact features.
    predicted = np.empty((3, REPEATS, len(labels)), np.int64)
    options = {"balanced": True, "penalty": PENALTY, "blocks": network.backbone.blocks}
    for repeat in range(REPEATS):
        for held in held_out_masks(torch.as_tensor(labels), images.groups, repeat).numpy():
            first, second = (
                fit_head(x[~held], labels[~held], len(data.classes), **options)
                for x in (exact, rounded)
            )
            for row, (head, x) in enumerate(((first, exact), (second, rounded), (second, exact))):
                predicted[row, repeat, held] = head.logits(x[held]).argmax(1)
    recalls = [(predicted[..., labels == x] == x).mean((1, 2)) for x in np.unique(labels)]
    scores = [f"{100 * score:.1f}" for score in np.mean(recalls, 0)[:2]]
    changed = np.mean(predicted[1, -1] != predicted[2, -1])
    return [name, f"{len(labels):,}", *scores, f"{changed:.1%}"]


if __name__ == "__main__":
    rows = [compare(name, keys) for name, *keys in map(shlex.split, sys.argv[1:])]
    print(describe_hardware())
    print_table(["Set", "Images", "float32", "int8", "Labels that differ"], rows)
