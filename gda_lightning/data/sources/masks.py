"""Tells segmentation masks from images, and pairs each mask with its image."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from gda_lightning.data.sources.formats import Unreadable, read_pixels, stem_of, suffix_of
from gda_lightning.data.sources.walking import Tree
from gda_lightning.data.sources.words import is_container, words

SURE_MASK_WORDS = "masks|segmentations|ground.?truths?|trimaps"
MASK_WORDS = (
    f"{SURE_MASK_WORDS}|mask|segs?|segmentation|gts?|labels?|annotations?|anno?|trimap|rois?"
)
NAME_WITH_MASK_WORD = re.compile(
    rf"(?i)(.+?)(?:[\W_]+|(?<=\d))({MASK_WORDS})(?:[\W_]*\d+)?|({MASK_WORDS})[\W_]+(.+)"
)
IMAGE_WORD = re.compile(r"(?i)^(image|img)[\W_]+|[\W_]+(image|img|sat|rgb|raw|orig(inal)?)$")
NAME_WITH_ANY_WORD = re.compile(r"(.+?)[-_. ]+([^\W\d_]+\d?)")  # As in `1_lesion`.
MAX_SHADES_IN_A_MASK = 8
PAIRS_SAMPLED = 6
Pair = tuple[str, str]  # The paths of a supposed mask and its image.


def _shades(tree: Tree, path: str) -> tuple[int, float]:
    """Count a file's shades, and return the fraction of pixels that are nearly black or white."""
    pixels = np.atleast_3d(np.asarray(read_pixels(tree.file(path))))
    step = max(1, min(pixels.shape[:2]) // 128)
    shades = pixels[::step, ::step].mean(2)
    return len(np.unique(shades)), float(((shades < 16) | (shades > 239)).mean())


def _looks_like_mask(tree: Tree, mask: str, image: str) -> bool:
    try:
        mask_shades, mask_extremes = _shades(tree, mask)
        image_shades, image_extremes = _shades(tree, image)
    except Unreadable:
        return False
    max_shades = 4 * MAX_SHADES_IN_A_MASK if image_shades > 200 else MAX_SHADES_IN_A_MASK
    has_few_shades = mask_shades <= max_shades and image_shades > 2 * mask_shades
    return has_few_shades or (mask_extremes > 0.97 and image_extremes < 0.9)


def _fraction_of_masks(tree: Tree, pairs: list[Pair]) -> float:
    sample = pairs[:: max(1, len(pairs) // PAIRS_SAMPLED)]
    return sum(_looks_like_mask(tree, *pair) for pair in sample) / len(sample)


def _split_name(path: str) -> tuple[str, str]:
    """Return the name that a mask shares with its image, and the word that marks it as a mask."""
    stem, mask_word = stem_of(path), ""
    if match := NAME_WITH_MASK_WORD.fullmatch(stem):
        stem, mask_word = match[1] or match[4], (match[2] or match[3]).lower()
    return IMAGE_WORD.sub("", stem).rstrip(")]"), mask_word


@lru_cache(2**14)
def _is_mask_folder(name: str) -> bool:
    return bool(re.fullmatch(rf"(.* )?({MASK_WORDS})( .*)?", " ".join(words(name))))


def _pairing_keys(path: str) -> list[tuple[str, ...]]:
    """List what a mask may share with its image, from the most telling to the least."""
    stem, folders = _split_name(path)[0], path.split("/")[:-1]
    telling = [name for name in folders if not (is_container(name) or _is_mask_folder(name))]
    return [
        ("all folders", stem, *folders),
        ("telling folders", stem, *telling),
        ("innermost folder", stem, *telling[-1:]),
        ("name", stem),
    ]


def pair_masks(masks: Iterable[str], images: Iterable[str]) -> dict[str, str]:
    """Return the image of each mask. A mask that fits several images, or none, is omitted."""
    candidates = defaultdict(list)
    for image in images:
        for key in _pairing_keys(image):
            candidates[key].append(image)
    image_of = {}
    for mask in sorted(masks):
        keys = _pairing_keys(mask)
        kind, stem, *folders = keys[0]
        if match := NAME_WITH_ANY_WORD.fullmatch(stem):
            keys.append((kind, match[1].rstrip(")]"), *folders))
        found = next((candidates[key] for key in keys if key in candidates), [])
        if len(found) == 1:
            image_of[mask] = found[0]
    return image_of


def _masks_beside_their_images(tree: Tree, names: dict[str, tuple[str, str]]) -> Iterator[str]:
    namesakes = defaultdict(list)
    for path, (stem, _) in names.items():
        namesakes[posixpath.dirname(path), stem].append(path)
    doubtful: dict[tuple[str, str, str], list[Pair]] = defaultdict(list)
    for (folder, stem), paths in namesakes.items():
        for path in paths:
            word = names[path][1]
            images = [other for other in paths if other != path and not names[other][1]]
            if images and word.startswith(("mask", "segmentation")):
                yield path
                continue
            match = None if images or word else NAME_WITH_ANY_WORD.fullmatch(stem)
            if match:
                word, images = match[2], namesakes.get((folder, match[1].rstrip(")]")), [])
            if images:
                doubtful[word, suffix_of(path), suffix_of(images[0])].append((path, images[0]))
    # A sample decides for all pairs that are named alike, unless it is of two minds.
    for pairs in doubtful.values():
        fraction = _fraction_of_masks(tree, pairs)
        for mask, image in pairs if fraction else ():
            if fraction == 1 or _looks_like_mask(tree, mask, image):
                yield mask


def _masks_in_their_own_folders(tree: Tree, names: dict[str, tuple[str, str]]) -> Iterator[str]:
    paths_in = defaultdict(list)
    for path in tree.images:
        paths_in[posixpath.dirname(path)].append(path)
    subfolders, images = defaultdict(set), list[str]()
    suspects: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for folder, paths in paths_in.items():
        parts, mask_folder = tuple(folder.split("/")), None
        for depth, part in enumerate(parts):
            subfolders[parts[:depth]].add(part)
            if _is_mask_folder(part):
                mask_folder = parts[: depth + 1]
        (suspects[mask_folder] if mask_folder else images).extend(paths)
    if not suspects:
        return
    image_names = {names[path][0] for path in images}
    image_of = pair_masks((path for paths in suspects.values() for path in paths), images)
    for (*parent, name), paths in suspects.items():
        if any(map(is_container, subfolders[tuple(parent)] - {name})):  # As in images/ and masks/.
            are_masks = 2 * sum(names[path][0] in image_names for path in paths) > len(paths)
            are_masks |= bool(re.fullmatch(f"{SURE_MASK_WORDS}|mask|gt", name.lower()))
        else:
            # A folder called `mask` or `label` may be a class. Its files then pair with no image,
            # or with one in every class, as plain counters do.
            pairs = [(path, image_of[path]) for path in paths if path in image_of]
            are_masks = 2 * len(pairs) > len(paths) and _fraction_of_masks(tree, pairs) > 0.5
        if are_masks:
            yield from paths


def find_masks(tree: Tree) -> set[str]:
    names = {path: _split_name(path) for path in tree.images}
    return {*_masks_beside_their_images(tree, names), *_masks_in_their_own_folders(tree, names)}
