"""Turns labels into classes: one rule to match their names, and which labels mean "no label"."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gda_lightning.data.notes import Note, quoted, remark, some, warning
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.words import MISSING_VALUE, class_key, words
from gda_lightning.errors import InputError, counted
from gda_lightning.store.limits import MAX_CLASSES

NO_CLASS = {"unlabeled", "unlabelled", "nolabel", "unsorted"}
PERHAPS_NO_CLASS = {"unknown", "unclassified", "uncategorized", "uncategorised", "todo", "tbd"}
# Programs write these for a missing value, but people also name classes so.
AMBIGUOUS_MARKS = {"NA", "nan", "NULL", "null", "-", "?", "-1"}
MIN_IMAGES_IN_A_LIKELY_CLASS = 5
MIN_IMAGES_IN_A_DUMMY_CLASS = 10


def sort_classes(names: Iterable[str]) -> list[str]:
    """Sort class names as text, or by value if all are integers."""
    names = sorted(set(names))
    are_integers = all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in names)
    return sorted(names, key=int if are_integers else str)


def match_names(labels: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """Return the class number of each label that spells a class's name, exactly or loosely."""
    exact = {name: number for number, name in enumerate(classes)}
    loose = {class_key(name): number for number, name in enumerate(classes)}
    found = {label: exact.get(label, loose.get(class_key(label))) for label in labels}
    return {label: number for label, number in found.items() if number is not None}


def is_no_label(label: str) -> bool:
    """Tell whether a label that names no class is a usual way to say that there is none."""
    return (
        label in ("", "-1") or bool(MISSING_VALUE.fullmatch(label)) or class_key(label) in NO_CLASS
    )


@dataclass(frozen=True)
class Matched:
    """Labels from elsewhere, matched to known classes.

    Attributes:
        numbers: Each row's class number, or -1 if it has no label or an unknown one.
        unknown: The labels that match no class.
        notes: How integer labels were matched, unless they are simply the classes' names.
    """

    numbers: np.ndarray
    unknown: list[str]
    notes: list[Note]


def _note_on_integers(kind: str, how: str, numbers: dict[str, int], classes: Sequence[str]) -> Note:
    pairs = some((f"{label} is '{classes[number]}'" for label, number in numbers.items()), 12)
    return remark(kind, "Integer labels are {how}: {pairs}.", how=how, pairs=pairs)


def match_labels(
    labels: np.ndarray, classes: Sequence[str], label_names: Sequence[str] | None = None
) -> Matched:
    """Match the labels of a pool or of new images to the classes of the real images.

    Labels are matched by name. Integers stand for the source's own `label_names`, if it has them.
    Otherwise, integers that are not all names count the classes from 0, if they can.
    """
    distinct = sort_classes(set(labels) - {""})
    own_names = {str(number): name for number, name in enumerate(label_names or ())}
    if all(map(str.isdecimal, classes)) and not match_names(own_names.values(), classes):
        own_names = {}  # Classes that are only numbered cannot be compared with names.
    names = {label: own_names.get(label, label) for label in distinct}
    by_name = match_names(names.values(), classes)
    number_of = {label: by_name[name] for label, name in names.items() if name in by_name}
    unknown = [x for x in distinct if x not in number_of and not is_no_label(names[x])]
    positions = {str(number): number for number in range(len(classes))}
    notes = []
    if own_names.keys() & names:
        how = "matched by the file's own class names"
        notes.append(_note_on_integers("integers_by_own_names", how, number_of, classes))
    elif unknown and {*unknown, *number_of} <= positions.keys():
        number_of, unknown = {x: positions[x] for x in distinct if x in positions}, []
        how = "taken to count the classes from 0"
        notes.append(_note_on_integers("integers_by_position", how, number_of, classes))
    elif all(map(str.isdecimal, number_of)) and not number_of.items() <= positions.items():
        how = "taken as the classes' names"
        notes.append(_note_on_integers("integers_as_names", how, number_of, classes))
    numbers = np.fromiter((number_of.get(label, -1) for label in labels), np.int64, len(labels))
    return Matched(numbers, [names[label] for label in unknown], notes)


def _could_be_a_class(mark: str, training: Counter[str], others: Collection[str]) -> bool:
    """Tell whether a mark looks like the other labels, or is about as common as they are."""
    if mark == "-1" and set(others) == {"0", "1"}:
        return True
    if mark.isupper() and any(re.fullmatch("[A-Z]{2,4}", name) for name in others):
        return True
    usual_count = np.median([training[name] for name in others] or np.inf)
    return training[mark] >= max(MIN_IMAGES_IN_A_LIKELY_CLASS, usual_count / 2)


def _missing_marks(
    labels: Collection[str], training: Counter[str], where: str, options: ReadOptions
) -> set[str]:
    """Return the labels that mean "no label". One that may just as well be a class stops it."""
    if options.unlabelled is not None:
        keys = {class_key(str(name)) for name in options.unlabelled}
        return {label for label in labels if class_key(label) in keys}
    marks = set(filter(is_no_label, labels))
    if any(not words(label) for label in set(labels) - marks):  # Beside `+`, `-` is a class.
        marks -= {"-", "?"}
    if "-2" in labels or ("1" in labels and "0" not in labels):
        marks.discard("-1")
    for mark in sorted(marks & AMBIGUOUS_MARKS & training.keys()):
        others = sorted(training.keys() - marks)
        if _could_be_a_class(mark, training, others):
            raise InputError(
                f"{where} has {counted(training[mark], 'image')} labelled '{mark}', beside "
                f"{quoted(others)}. If that is a class, use data.unlabelled=[]. If it means "
                f"no label, use data.unlabelled=[{mark}]."
            )
    return marks


