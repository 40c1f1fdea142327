"""Works out each folder's split and class from the names and the nesting of the folders."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from gda_lightning.data.notes import Note, quoted, remark, some
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.words import (
    EVERYDAY_SPLIT_WORDS,
    NO_SPLIT,
    SPLITS,
    UNLABELLED,
    class_key,
    is_container,
    is_group_name,
    plain_split,
    split_in,
    without_split,
)

Folder = tuple[str, ...]  # The names along a path.
Subfolders = dict[str, bool]  # A folder's subfolders, and whether each has subfolders in turn.
HELD_OUT = ("validation", "test")


@dataclass
class FolderLayout:
    """The split and the class of the folders that hold images.

    Attributes:
        splits: It is empty if there are no split folders.
        doubt: Why the classes cannot be trusted, and how to settle that. A table may settle it too.
    """

    splits: dict[Folder, str] = field(default_factory=dict)
    labels: dict[Folder, str] = field(default_factory=dict)
    doubt: str | None = None
    notes: list[Note] = field(default_factory=list)

    @property
    def has_classes(self) -> bool:
        """Whether the folders alone would do for training."""
        in_training = (x for x in self.labels if self.splits.get(x, "train") == "train")
        return len({self.labels[folder] for folder in in_training}) > 1 and not self.doubt


def folder_of(path: str) -> Folder:
    return tuple(path.split("/")[:-1])


def _subfolders(folders: Collection[Folder]) -> dict[Folder, Subfolders]:
    tree: dict[Folder, Subfolders] = defaultdict(dict)
    for folder in folders:
        for depth, name in enumerate(folder):
            siblings = tree[folder[:depth]]
            siblings[name] = siblings.get(name, False) or len(folder) > depth + 1
    return tree


def _are_splits(siblings: Subfolders) -> bool:
    """Tell split folders from classes such as `train` beside `bus`, or `test_tube`."""
    split_names = [name for name in siblings if split_in(name)[0]]
    train_names = [name for name in split_names if split_in(name)[0] == "train"]
    if len(train_names) == len(split_names):
        return any(siblings[x] and (plain_split(x) or len(siblings) == 1) for x in train_names)
    return bool(train_names) and (
        any(siblings[name] for name in train_names)
        or 2 * len(split_names) > len(siblings)
        or all(map(plain_split, split_names))
    )


def _parents_of_splits(tree: dict[Folder, Subfolders]) -> list[Folder]:
    """Return the outermost folders that hold split folders: one, or one for each class."""
    parents = [folder for folder, siblings in tree.items() if _are_splits(siblings)]
    depth = min(map(len, parents), default=0)
    parents = [folder for folder in parents if len(folder) == depth]
    if len(parents) > 1:  # A rare class may lack a split.
        return [x for x in tree if len(x) == depth and any(map(plain_split, tree[x]))]
    return parents


def _doubt_about_splits(
    splits: dict[Folder, str],
    tree: dict[Folder, Subfolders],
    parents: list[Folder],
    class_paths: Collection[Folder],
    options: ReadOptions,
) -> str | None:
    depth, label_key = len(parents[0]), options.key("label")
    inner_names = {path[depth] for path in class_paths if path[depth:]} - {"images"}
    if len(parents) > 1 and len(inner_names) > 1 and options.label != "folder":
        return (
            f"{quoted(sorted(map('/'.join, parents)))} each hold split folders with subfolders. "
            f"Give one of them as {options.path_key}, or say which folders are the classes: "
            f"{label_key}=folder for these, {label_key}=subfolder for the innermost"
        )
    outside = sorted({x[: depth + 1] for x, split in splits.items() if x and split == NO_SPLIT})
    may_be_a_split = len(outside) > 1 or any(folder in tree for folder in outside)
    if set(splits.values()) == {"train", NO_SPLIT} and may_be_a_split:
        return (
            f"one folder is named as the training split, but {quoted(map('/'.join, outside))} "
            f"as none. Rename it to val or test, leave it out with {options.key('ignore')}, or "
            f"make all of them classes with {options.key('split')}=none {label_key}='^([^/]+)/'"
        )
    return None


def _find_splits(
    folders: Collection[Folder], options: ReadOptions
) -> tuple[FolderLayout, dict[Folder, Folder]]:
    """Find the split folders. Also return the part of each path that is left to name a class."""
    tree, layout = _subfolders(folders), FolderLayout()
    parents = _parents_of_splits(tree)
    if not parents:
        return layout, {folder: folder for folder in folders}
    depth, parent_set = len(parents[0]), set(parents)
    train_names = {name for x in parents for name in tree[x] if split_in(name)[0] == "train"}
    # A training folder may be split again, as in training/train and training/val.
    split_again = {
        (*parent, name)
        for parent in parents
        for name in train_names
        if _are_splits(tree.get((*parent, name), {}))
    }
    class_paths, names_of_split = {}, defaultdict(set)
    for folder in folders:
        level = depth + 1 if folder[: depth + 1] in split_again else depth
        is_inside = folder[:depth] in parent_set and len(folder) > level
        split, other_words = split_in(folder[level]) if is_inside else (None, "")
        layout.splits[folder] = split or NO_SPLIT
        if split and split != UNLABELLED:
            below = folder[level + 1 :]
            if below:
                names_of_split[split].add(folder[level])
            elif other_words and len(train_names) > 1:  # As in cats_train beside dogs_train.
                below = (without_split(folder[level]),)
            class_paths[folder] = folder[:depth] + below if len(parents) > 1 else below
    layout.doubt = _doubt_about_splits(layout.splits, tree, parents, class_paths.values(), options)
    for split, names in names_of_split.items():
        if len(names) > 1:
            layout.doubt = (
                f"{quoted(sorted(names))} each name the {split} split. Rename one, or leave it "
                f"out with {options.key('ignore')}={max(names)}/"
            )
    return layout, class_paths


def _wrapper_depth(image_counts: Counter[Folder], known_classes: Collection[str]) -> int:
    """Count the folders that only wrap the classes, as in `seg_train/seg_train/forest`."""
    depth = 0
    while True:
        names = {path[depth] for path in image_counts if path[depth:]}
        deeper = sum(count for path, count in image_counts.items() if len(path) > depth + 1)
        directly_inside = sum(n for path, n in image_counts.items() if len(path) == depth + 1)
        if len(names) != 1 or deeper <= directly_inside or class_key(names.pop()) in known_classes:
            return depth
        depth += 1


def _inner_folders(class_paths: Collection[Folder]) -> Counter[str]:
    """Count the classes in which each subfolder's name occurs."""
    pairs = {path[:2] for path in class_paths if path[1:] and not is_container(path[1])}
    return Counter(name for _, name in pairs)


