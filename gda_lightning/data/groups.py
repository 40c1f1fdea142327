"""Keeps each patient, part or scene within one split."""

from itertools import combinations

import numpy as np

from gda_lightning.data.images import ImageSet
from gda_lightning.data.notes import quoted
from gda_lightning.engine.seeding import lasting_permutation
from gda_lightning.errors import InputError


def check_apart(splits: dict[str, ImageSet]) -> None:
    groups = {name: set(x.groups) for name, x in splits.items() if x.groups is not None}
    for first, second in combinations(groups, 2):
        if shared := sorted(groups[first] & groups[second]):
            raise InputError(
                f"{len(shared):,} group(s) lie in both the {first} and the {second} split: "
                f"{quoted(shared)}. Move each into one, or have all images split afresh by group "
                "with data.split=none."
            )


def held_out_groups(
    images: ImageSet, count: int, most: int | None, seed: int, purpose: str
) -> np.ndarray:
    """Marks whole groups of about `count` images, stratified as far as the groups allow.

    In a seeded order, a group is taken if that brings the classes' counts nearer their shares.
    No class loses its last training image.
    """
    assert images.groups is not None
    names, group_of = np.unique(images.groups.astype(str), return_inverse=True)
    totals = np.bincount(images.labels)
    wanted, held = totals * count / max(1, len(images)), np.zeros_like(totals)
    by_group = np.split(
        images.labels[np.argsort(group_of, kind="stable")], np.bincount(group_of).cumsum()[:-1]
    )
    taken, room, refused = np.zeros(len(names), bool), len(images) if most is None else most, []
    for group in lasting_permutation(len(names), seed, purpose, "groups") if count else ():
        labels, added = np.unique(by_group[group], return_counts=True)
        if added.sum() > room or (held[labels] + added == totals[labels]).any():
            continue
        # The change in the sum over classes of (held - wanted)^2 / total.
        harm = (added * (2 * (held[labels] - wanted[labels]) + added) / totals[labels]).sum()
        if harm < 0:
            held[labels] += added
            taken[group], room = True, room - added.sum()
        else:
            refused.append((harm, group))
    for _, group in sorted(refused):  # A large group is better than a class never measured.
        labels, added = np.unique(by_group[group], return_counts=True)
        needed = not taken.any() or ((held[labels] == 0) & (wanted[labels] >= 1)).all()
        if needed and added.sum() <= room and (held[labels] + added < totals[labels]).all():
            held[labels] += added
            taken[group], room = True, room - added.sum()
    if purpose == "test" and not taken.any():
        raise InputError(
            f"data.group gives {len(names):,} group(s), {quoted(names)}, and none can be held out "
            "without taking a whole class from training. Each class needs several groups."
        )
    return taken[group_of]