def _check_spellings(training: Collection[str], where: str) -> None:
    spellings = defaultdict(list)
    for name in sorted(training):
        spellings[class_key(name)].append(name)
    for key, names in spellings.items():
        is_letter = len(key) == 1 and key.isalpha()  # `a` and `A` are two classes of handwriting.
        if len(names) > 1 and not is_letter:
            raise InputError(
                f"{where} has both {quoted(names)}. If they are one class, spell them alike. "
                "Folders that are really different classes are read with data.label=folder."
            )


def _held_out_classes(
    split: str, counts: Counter[str], training: list[str], where: str, options: ReadOptions
) -> tuple[dict[str, str], list[Note]]:
    """Return the class of each label in a held-out split. Dummy labels get none."""
    matched = match_names(counts, training)
    class_of = {x: training[matched[x]] if x in matched else x for x in counts}
    notes = []
    if respelt := [f"'{label}' as '{name}'" for label, name in class_of.items() if label != name]:
        sentence = "In the {split} split, read {pairs}."
        notes.append(remark("respelt", sentence, split=split, pairs=some(respelt, 5)))
    may_have_dummies = options.unlabelled is None
    unknown = sorted(counts.keys() - matched.keys())
    if len(counts) == 1 and len(training) > 1 and may_have_dummies:
        is_large = counts.total() >= MIN_IMAGES_IN_A_DUMMY_CLASS
        fact, fields = (
            "Every {split} image is labelled {label}",
            {"split": split, "label": [*counts]},
        )
        if unknown or (is_large and len(training) > 2):
            sentence = fact + ", so they are taken as unlabelled. data.unlabelled=[] keeps them."
            return {}, [warning("dummy_label", sentence, **fields)]
        if is_large:
            sentence = fact + ". If that is a dummy, use data.ignore."
            notes.append(warning("one_held_out_class", sentence, **fields))
    if len(unknown) == len(counts) > 1 and options.split != "none":
        raise InputError(
            f"{where} has the {split} classes {quoted(unknown)}, but the training classes "
            f"{quoted(training)}. Name them alike. If all are different classes, use "
            "data.split=none."
        )
    dummies = {x for x in unknown if may_have_dummies and PERHAPS_NO_CLASS & set(words(x))}
    if unseen := [name for name in unknown if name not in dummies]:
        sentence = "The {split} split has {classes}, of which there is no training image."
        notes.append(warning("class_not_in_training", sentence, split=split, classes=unseen))
    return {label: name for label, name in class_of.items() if name not in dummies}, notes


def _training_notes(training: Counter[str], marks: set[str], options: ReadOptions) -> list[Note]:
    notes = []
    if options.unlabelled is None:
        if marks:
            sentence = "{marks} is taken as no label. See data.unlabelled."
            notes.append(remark("missing_marks", sentence, marks=sorted(marks)))
        for name in training:
            if class_key(name) in PERHAPS_NO_CLASS:
                sentence = (
                    "'{name}' is read as a class. If it is none, use data.unlabelled=[{name}]."
                )
                notes.append(warning("doubtful_class", sentence, name=name))
    if 2 * len(training) > training.total() >= 2 * MIN_IMAGES_IN_A_DUMMY_CLASS:
        sentence = (
            "{images:,} training images have {labels:,} different labels. If those are not "
            "classes, set data.label."
        )
        notes.append(
            warning("many_labels", sentence, images=training.total(), labels=len(training))
        )
    return notes


def find_classes(
    counts: Mapping[str, Counter[str]], where: str, options: ReadOptions
) -> tuple[dict[tuple[str, str], str], list[Note]]:
    """Decide a data set's classes from the number of images with each label, by split.

    Returns:
        The class of each (split, label), without the labels that are no class; and notes.
    """
    labels = {label for of_split in counts.values() for label in of_split}
    if len(labels) > MAX_CLASSES:
        raise InputError(f"{where} has more than the limit of {MAX_CLASSES:,} classes.")
    marks = _missing_marks(labels, counts.get("train", Counter()), where, options)
    counts = {
        split: Counter({label: n for label, n in of_split.items() if label not in marks})
        for split, of_split in counts.items()
    }
    training = counts.get("train")
    if not training:
        return {(split, label): label for split in counts for label in counts[split]}, []
    if options.label != "folder":
        _check_spellings(training, where)
    notes = _training_notes(training, marks, options)
    class_of = {("train", label): label for label in training}
    for split in sorted(counts.keys() - {"train"}):
        found, its_notes = _held_out_classes(split, counts[split], sorted(training), where, options)
        class_of |= {(split, label): name for label, name in found.items()}
        notes += its_notes
    return class_of, notes
