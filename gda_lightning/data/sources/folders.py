"""What the folders say of the images in them: their split, and their class."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from gda_lightning.data.notes import Note, quoted, some
from gda_lightning.data.sources.words import (
    SPLITS,
    UNLABELLED,
    class_key,
    is_container,
    is_group_name,
    plain_split,
    split_in,
    without_split,
)

Folder = tuple[str, ...]
OUTSIDE = "outside"  # stands for the split of a folder that lies beside the split folders


@dataclass
class FolderLayout:
    """For the folders that hold images.

    Attributes:
        doubt: Why the classes cannot be trusted, and how to settle it. A table may do so too.
    """

    splits: dict[Folder, str] = field(default_factory=dict)
    labels: dict[Folder, str] = field(default_factory=dict)
    doubt: str | None = None
    notes: list[Note] = field(default_factory=list)


def folder_of(place: str) -> Folder:
    return tuple(place.split("/")[:-1])


def _children(folders: Collection[Folder]) -> dict[Folder, dict[str, bool]]:
    """Each folder's subfolders, and whether those have subfolders in turn."""
    children: dict[Folder, dict[str, bool]] = defaultdict(dict)
    for folder in folders:
        for depth, name in enumerate(folder):
            found = children[folder[:depth]]
            found[name] = found.get(name, False) or len(folder) > depth + 1
    return children


def _are_splits(children: dict[str, bool]) -> bool:
    """A `train` beside `car` and `bus` is a class, and so is `test_tube`."""
    named = {name: split for name in children if (split := split_in(name)[0])}
    trains = [name for name, split in named.items() if split == "train"]
    if len(trains) == len(named):
        return any(
            (children[name] and plain_split(name)) or (len(children) == 1 and children[name])
            for name in trains
        )
    return bool(trains) and (
        any(children[name] for name in trains)
        or 2 * len(named) > len(children)
        or all(map(plain_split, named))
    )


def _split_levels(children: dict[Folder, dict[str, bool]]) -> list[Folder]:
    """The outermost folders that hold split folders: one, or as in `cat/train` one per class."""
    levels = [parent for parent, below in children.items() if _are_splits(below)]
    depth = min(map(len, levels), default=0)
    levels = [level for level in levels if len(level) == depth]
    if len(levels) > 1:  # A rare class may lack a split.
        return [x for x in children if len(x) == depth and any(map(plain_split, children[x]))]
    return levels


def _doubt_about_splits(
    layout: FolderLayout,
    children: dict[Folder, dict[str, bool]],
    levels: list[Folder],
    rests: dict[Folder, Folder],
) -> str | None:
    depth = len(levels[0])
    if len(levels) > 1 and len({x[depth] for x in rests.values() if x[depth:]} - {"images"}) > 1:
        return (
            f"{quoted(sorted('/'.join(x) for x in levels))} each hold split folders with "
            "subfolders. Give one of them as data.path, or say which folders are the classes: "
            "data.label=folder for these, data.label=subfolder for the innermost"
        )
    outside = sorted(
        {x[: depth + 1] for x, split in layout.splits.items() if x and split == OUTSIDE}
    )
    if set(layout.splits.values()) == {"train", OUTSIDE} and (
        len(outside) > 1 or any(folder in children for folder in outside)
    ):
        return (
            f"one folder is named as the training split, but {quoted(map('/'.join, outside))} "
            "as none. Rename it to val or test, leave it out with data.ignore, or make all of "
            "them classes with data.split=none data.label='^([^/]+)/'"
        )
    return None


def _cut_splits(folders: Collection[Folder], layout: FolderLayout) -> dict[Folder, Folder]:
    """Fill in the splits. Returns what remains of each folder's path to name its class."""
    children = _children(folders)
    if not (levels := _split_levels(children)):
        return {folder: folder for folder in folders}
    depth, parents = len(levels[0]), set(levels)
    trains = {name for x in levels for name in children[x] if split_in(name)[0] == "train"}
    divided = {
        (*x, name) for x in levels for name in trains if _are_splits(children.get((*x, name), {}))
    }
    rests, labelled = {}, defaultdict(set)
    for folder in folders:
        at = depth + (folder[: depth + 1] in divided)  # as in training/train and training/val
        inside = folder[:depth] in parents and len(folder) > at
        split, said = split_in(folder[at]) if inside else (None, "")
        layout.splits[folder] = split or OUTSIDE
        if split and split != UNLABELLED:
            if rest := folder[at + 1 :]:
                labelled[split].add(folder[at])
            elif said and len(trains) > 1:
                rest = (without_split(folder[at]),)  # cats_train beside dogs_train
            rests[folder] = folder[:depth] + rest if len(levels) > 1 else rest
    layout.doubt = _doubt_about_splits(layout, children, levels, rests)
    for split, names in labelled.items():
        if len(names) > 1:
            layout.doubt = (
                f"{quoted(sorted(names))} each name the {split} split. Rename one, or leave it "
                f"out with data.ignore={max(names)}/"
            )
    return rests


