"""Finds the columns, subfolders and file name stems whose values repeat as an id does.

A patient's id and a patient's age both repeat. What tells them apart is that images with one id
are related: they share their label, or look alike, far more often than chance would have it.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gda_lightning.data.grouping.copies import as_thumbnails
from gda_lightning.data.sources.words import (
    GROUP_WORDS,
    class_key,
    group_key,
    is_container,
    is_group_name,
    plain_split,
    words,
)

MISSING_VALUES = ("", "na", "n/a", "nan", "none", "null", "unknown", "-", "?", "-1")
SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "test", "testing")
MAX_NAME_PARTS = 6
MAX_FOLDER_DEPTH = 4
MIN_VALUES = {"column": 10, "subfolder": 3, "folder": 6, "stem": 6, "ending": 10}
MIN_NAMED_VALUES = 4
MANY_VALUES = 20
MAX_GROUP_FRACTION = 0.5
APPEARANCE_RESOLUTION = 8
MIN_RESEMBLANCE = 0.2  # This is a mean cosine, and chance gives 0.
RESEMBLANCE_SPREAD = 0.35  # The cosines of unrelated pairs have about this standard deviation.
MIN_LABEL_KAPPA = 0.5
MIN_Z_SCORE = 4

# A `site` or a `camera_id` with a few values is more likely a category than an id.
_SUBJECT_WORDS = "patient|subject|person|participant|video|clip|slide|smear|specimen|scene|wafer"
_ID_ENDING = r"( ?(id|uid|no|nr|num|number|name|code|index))?"
_SUBJECT_HEADING = re.compile(rf"({_SUBJECT_WORDS}){_ID_ENDING}")
_ID_HEADING = re.compile(rf"({GROUP_WORDS}){_ID_ENDING}|.+ u?id")
_GROUP_IN_PATH = re.compile(rf"(?<![a-z])({GROUP_WORDS}|vid|subj|pat)[\W_]?(id[\W_]?)?\d+$")
_CODE = re.compile(r"(?!\d+x\d+$)(?=.*\d)(?=.*[a-z])[\w.-]+|\d{6,}|\d+(\.\d+){3,}")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_NAME_PART = re.compile(r"[^\W_]+")


class Links(NamedTuple):
    """One reason to keep images together. Images with the same (N,) key, if it is not -1, are."""

    reason: str
    keys: np.ndarray


@dataclass(frozen=True)
class _Candidate:
    """A text for each image that may be an id. `is_named` says that it calls itself one."""

    kind: Literal["column", "subfolder", "folder", "stem", "ending"]
    reason: str
    values: Sequence[str]
    is_named: bool


class _Relation(NamedTuple):
    """What the images with one value have in common, beyond chance."""

    look_alike: bool
    share_labels: bool


def numbered(values: Sequence[str] | np.ndarray) -> np.ndarray:
    """Number texts in the order of their first appearance. The empty text gets -1."""
    numbers = {"": -1}
    return np.array([numbers.setdefault(value, len(numbers) - 1) for value in values], np.intp)


def joined(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Merge the (N,) numbered groups that share a key, and return their new numbers."""
    rows = np.flatnonzero(keys >= 0)
    size = len(groups) + keys.max(initial=0) + 1
    edges = coo_array((np.ones(len(rows)), (groups[rows], len(groups) + keys[rows])), (size, size))
    return np.unique(connected_components(edges, directed=False)[1][groups], return_inverse=True)[1]


def _column_candidates(columns: dict[str, np.ndarray]) -> Iterator[_Candidate]:
    for heading, cells in columns.items():
        keys = {cell: group_key(cell.strip()) for cell in set(cells)}
        if MIN_NAMED_VALUES <= len(keys) < len(cells):
            values = ["" if keys[cell] in MISSING_VALUES else keys[cell] for cell in cells]
            pattern = _ID_HEADING if len(keys) >= MANY_VALUES else _SUBJECT_HEADING
            is_named = bool(pattern.fullmatch(" ".join(words(heading))))
            yield _Candidate("column", f"the same {heading}", values, is_named)


def _names_groups(values: Sequence[str]) -> bool:
    """Tell whether most values end as `patient_12` or `video3` does."""
    distinct = set(values) - {""}
    return 2 * sum(bool(_GROUP_IN_PATH.search(value)) for value in distinct) > len(distinct)


def _folder_candidates(paths: Sequence[str], class_names: Sequence[str]) -> Iterator[_Candidate]:
    """Yield the folders at each depth, leaving out those that name the class or the split."""
    places = list(zip(map(posixpath.dirname, paths), class_names, strict=True))
    folders, is_within_class = {}, {}
    for place in set(places):
        parts = [part for part in place[0].split("/") if part and not plain_split(part)]
        keys = list(map(class_key, parts))
        above, below = parts, []
        if class_key(place[1]) in keys:
            at = keys.index(class_key(place[1]))
            above, below = parts[:at], parts[at + 1 :]
        # Above the classes, `part_2` is a piece of a download. Within one, it may be a workpiece.
        above = [part for part in above if not is_container(part)]
        below = [part for part in below if is_group_name(part) or not is_container(part)]
        folders[place], is_within_class[place] = list(map(group_key, above + below)), bool(below)
    for depth in range(1, MAX_FOLDER_DEPTH + 1):
        deep = {place for place, parts in folders.items() if len(parts) >= depth}
        values = ["/".join(folders[place][:depth]) if place in deep else "" for place in places]
        kind: Literal["subfolder", "folder"] = "folder"
        if all(is_within_class[place] for place in deep):
            kind = "subfolder"
        yield _Candidate(kind, f"the same {kind}", values, _names_groups(values))