def _doubt_about_classes(class_paths: Collection[Folder], options: ReadOptions) -> str | None:
    """Check the training folders. Each of `class_paths` starts at the supposed class."""
    label_key, ignore_key = options.key("label"), options.key("ignore")
    classes, inner = sorted({path[0] for path in class_paths}), _inner_folders(class_paths)
    with_subfolders = {path[0] for path in class_paths if path[1:]}
    with_images = {path[0] for path in class_paths if not path[1:]}
    choice = (
        f"{label_key}=folder takes the outer ones as classes, {label_key}=subfolder the innermost"
    )
    for name in classes:
        if name in with_subfolders and plain_split(name) in HELD_OUT:
            return (
                f"'{name}' is a split folder, but there is no 'train' with class folders. Give the "
                f"training images' folder as {options.path_key}, or use {label_key}=subfolder"
            )
        if name.lower() in EVERYDAY_SPLIT_WORDS:
            return (
                f"'{name}' could be a class, or a split without labels. Keep it as a class with "
                f"{label_key}=folder, or leave it out with {ignore_key}='(^|/){name}/'"
            )
    if unlikely := [name for name in classes if is_container(name) or is_group_name(name)]:
        return (
            f"{quoted(unlikely)} would be a class, but is not named like one. Give a table of "
            f"labels ({label_key} names its column), or leave it out with {ignore_key}; {choice}"
        )
    if len(inner) <= 1:
        return None
    mostly_shared = 2 * sum(count > 1 for count in inner.values()) > len(inner)
    if mostly_shared and not with_images and not all(map(is_group_name, inner)):
        return (
            f"{quoted(classes)} hold the same subfolders, {quoted(sorted(inner))}, so either "
            f"could be the classes. Name splits train, val and test. Otherwise {choice}"
        )
    nested = with_subfolders - with_images
    if len(nested) == 1 and (len(classes) == 2 or inner.keys() & classes):
        return (
            f"only {quoted(nested)} among {quoted(classes)} holds subfolders "
            f"({some(sorted(inner))}), which may be the classes. Give it as {options.path_key}, "
            f"or leave it out with {ignore_key}. Otherwise {choice}"
        )
    return None