def _class_depth(rests: Counter[Folder], known: Collection[str]) -> int:
    """How many wrapping folders lie above the classes, as in `seg_train/seg_train/forest`."""
    depth = 0
    while len(names := {rest[depth] for rest in rests if rest[depth:]}) == 1:
        deeper = sum(n if rest[depth + 1 :] else -n for rest, n in rests.items() if rest[depth:])
        if deeper <= 0 or class_key(names.pop()) in known:
            break
        depth += 1
    return depth


def _check_classes(rests: Collection[Folder], layout: FolderLayout) -> None:
    """`rests` are the training folders, from the supposed class down."""
    classes = sorted({rest[0] for rest in rests})
    inner = Counter(name for _, name in {x[:2] for x in rests if x[1:] and not is_container(x[1])})
    nested = {x[0] for x in rests if x[1:]} - {x[0] for x in rests if not x[1:]}
    choice = "data.label=folder takes the outer ones as classes, data.label=subfolder the innermost"
    if held_out := [x[0] for x in rests if x[1:] and plain_split(x[0]) in ("validation", "test")]:
        layout.doubt = (
            f"'{held_out[0]}' is a split folder, but there is no 'train' with class folders. "
            "Give the training images' folder as data.path, or use data.label=subfolder"
        )
    elif odd := [name for name in classes if is_container(name) or is_group_name(name)]:
        layout.doubt = (
            f"{quoted(odd)} would be a class, but is not named like one. Give a table of labels "
            f"(data.label names its column), or leave it out with data.ignore; {choice}"
        )
    elif (
        len(inner) > 1
        and all(rest[1:] for rest in rests)
        and 2 * sum(count > 1 for count in inner.values()) > len(inner)
        and not all(map(is_group_name, inner))
    ):
        layout.doubt = (
            f"{quoted(classes)} hold the same subfolders, {quoted(sorted(inner))}, so either "
            f"could be the classes. Name splits train, val and test. Otherwise {choice}"
        )
    elif len(inner) > 1 and len(nested) == 1 and (len(classes) == 2 or inner.keys() & classes):
        layout.doubt = (
            f"only {quoted(nested)} among {quoted(classes)} holds subfolders "
            f"({some(sorted(inner))}), which may be the classes. Give it as data.path, or leave "
            f"it out with data.ignore. Otherwise {choice}"
        )
    elif len(inner) > 1:
        layout.notes.append(
            Note(
                f"The class folders' subfolders ({some(sorted(inner))}) are read as one. If each "
                "is a patient, part or scene, use data.group=subfolder; if each is a class, "
                "data.label=subfolder.",
                warning=True,
            )
        )


def _without_unlabelled(
    rests: dict[Folder, Folder], known: Collection[str]
) -> dict[Folder, Folder]:
    """Such as `to_predict`, `val/images`, or a loose `test` beside the class folders."""
    names = {rest[0] for rest in rests.values()}
    dropped = {
        name
        for name in names
        if class_key(name) not in known
        and (
            split_in(name)[0] == UNLABELLED
            or plain_split(name) in ("validation", "test")
            or (len(names) == 1 and (is_container(name) or plain_split(name)))
        )
    }
    return {folder: rest for folder, rest in rests.items() if rest[0] not in dropped}


def read_folders(
    counts: Counter[Folder], at_face_value: bool, keep_unlabelled: bool = False
) -> FolderLayout:
    """`counts` are the images in each folder. `at_face_value` doubts no class's name."""
    layout = FolderLayout()
    rests = _cut_splits(counts, layout)
    if at_face_value and layout.doubt and "data.label=folder" in layout.doubt:
        layout.doubt = None
    known: set[str] = set()
    for split in SPLITS:
        mine = {x: rest for x, rest in rests.items() if layout.splits.get(x, "train") == split}
        labelled = {
            x: rest for x, rest in mine.items() if rest and split_in(rest[0])[0] != UNLABELLED
        }
        depth = _class_depth(
            Counter({rest: counts[x] for x, rest in (labelled or mine).items()}), known
        )
        mine = {
            x: rest[depth:]
            for x, rest in (labelled if depth and labelled else mine).items()
            if rest[depth:]
        }
        if not at_face_value:
            if (
                split == "train"
                and len({rest[0] for rest in mine.values()}) > 1
                and not layout.doubt
            ):
                _check_classes(mine.values(), layout)
            if not (keep_unlabelled and split == "train"):
                mine = _without_unlabelled(mine, known)
        names = {rest[0] for rest in mine.values()}
        if layout.splits and len(names) > 1 and all(split_in(x)[0] == split for x in names):
            mine = {x: (without_split(rest[0]),) for x, rest in mine.items()}  # train/cat_train
        layout.labels |= {folder: rest[0] for folder, rest in mine.items()}
        known = known or {class_key(rest[0]) for rest in mine.values()}
    return layout
