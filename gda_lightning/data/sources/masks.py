"""Tells segmentation masks from the images that they belong to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from gda_lightning.data.sources.formats import Unreadable, read_pixels, stem_of, suffix_of
from gda_lightning.data.sources.walking import Tree
from gda_lightning.data.sources.words import is_container, words

REASON = "a mask; data.keep_masks=true keeps it"
ONLY_MASKS = "masks|segmentations|ground.?truths?|trimaps"
MASK_WORDS = f"{ONLY_MASKS}|mask|segs?|segmentation|gts?|labels?|annotations?|anno?|trimap|rois?"
_MARKED = re.compile(
    rf"(?i)(.+?)(?:[\W_]+|(?<=\d))({MASK_WORDS})(?:[\W_]*\d+)?|({MASK_WORDS})[\W_]+(.+)"
)
_IMAGE_MARK = re.compile(r"(?i)^(image|img)[\W_]+|[\W_]+(image|img|sat|rgb|raw|orig(inal)?)$")
_TAIL = re.compile(r"(.+?)[-_. ]+([^\W\d_]+\d?)")
_MASK_FOLDER = re.compile(rf"(.* )?({MASK_WORDS})( .*)?")
FEW_SHADES, SAMPLED = 8, 6


def _flatness(tree: Tree, place: str) -> tuple[int, float]:
    """How many shades a file has, and the share of its pixels that are nearly black or white."""
    pixels = np.atleast_3d(np.asarray(read_pixels(tree.file(place))))
    step = max(1, min(pixels.shape[:2]) // 128)
    shades = pixels[::step, ::step].mean(2)
    return len(np.unique(shades)), float(((shades < 16) | (shades > 239)).mean())


def _is_mask_of(tree: Tree, mask: str, image: str) -> bool:
    try:
        (shades, extreme), (image_shades, image_extreme) = (
            _flatness(tree, place) for place in (mask, image)
        )
    except Unreadable:
        return False
    few = shades <= FEW_SHADES or (shades <= 4 * FEW_SHADES and image_shades > 200)
    return (few and image_shades > 2 * shades) or (extreme > 0.97 and image_extreme < 0.9)


def _confirmed(tree: Tree, pairs: list[tuple[str, str]]) -> list[str]:
    """A sample decides for pairs that are named alike, unless it is of two minds."""
    sample = pairs[:: max(1, len(pairs) // SAMPLED)]
    if (agreed := sum(_is_mask_of(tree, *pair) for pair in sample)) in (0, len(sample)):
        return [mask for mask, _ in pairs] if agreed else []
    return [mask for mask, image in pairs if _is_mask_of(tree, mask, image)]


def _stem(place: str) -> tuple[str, str]:
    """The name that a mask shares with its image, and the word that marks it as the mask."""
    stem = stem_of(place)
    mark = ""
    if match := _MARKED.fullmatch(stem):
        stem, mark = match[1] or match[4], (match[2] or match[3]).lower()
    return _IMAGE_MARK.sub("", stem).rstrip(")]"), mark


def _beside_their_images(tree: Tree, stems: dict[str, tuple[str, str]]) -> Iterator[str]:
    namesakes, doubtful = defaultdict(list), defaultdict(list)
    for place, (stem, _) in stems.items():
        namesakes[place.rpartition("/")[0], stem].append(place)
    for places in namesakes.values():
        images = [place for place in places if not stems[place][1]]
        for place in places:
            mark = stems[place][1]
            if image := next((other for other in images if other != place), None):
                if mark.startswith(("mask", "segmentation")):
                    yield place
                else:
                    doubtful[mark, suffix_of(place), suffix_of(image)].append((place, image))
            elif (tail := _TAIL.fullmatch(stems[place][0])) and not mark:  # as in 1_lesion.png
                for image in namesakes.get((place.rpartition("/")[0], tail[1].rstrip(")]")), [])[
                    :1
                ]:
                    doubtful[tail[2], suffix_of(place), suffix_of(image)].append((place, image))
    for pairs in doubtful.values():
        yield from _confirmed(tree, pairs)


def _in_their_own_folders(tree: Tree, stems: dict[str, tuple[str, str]]) -> Iterator[str]:
    inside, siblings = defaultdict(list), defaultdict(set)
    for place in stems:
        inside[place.rpartition("/")[0]].append(place)
    suspects: dict[tuple[str, ...], list[str]] = defaultdict(list)
    images: dict[str, str] = {}
    for path, places in inside.items():
        parts, suspect = path.split("/"), None
        for depth, part in enumerate(parts):
            siblings[tuple(parts[:depth])].add(part)
            if _MASK_FOLDER.fullmatch(" ".join(words(part))):
                suspect = tuple(parts[: depth + 1])
        if suspect:
            suspects[suspect] += places
        else:
            images |= {stems[place][0]: place for place in places}
    for folder, places in suspects.items():
        pairs = [(place, images[stems[place][0]]) for place in places if stems[place][0] in images]
        sample = pairs[:: max(1, len(pairs) // SAMPLED)]
        beside_images = any(map(is_container, siblings[folder[:-1]] - {folder[-1]}))
        if 2 * len(pairs) <= len(places):
            if beside_images and re.fullmatch(f"{ONLY_MASKS}|mask|gt", folder[-1].lower()):
                yield from places
        # A folder called `mask` may also be a class, of people who wear one.
        elif beside_images or 2 * sum(_is_mask_of(tree, *x) for x in sample) > len(sample):
            yield from places


def _pairing_keys(place: str) -> list[tuple[str, ...]]:
    """What a mask may share with its image, from the most telling to the least."""
    stem, folders = _stem(place)[0], place.split("/")[:-1]
    named = [
        x for x in folders if not (is_container(x) or _MASK_FOLDER.fullmatch(" ".join(words(x))))
    ]
    return [
        ("folder", stem, *folders),
        ("path", stem, *named),
        ("inner", stem, *named[-1:]),
        ("stem", stem),
    ]


def pair_masks(masks: Iterable[str], images: Iterable[str]) -> dict[str, str]:
    """Return the mask of each image that has one. An unclear mask stays without an image."""
    candidates = defaultdict(list)
    for image in images:
        for key in _pairing_keys(image):
            candidates[key].append(image)
    pairs: dict[str, str] = {}
    for mask in sorted(masks):
        keys = _pairing_keys(mask)
        if tail := _TAIL.fullmatch(keys[0][1]):  # As in 1_lesion.png beside 1.png.
            keys.append(("folder", tail[1].rstrip(")]"), *keys[0][2:]))
        found = next((candidates[key] for key in keys if key in candidates), [])
        if len(found) == 1:
            pairs.setdefault(found[0], mask)
    return pairs


def find_masks(tree: Tree) -> set[str]:
    stems = {place: _stem(place) for place in tree.images}
    return {*_beside_their_images(tree, stems), *_in_their_own_folders(tree, stems)}