def _without_unlabelled(
    class_paths: dict[Folder, Folder], known_classes: Collection[str]
) -> dict[Folder, Folder]:
    """Drop folders such as `to_predict`, `val/images`, or a loose `test` beside the classes."""
    names = {path[0] for path in class_paths.values()}

    def is_unlabelled(name: str) -> bool:
        if class_key(name) in known_classes:
            return False
        if len(names) == 1 and (is_container(name) or plain_split(name)):
            return True
        return split_in(name)[0] == UNLABELLED or plain_split(name) in HELD_OUT

    return {folder: path for folder, path in class_paths.items() if not is_unlabelled(path[0])}


def _without_wrappers(
    class_paths: dict[Folder, Folder], image_counts: Counter[Folder], known_classes: Collection[str]
) -> dict[Folder, Folder]:
    labelled = {
        folder: path
        for folder, path in class_paths.items()
        if path and split_in(path[0])[0] != UNLABELLED
    }
    counts = Counter({path: image_counts[x] for x, path in (labelled or class_paths).items()})
    depth = _wrapper_depth(counts, known_classes)
    kept = labelled if depth and labelled else class_paths
    return {folder: path[depth:] for folder, path in kept.items() if path[depth:]}


def read_folders(image_counts: Counter[Folder], options: ReadOptions) -> FolderLayout:
    """Work out the layout from the number of images in each folder.

    With `label=folder`, every folder at the level of the classes is one, whatever its name.
    """
    layout, all_class_paths = _find_splits(image_counts, options)
    known_classes: set[str] = set()
    for split in SPLITS:
        class_paths = {
            folder: path
            for folder, path in all_class_paths.items()
            if layout.splits.get(folder, "train") == split
        }
        class_paths = _without_wrappers(class_paths, image_counts, known_classes)
        if options.label != "folder":
            if split == "train" and len({path[0] for path in class_paths.values()}) > 1:
                layout.doubt = layout.doubt or _doubt_about_classes(class_paths.values(), options)
                inner = sorted(_inner_folders(class_paths.values()))
                if len(inner) > 1:
                    sentence = "If the subfolders {names} are the classes, use {key}=subfolder."
                    key = options.key("label")
                    layout.notes.append(remark("subfolders", sentence, names=inner, key=key))
            if split != "train" or options.unlabelled != ():
                class_paths = _without_unlabelled(class_paths, known_classes)
        labels = {folder: path[0] for folder, path in class_paths.items()}
        names = set(labels.values())
        if layout.splits and len(names) > 1 and all(split_in(x)[0] == split for x in names):
            labels = {
                x: without_split(name) for x, name in labels.items()
            }  # As in train/cat_train.
        layout.labels |= labels
        known_classes = known_classes or set(map(class_key, labels.values()))
    return layout