def _without_counters(values: list[str], names: Sequence[str], labels: np.ndarray) -> list[str]:
    """Keep the values that differently named files of one class share, unlike `7_cat`, `7_dog`."""
    files = Counter(
        (value, label) for value, label, _ in set(zip(values, labels, names, strict=True))
    )
    shared = {value for (value, _), count in files.items() if count > 1}
    if _names_groups(values):
        shared = {value for value, name in zip(values, names, strict=True) if value != name}
    return [value if value in shared else "" for value in values]


def _name_candidates(names: Sequence[str], labels: np.ndarray) -> Iterator[_Candidate]:
    """Yield the first few parts of the file names, and their last ones, as in `flipped_leaf7`."""
    parts = [[x for x in _NAME_PART.findall(name) if x not in SPLIT_NAMES] for name in names]
    names = ["_".join(of_name) for of_name in parts]
    longest = min(MAX_NAME_PARTS, max(map(len, parts)))
    stems = [["_".join(of_name[:count]) for of_name in parts] for count in range(1, longest)]
    stems.append(["_".join(of_name[:-1] or of_name) for of_name in parts])
    stems.append([re.sub(r"(?<=\d)[a-z]+\d*$", "", name) for name in names])
    for values in stems:
        values = _without_counters(values, names, labels)
        yield _Candidate("stem", "the same stem of the file name", values, _names_groups(values))
    for count in range(1, min(3, longest)):
        values = _without_counters(["_".join(x[-count:]) for x in parts], names, labels)
        yield _Candidate("ending", "the same end of the file name", values, _names_groups(values))


