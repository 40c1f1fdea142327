"""What the images themselves show against their being independent."""

import numpy as np

from gda_lightning.data.duplicates import Duplicates, find_duplicates
from gda_lightning.data.images import ImageSet
from gda_lightning.theory.evidence import Evidence


def copies_within(images: ImageSet, near: bool) -> tuple[int, int]:
    """Exact and near copies of an image of another group.

    Near ones are sought between odd and even rows, which finds half of them, and so count twice.
    """
    rows = np.arange(len(images))
    groups = rows if images.groups is None else images.groups
    hashes = images.fingerprints().tolist()
    exact = len(set(zip(hashes, groups, strict=True))) - len(set(hashes))
    halves = {str(start): images.named(rows).subset(rows[start::2]) for start in (0, 1)}
    pairs = find_duplicates(halves, near).near if near else []
    return exact, 2 * sum(bool(groups[int(x.first)] != groups[int(x.second)]) for x in pairs)


def held_out_evidence(
    train: ImageSet, heldout: ImageSet, near: bool, found: Duplicates | None = None, name: str = ""
) -> Evidence:
    """`found` saves the search across splits, in which the held-out one is called `name`."""
    found = found or find_duplicates({"train": train, name: heldout}, near)
    same, alike = (
        sum((x.first_split, x.second_split) == ("train", name) for x in pairs)
        for pairs in (found.identical, found.near)
    )
    shared = set()
    if train.groups is not None and heldout.groups is not None:
        shared = set(train.groups) & set(heldout.groups)
    same_within, alike_within = copies_within(heldout, near)
    return Evidence(same + same_within, alike + alike_within, shared_groups=len(shared))
