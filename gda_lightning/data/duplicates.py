"""Reports images that lie in two splits, and identical ones with different labels.

A user's copies are grouped before the split, so only `data.group=none`, the built-in sets and
splits made in Python can have any.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from gda_lightning.data.grouping.copies import find_originals
from gda_lightning.data.images import ImageSet
from gda_lightning.data.notes import Note, some, warning


class Pair(NamedTuple):
    """The splits and names of two images."""

    first_split: str
    first: str
    second_split: str
    second: str


@dataclass(frozen=True)
class Duplicates:
    """In `identical` and `near`, an image of the later split stands in one pair at most."""

    identical: list[Pair]
    near: list[Pair]
    labelled_differently: list[Pair]

    def notes(self) -> list[Note]:
        notes = []
        for pairs, noun in ((self.identical, "exact"), (self.near, "near")):
            by_splits = Counter((pair.first_split, pair.second_split) for pair in pairs)
            for (first, second), count in by_splits.items():
                pair = next(x for x in pairs if (x.first_split, x.second_split) == (first, second))
                sentence = (
                    f"The {second} figures are too optimistic: the {first} split has {noun} copies "
                    f"of {{count:{second} image}}, such as {{copy}} of {{image}}."
                )
                fields = {"count": count, "copy": pair.first, "image": pair.second}
                notes.append(warning(f"{noun}_copies", sentence, **fields))
        if self.labelled_differently:
            sentence = "Identical images have different labels in {count:case}: {examples}."
            count = len(self.labelled_differently)
            examples = some((f"{x.first} and {x.second}" for x in self.labelled_differently), 2)
            notes.append(warning("labelled_differently", sentence, count=count, examples=examples))
        return notes


def _near_rows(first: ImageSet, second: ImageSet) -> dict[int, int]:
    """Map each row of `second` that has a near copy in `first` to that copy's row."""
    originals = find_originals(second.images, first.blocks()).tolist()
    return {original: row for row, original in enumerate(originals) if original >= 0}


def find_duplicates(splits: dict[str, ImageSet], near: bool) -> Duplicates:
    """Compare every two splits. Only with `near` does that go beyond exact copies."""
    splits = {name: images for name, images in splits.items() if len(images)}

    def name_of(split: str, row: int) -> tuple[str, str]:
        names = splits[split].names
        return split, f"{split}[{row}]" if names is None else names[row]

    hashes = {name: images.fingerprints().tolist() for name, images in splits.items()}
    found = Duplicates([], [], [])
    seen: dict[int, dict[int, tuple[str, str]]] = defaultdict(dict)
    for name, images in splits.items():
        for row, (key, label) in enumerate(zip(hashes[name], images.labels.tolist(), strict=True)):
            twins = [image for other, image in seen[key].items() if other != label]
            if twins:
                found.labelled_differently.append(Pair(*twins[0], *name_of(name, row)))
            seen[key].setdefault(label, name_of(name, row))
    for first, second in combinations(splits, 2):
        rows = {key: row for row, key in enumerate(hashes[first])}
        same = {row: rows[key] for row, key in enumerate(hashes[second]) if key in rows}
        alike = _near_rows(splits[first], splits[second]) if near else {}
        for row, other in sorted((alike | same).items()):
            pairs = found.identical if row in same else found.near
            pairs.append(Pair(*name_of(first, other), *name_of(second, row)))
    return found