def _appearance(thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return (N, D) unit vectors of how each image differs from its class, at any exposure."""
    small = as_thumbnails(thumbnails, min(APPEARANCE_RESOLUTION, thumbnails.shape[1]))
    vectors = small.reshape(len(small), -1).astype(np.float32)
    vectors -= vectors.mean(1, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-3
    for label in np.unique(labels):
        vectors[labels == label] -= vectors[labels == label].mean(0)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-3)


class _Evidence:
    """Tests whether the images that share a value are related."""

    def __init__(self, thumbnails: np.ndarray, labels: np.ndarray) -> None:
        self._labels = labels
        self._appearance = _appearance(thumbnails, labels)
        self._shuffled = np.random.RandomState(0).permutation(len(labels))

    def pairs(self, keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return (P, 2) rows that share a key and lie in different groups."""
        rows = self._shuffled[keys[self._shuffled] >= 0]
        _, firsts = np.unique(keys[rows] * len(keys) + groups[rows], return_index=True)
        rows = rows[np.sort(firsts)]
        rows = rows[np.argsort(keys[rows], kind="stable")]
        return np.stack([rows[:-1], rows[1:]], 1)[keys[rows[:-1]] == keys[rows[1:]]]

    def look_alike(self, pairs: np.ndarray) -> bool:
        if not len(pairs):
            return False
        cosine = (self._appearance[pairs[:, 0]] * self._appearance[pairs[:, 1]]).sum(1).mean()
        noise = RESEMBLANCE_SPREAD / np.sqrt(len(pairs))
        return bool(cosine > max(MIN_RESEMBLANCE, MIN_Z_SCORE * noise))

    def share_labels(self, pairs: np.ndarray) -> bool:
        if not len(pairs):
            return False
        chance = np.square(np.bincount(self._labels) / len(self._labels)).sum()
        excess = np.mean(self._labels[pairs[:, 0]] == self._labels[pairs[:, 1]]) - chance
        noise = np.sqrt(chance * (1 - chance) / len(pairs))
        return bool(excess > max(MIN_LABEL_KAPPA * (1 - chance), MIN_Z_SCORE * noise))

    def is_measurement(self, values: Sequence[str]) -> bool:
        """Tell whether the values are numbers, and close ones share labels too, as scores do."""
        rows = {value: row for row, value in enumerate(values) if value}
        if not all(map(_NUMBER.fullmatch, rows)):
            return False
        ascending = [rows[value] for value in sorted(rows, key=float)]
        return self.share_labels(np.array(list(pairwise(ascending))))


def _keys(candidate: _Candidate, labels: np.ndarray, is_training: np.ndarray) -> np.ndarray:
    """Number the values, except a placeholder that most images have, or a whole class's name."""
    keys = numbered(candidate.values)
    keys[np.bincount(keys + 1)[keys + 1] > MAX_GROUP_FRACTION * len(keys)] = -1
    if not candidate.is_named:
        trained_keys, labels = keys[is_training], labels[is_training]
        cells = np.unique(trained_keys * len(keys) + labels, return_inverse=True)[1]
        fills_class = np.bincount(cells)[cells] > np.maximum(1, 0.9 * np.bincount(labels)[labels])
        keys[np.isin(keys, trained_keys[fills_class])] = -1
    return keys


def _has_enough_values(candidate: _Candidate, keys: np.ndarray, is_training: np.ndarray) -> bool:
    needed = MIN_VALUES[candidate.kind]
    if candidate.is_named:
        needed = min(needed, MIN_NAMED_VALUES)
    return _count(keys) >= needed and _count(keys[is_training]) > 1


def _count(keys: np.ndarray) -> int:
    return len(np.unique(keys[keys >= 0]))


def _can_be_split(groups: np.ndarray, labels: np.ndarray, groups_per_class: int) -> bool:
    """Tell whether no group dominates, and most images' classes have this many groups."""
    counts = np.bincount(np.unique(labels * len(labels) + groups) // len(labels))
    is_small = np.bincount(groups).max() <= MAX_GROUP_FRACTION * len(groups)
    return bool(is_small and np.median(counts[labels]) >= groups_per_class)


def _numbering_restarts(paths: Sequence[str], labels: np.ndarray, splits: np.ndarray) -> bool:
    """Tell whether the given splits reuse each other's file names, as when each counts from 1."""
    names = defaultdict(set)
    for path, label, split in zip(paths, labels, splits, strict=True):
        names[split].add((label, *(part for part in path.split("/") if not plain_split(part))))
    smallest = min(names.values(), key=len)
    reused = smallest & set().union(*(x for x in names.values() if x is not smallest))
    return 2 * len(reused) > len(smallest)


def _is_id(
    candidate: _Candidate, keys: np.ndarray, relation: _Relation, has_finer_id: bool
) -> bool:
    """Tell whether to group by these values. In doubt, their form decides."""
    has_many_values = _count(keys) >= MANY_VALUES
    if candidate.is_named or candidate.kind == "subfolder":
        return True
    if candidate.kind == "ending":
        return relation.look_alike  # Labels say nothing: only the largest class counts so high.
    if has_finer_id and candidate.kind == "column" and not has_many_values:
        return False  # Patients are what matters, though each hospital has its own look.
    if relation.look_alike or relation.share_labels:
        return True
    if has_finer_id or not has_many_values:
        return False
    distinct = set(candidate.values) - {""}
    codes = [value for value in distinct if _CODE.fullmatch(value)]
    return candidate.kind != "column" or 2 * len(codes) > len(distinct)


def find_identifiers(
    columns: dict[str, np.ndarray],
    paths: Sequence[str] | None,
    labels: np.ndarray,
    classes: Sequence[str],
    splits: np.ndarray,
    thumbnails: np.ndarray,
    known: np.ndarray,
) -> list[Links]:
    """Return the ids among the columns and paths.

    An id that is in doubt links images only within one of the user's splits. It then costs a
    little precision, and never costs training images.

    Args:
        splits: The number of the user's split that holds each image, from 0 for training.
        thumbnails: (N, S, S, C) uint8.
        known: The numbers of the groups that the user gave. An id has to add to them.
    """
    candidates = list(_column_candidates(columns))
    if paths is not None:
        names = [posixpath.splitext(posixpath.basename(path))[0].casefold() for path in paths]
        candidates += _folder_candidates(paths, [classes[label] for label in labels])
        candidates += _name_candidates(names, labels)
    keyed = [(candidate, _keys(candidate, labels, splits == 0)) for candidate in candidates]
    keyed = [item for item in keyed if _has_enough_values(*item, splits == 0)]
    if not keyed:
        return []
    # Finer ids come first. An age then gets no credit for being the same within a patient.
    keyed.sort(key=lambda item: (not item[0].is_named, -_count(item[1])))
    evidence, groups, found = _Evidence(thumbnails, labels), known, []
    restarts = paths is not None and splits.any() and _numbering_restarts(paths, labels, splits)
    for candidate, keys in keyed:
        pairs = evidence.pairs(keys, groups)
        relation = _Relation(evidence.look_alike(pairs), evidence.share_labels(pairs))
        has_finer_id = _count(groups) < len(groups)
        if not len(pairs) or not _is_id(candidate, keys, relation, has_finer_id):
            continue
        if candidate.kind == "column":
            is_sure = relation.share_labels and not evidence.is_measurement(candidate.values)
            is_sure = is_sure or candidate.is_named or relation.look_alike
        else:
            is_sure = (candidate.is_named or relation.share_labels) and not restarts
            is_sure = is_sure or evidence.look_alike(evidence.pairs(keys, splits))
        if not is_sure:
            keys = np.where(keys < 0, -1, keys * (splits.max() + 1) + splits)
        merged = joined(groups, keys)
        groups_per_class = 2 if candidate.is_named or relation.look_alike else 3
        if merged.max() < groups.max() and _can_be_split(merged, labels, groups_per_class):
            groups = merged
            found.append(Links(candidate.reason, keys))
    return found
