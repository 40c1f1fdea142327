"""Counts the copies and shared groups that speak against images being independent."""

import numpy as np

from gda_lightning.data.duplicates import Duplicates, find_duplicates
from gda_lightning.data.grouping.copies import as_thumbnails, find_copies, thumbnail_resolution
from gda_lightning.data.groups import group_numbers
from gda_lightning.data.images import ImageSet
from gda_lightning.theory.evidence import Evidence


def _repeats(keys: np.ndarray, groups: np.ndarray) -> int:
    """Count how often a key recurs in another group."""
    return len(set(zip(keys.tolist(), groups.tolist(), strict=True))) - len(set(keys.tolist()))


def copies_within(images: ImageSet, near: bool) -> tuple[int, int]:
    """Count the exact copies, and with `near` the near ones, of an image of another group."""
    groups = group_numbers(images)
    exact = _repeats(images.fingerprints(), groups)
    if not near or not len(images):
        return exact, 0
    resolution = thumbnail_resolution(images.shape)
    thumbnails = np.concatenate([as_thumbnails(block, resolution) for block in images.blocks()])
    return exact, max(0, _repeats(find_copies(thumbnails, images.labels).near, groups) - exact)


def held_out_evidence(
    train: ImageSet, heldout: ImageSet, near: bool, found: Duplicates | None = None, name: str = ""
) -> Evidence:
    """Gather what speaks against the held-out images being fresh and independent.

    `found` saves the search across the splits, in which the held-out one is called `name`.
    """
    found = found or find_duplicates({"train": train, name: heldout}, near)
    exact_across, near_across = (
        sum((pair.first_split, pair.second_split) == ("train", name) for pair in pairs)
        for pairs in (found.identical, found.near)
    )
    shared = set()
    if train.groups is not None and heldout.groups is not None:
        shared = set(train.groups) & set(heldout.groups)
    exact_within, near_within = copies_within(heldout, near)
    return Evidence(
        exact_across + exact_within, near_across + near_within, shared_groups=len(shared)
    )
