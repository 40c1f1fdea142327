"""Images in class folders, with or without split folders above them."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gda_lightning.console import progress_bar
from gda_lightning.datamodules.images import ImageSet, Shape
from gda_lightning.datamodules.npz import map_member, write_npz
from gda_lightning.datamodules.splits import Parts
from gda_lightning.errors import InputError
from gda_lightning.storage import FORMAT, digest, file_stamp, locked

log = logging.getLogger(__name__)

SPLIT_FOLDERS = {
    "train": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}
FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
EXTENSIONS = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}
LARGEST_UNRESIZED_SIDE = 256
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def resize(image: Image.Image, height: int, width: int) -> Image.Image:
    """Scale until it covers that size, and crop the centre."""
    return ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _subfolders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and _visible(child.name))


def image_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in EXTENSIONS and all(map(_visible, path.parts[len(folder.parts) :]))
    )


def _split_folders(root: Path) -> dict[str, Path]:
    children = _subfolders(root)
    if "train" not in (child.name.lower() for child in children if _subfolders(child)):
        if any(child.name.lower() in SPLIT_FOLDERS and _subfolders(child) for child in children):
            raise InputError(f"{root} has split folders, but no 'train' with class folders.")
        return {"train": root}
    splits: dict[str, Path] = {}
    for child in children:
        split = SPLIT_FOLDERS.get(child.name.lower())
        if split is None:
            log.warning("%s is not a split folder (train, val or test), so it is unused.", child)
        elif splits.setdefault(split, child) != child:
            raise InputError(f"both {splits[split]} and {child} name the {split} split.")
    return splits


def _plain(image: Image.Image) -> Image.Image:
    """In mode L or RGB, upright, with transparency laid over white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray(np.clip(np.asarray(image) / 257 + 0.5, 0, 255).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("floating-point pixels have no known range")
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if grey else "RGB")


def _open(path: Path) -> Image.Image:
    with Image.open(path, formats=FORMATS) as opened:
        return _plain(opened)


def _decode(path: Path, size: int | None) -> np.ndarray:
    """(H, W, 1) or (H, W, 3) uint8."""
    image = _open(path)
    return np.atleast_3d(np.asarray(resize(image, size, size) if size else image))


def conform(image: str | os.PathLike[str] | Image.Image | np.ndarray, shape: Shape) -> np.ndarray:
    """Any image as `shape` uint8, prepared as training images are."""
    if isinstance(image, str | os.PathLike):
        try:
            picture = _open(Path(image))
        except UNREADABLE as error:
            raise InputError(f"{image} cannot be read: {error}") from error
    elif isinstance(image, Image.Image):
        picture = _plain(image)
    else:
        (pixels,) = ImageSet(np.asarray(image)[None], [0]).images
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture = resize(picture, *shape[:2]).convert("L" if shape[2] == 1 else "RGB")
    return np.atleast_3d(np.asarray(picture))


def _decode_all(files: Sequence[Path], size: int | None) -> np.ndarray:
    images: list[np.ndarray] = []
    unreadable = []
    with progress_bar("Reading images", len(files), "files") as bar:
        for path in files:
            bar.update()
            try:
                images.append(_decode(path, size))
            except UNREADABLE as error:
                unreadable.append(f"  {path}: {error}")
                continue
            (height, width, _), first = images[-1].shape, images[0].shape[:2]
            too_large = not size and max(height, width) > LARGEST_UNRESIZED_SIDE
            if too_large or (height, width) != first:
                reason = "too large to use as it is" if too_large else "unlike the first image"
                raise InputError(f"{path} is {width}x{height}, {reason}. Set data.size, say to 32.")
    if unreadable:
        raise InputError("\n".join([f"{len(unreadable)} file(s) cannot be read:", *unreadable]))
    shape = (*images[0].shape[:2], max(image.shape[2] for image in images))
    return np.stack([np.broadcast_to(image, shape) for image in images])


def read_folders(root: Path, size: int | None, cache: Path) -> Parts:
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
    # One list of classes for all splits, so that a class missing from one shifts no label.
    names = {name for entries in listed.values() for _, name in entries}
    classes = sorted(sorted(names), key=int if all(map(str.isdecimal, names)) else str)
    files = [file for entries in listed.values() for file, _ in entries]

    decoded = cache / "decoded" / f"{digest(FORMAT, size, list(map(file_stamp, files)))}.npz"
    with locked(decoded):
        if not decoded.exists():
            write_npz(decoded, {"image": _decode_all(files, size)})
    images = map_member(decoded, "image", cache)

    label_of = {name: label for label, name in enumerate(classes)}
    parts = {}
    for split, entries in listed.items():
        parts[split] = ImageSet(images[: len(entries)], [label_of[name] for _, name in entries])
        images = images[len(entries) :]
    return Parts(classes, **parts)
