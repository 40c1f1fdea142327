"""One list of classes for all splits, and the labels that are no class at all."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from gda_lightning.data.notes import Note, quoted
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.words import class_key, words
from gda_lightning.errors import InputError
from gda_lightning.store.limits import MAX_CLASSES

NO_CLASS = {"unlabeled", "unlabelled", "nolabel", "unsorted"}
# As programs spell a missing value. `Na` is sodium, and `na` a syllable.
MISSING = re.compile(r"NA|<NA>|NaN|nan|NULL|null|(?i:#?n/a)|#[A-Z/0]+[!?]|[-?]")
PERHAPS_NO_CLASS = {"unknown", "unclassified", "uncategorized", "uncategorised", "todo", "tbd"}
FEWEST_IN_A_DUMMY_CLASS = 10


@dataclass(frozen=True)
class Classes:
    """`of` gives the class for a split's label. It lacks the labels that are no class."""

    of: dict[tuple[str, str], str]
    notes: list[Note]


def in_order(names: Iterable[str]) -> list[str]:
    names = sorted(set(names))
    numbered = all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in names)
    return sorted(names, key=int if numbered else str)


def numbered(labels: Iterable[str | None], classes: Iterable[str]) -> np.ndarray:
    """Each label's place among the classes. Rows that will be left out get 0."""
    number_of: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    return np.array([number_of.get(label, 0) for label in labels], np.int64)


def _meaningless(names: Collection[str], options: ReadOptions) -> set[str]:
    if options.unlabelled is not None:
        keys = {class_key(str(name)) for name in options.unlabelled or ()}
        return {name for name in names if class_key(name) in keys}
    marks = set(filter(MISSING.fullmatch, names))
    if any(not words(name) for name in set(names) - marks):  # `-` beside `+` is a class.
        marks -= {"-", "?"}
    # -1 beside 1 is a class, and beside 0, 1, 2 it is the usual mark for none.
    if "-2" not in names and ("1" not in names or "0" in names):
        marks.add("-1")
    return {name for name in names if name in marks or class_key(name) in NO_CLASS}


def _check_spellings(training: Collection[str], where: str) -> None:
    spellings = defaultdict(list)
    for name in sorted(training):
        spellings[class_key(name)].append(name)
    for key, names in spellings.items():
        if len(names) > 1 and not (len(key) == 1 and key.isalpha()):  # `a` and `A` are two letters.
            raise InputError(
                f"{where} has both {quoted(names)}. If they are one class, spell them alike. "
                "Folders that are really different classes are read with data.label=folder."
            )


def _held_out(
    split: str, counts: Counter[str], training: Collection[str], where: str, options: ReadOptions
) -> tuple[dict[str, str], list[Note]]:
    """Matches a held-out split's labels to the training classes."""
    by_key, notes = {class_key(name): name for name in sorted(training)}, []
    found = {x: x if x in training else by_key.get(class_key(x), x) for x in counts}
    if changed := [f"'{x}' as '{name}'" for x, name in found.items() if x != name]:
        notes.append(Note(f"In the {split} split, read {', '.join(changed[:5])}."))
    keep = options.unlabelled is not None
    strangers = sorted(set(found.values()) - set(training))
    if len(counts) == 1 and len(training) > 1 and not keep:
        many = counts.total() >= FEWEST_IN_A_DUMMY_CLASS
        said = f"Every {split} image is labelled {quoted(counts)}"
        if strangers or (many and len(training) > 2):
            text = f"{said}, so they are taken as unlabelled. data.unlabelled=[] keeps them."
            return {}, [Note(text, warning=True)]
        if many:
            notes.append(Note(f"{said}. If that is a dummy, use data.ignore.", warning=True))
    if strangers and len(strangers) == len(counts) > 1 and options.split != "none":
        raise InputError(
            f"{where} has the {split} classes {quoted(strangers)}, but the training classes "
            f"{quoted(sorted(training))}. Name them alike. If all are different classes, use "
            "data.split=none."
        )
    dummies = {x for x in strangers if not keep and PERHAPS_NO_CLASS & set(words(x))}
    if unseen := [name for name in strangers if name not in dummies]:
        text = f"The {split} split has {quoted(unseen)}, of which there is no training image."
        notes.append(Note(text, warning=True))
    return {label: name for label, name in found.items() if name not in dummies}, notes


def settle_classes(counts: Mapping[str, Counter[str]], where: str, options: ReadOptions) -> Classes:
    """`counts` has the images of each label, by split."""
    names = {name for found in counts.values() for name in found}
    if len(names) > MAX_CLASSES:
        raise InputError(f"{where} has more than the limit of {MAX_CLASSES:,} classes.")
    none = _meaningless(names, options)
    counts = {x: Counter({k: n for k, n in c.items() if k not in none}) for x, c in counts.items()}
    of = {(split, name): name for split, found in counts.items() for name in found}
    if not (training := counts.get("train")):
        return Classes(of, [])
    notes, chosen = [], options.unlabelled is not None
    if options.label != "folder":
        _check_spellings(training, where)
    if none and not chosen:
        notes.append(Note(f"{quoted(sorted(none))} is taken as no label. See data.unlabelled."))
    if not chosen and (odd := [x for x in training if class_key(x) in PERHAPS_NO_CLASS]):
        text = f"'{odd[0]}' is read as a class. If it is none, use data.unlabelled=[{odd[0]}]."
        notes.append(Note(text, warning=True))
    if 2 * len(training) > training.total() >= 2 * FEWEST_IN_A_DUMMY_CLASS:
        text = f"{training.total():,} training images have {len(training):,} different labels."
        notes.append(Note(f"{text} If those are not classes, set data.label.", warning=True))
    of = {("train", name): name for name in training}
    for split in sorted(counts.keys() - {"train"}):
        found, said = _held_out(split, counts[split], training, where, options)
        of |= {(split, label): name for label, name in found.items()}
        notes += said
    return Classes(of, notes)
