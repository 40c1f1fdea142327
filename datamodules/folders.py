"""Lists images in class folders, with or without split folders above them."""

import logging
from pathlib import Path

from gda_lightning.errors import InputError

log = logging.getLogger(__name__)

SPLIT_NAMES = {
    "train": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}
EXTENSIONS = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
Listing = dict[str, list[tuple[Path, str]]]  # For each split, its files with their classes.


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in SYSTEM_FOLDERS


def _subfolders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and _visible(child.name))


def image_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in EXTENSIONS
        and not path.is_dir()
        and all(map(_visible, path.parts[len(folder.parts) :]))
    )


def _split_folders(root: Path) -> dict[str, Path]:
    children = _subfolders(root)
    if "train" not in (child.name.lower() for child in children if _subfolders(child)):
        if any(child.name.lower() in SPLIT_NAMES and _subfolders(child) for child in children):
            raise InputError(f"{root} has split folders, but no 'train' with class folders.")
        return {"train": root}
    splits: dict[str, Path] = {}
    for child in children:
        split = SPLIT_NAMES.get(child.name.lower())
        if split is None:
            log.warning("%s is not a split folder (train, val or test), so it is unused.", child)
        elif splits.setdefault(split, child) != child:
            raise InputError(f"both {splits[split]} and {child} name the {split} split.")
    return splits


def list_folders(root: Path) -> Listing:
    listed = {
        split: [(file, child.name) for child in _subfolders(folder) for file in image_files(child)]
        for split, folder in _split_folders(root).items()
    }
    for split, entries in listed.items():
        if not entries:
            raise InputError(
                f"{root} has no {split} images in class folders, "
                f"such as {root / 'cat' / '1.png'} or {root / split / 'cat' / '1.png'}."
            )
    return listed
