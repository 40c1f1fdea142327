"""Images that lie in two splits, exactly or nearly, and identical ones with different labels."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gda_lightning.data.images import ImageSet
from gda_lightning.data.notes import Note, some

SIDE, AXES, CANDIDATES = 16, 12, 4  # of a thumbnail; searched along; compared in full
# As shares of an image's usual distance to the nearest of a few others. Between the two, a match
# must also be far closer than the closest of a crowd, since plain shapes are alike by chance.
SURELY_NEAR, PERHAPS_NEAR, STANDS_OUT = 0.15, 0.5, 0.45
FEW, CROWD = 64, 1024
SPOKEN = {"train": "training"}


class Pair(NamedTuple):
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
        texts = []
        for pairs, are in ((self.identical, "are also"), (self.near, "look nearly the same as")):
            for (first, second), count in Counter((x[0], x[2]) for x in pairs).items():
                example = next(x for x in pairs if (x[0], x[2]) == (first, second))
                texts.append(
                    f"{count:,} of the {second} images {are} {SPOKEN.get(first, first)} images, so "
                    f"the {second} figures {'are' if pairs is self.identical else 'may be'} too "
                    f"optimistic: {example.second} and {example.first}, for one."
                )
        if pairs := self.labelled_differently:
            examples = some((f"{x.first} and {x.second}" for x in pairs), 2)
            texts.append(f"{len(pairs):,} image(s) have a twin with another label: {examples}.")
        return [Note(text, warning=True) for text in texts]


def _thumbnails(images: ImageSet) -> np.ndarray:
    """(N, h, w) grey, of mean 0 and length 1, so that brightness and contrast do not count."""
    height, width, _ = images.shape
    rows, columns = (np.unique(np.arange(SIDE) * length // SIDE) for length in (height, width))
    areas = np.outer(np.diff(rows, append=height), np.diff(columns, append=width))
    found = []
    for block in images.blocks():
        bands = np.stack([x.sum(1, np.uint32) for x in np.split(block, rows[1:], 1)], 1)
        small = (np.add.reduceat(bands, columns, 2).sum(3) / areas).astype(np.float32)
        small -= small.mean((1, 2), keepdims=True)
        found.append(small / np.maximum(np.linalg.norm(small, axis=(1, 2), keepdims=True), 1e-3))
    return np.concatenate(found)


def _distances(queries: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(2 - 2 * queries @ others.T, 0))


def _near(earlier: np.ndarray, later: np.ndarray) -> Iterator[tuple[int, int]]:
    """Rows of thumbnails that nearly match, also when mirrored."""
    from scipy.spatial import KDTree

    flat = earlier.reshape(len(earlier), -1)
    crowd = flat[:: max(1, len(flat) // CROWD)]
    few = np.unique(crowd[:: max(1, len(crowd) // FEW)], axis=0)
    if len(few) < 3 or not (typical := np.median(apart := _distances(few, few))):
        return
    # Copies among the few must not set the scale, or a set full of them would seem to have none.
    usual = np.median(np.where(apart > SURELY_NEAR * typical, apart, apart.max()).min(1))
    # Projecting only shortens distances, so a few axes rule out nearly every pair.
    axes = np.linalg.eigh(crowd.T @ crowd).eigenvectors[:, -AXES:]
    tree, found = KDTree(flat @ axes), {}
    for view in (later[:, :, ::-1], later):
        queries = view.reshape(len(view), -1)
        _, candidates = tree.query(
            queries @ axes, CANDIDATES, eps=1, distance_upper_bound=PERHAPS_NEAR * usual
        )
        for row in np.flatnonzero((candidates[:, 0] < len(flat)) & queries.any(1)).tolist():
            others = candidates[row][candidates[row] < len(flat)]
            gaps = _distances(queries[row], flat[others])
            if gaps.min() < SURELY_NEAR * usual or (
                gaps.min() < PERHAPS_NEAR * usual
                and gaps.min() < STANDS_OUT * np.sort(_distances(queries[row], crowd))[2]
            ):
                found[row] = int(others[gaps.argmin()])
    yield from ((other, row) for row, other in sorted(found.items()))


def find_duplicates(splits: dict[str, ImageSet], near: bool) -> Duplicates:
    splits = {name: images for name, images in splits.items() if len(images)}

    def pair(first: str, row: int, second: str, other: int) -> Pair:
        names = [
            f"{split}[{at}]" if (known := splits[split].names) is None else known[at]
            for split, at in ((first, row), (second, other))
        ]
        return Pair(first, names[0], second, names[1])

    hashes = {name: images.fingerprints().tolist() for name, images in splits.items()}
    found = Duplicates([], [], [])
    seen: dict[int, dict[int, tuple[str, int]]] = defaultdict(dict)
    for name, images in splits.items():
        for row, (key, label) in enumerate(zip(hashes[name], images.labels.tolist(), strict=True)):
            if twin := next((x for other, x in seen[key].items() if other != label), None):
                found.labelled_differently.append(pair(*twin, name, row))
            seen[key].setdefault(label, (name, row))
    thumbnails = {name: _thumbnails(images) for name, images in splits.items() if near}
    for first, second in combinations(splits, 2):
        rows = {key: row for row, key in enumerate(hashes[first])}
        same = {row: rows[key] for row, key in enumerate(hashes[second]) if key in rows}
        found.identical.extend(pair(first, other, second, row) for row, other in same.items())
        for other, row in _near(thumbnails[first], thumbnails[second]) if near else ():
            if row not in same:
                found.near.append(pair(first, other, second, row))
    return found
