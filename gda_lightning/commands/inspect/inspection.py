"""What `gda inspect` finds in a data set. It loads neither torch nor Lightning."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from gda_lightning.data.notes import by_reason
from gda_lightning.data.splits import Dataset
from gda_lightning.report.pictures import class_grid

MAX_NAMES_LISTED = 1000  # Longer lists of names are cut, but their counts are not.
MAX_CLASSES_DRAWN = 100
PICTURE_WIDTH = 1400


@dataclass(frozen=True)
class Inspection:
    """What `gda inspect` stores. Every field holds JSON values.

    Attributes:
        counts: For each split, the images of each class, in the order of `classes`.
        imbalance: The commonest training class's images over the rarest's.
        sizes: The stored images' `smallest`, `median` and `largest` [height, width], the number
            of `distinct` sizes, and the greatest `elongation`, long side over short.
        groups: The number of groups in each split, or None without `data.group`.
        left_out: For each `reason`, its `count` and `files`.
        duplicates: For each kind, its `count` and `pairs`.
    """

    layout: str
    classes: list[str]
    counts: dict[str, list[int]]
    imbalance: float
    sizes: dict[str, Any]
    depths: dict[str, int]
    formats: dict[str, int]
    preparation: dict[str, Any]
    groups: dict[str, int] | None
    left_out: list[dict[str, Any]]
    duplicates: dict[str, dict[str, Any]]
    notes: list[str]
    warnings: list[str]


def _sizes(counts: dict[tuple[int, int], int]) -> dict[str, Any]:
    by_area = sorted(counts, key=lambda size: (size[0] * size[1], size))
    cumulative = np.cumsum([counts[size] for size in by_area])
    return {
        "smallest": list(by_area[0]),
        "median": list(by_area[int(np.searchsorted(cumulative, cumulative[-1] / 2))]),
        "largest": list(by_area[-1]),
        "distinct": len(counts),
        "elongation": round(max(max(size) / min(size) for size in counts), 2),
    }


def inspect_dataset(data: Dataset) -> Inspection:
    survey, duplicates = data.survey, data.duplicates()
    counts = {
        name: np.bincount(images.labels, minlength=len(data.classes)).tolist()
        for name, images in data.splits.items()
    }
    total, training = sum(map(len, data.splits.values())), list(filter(None, counts["train"]))
    groups = {name: len(set(x.groups)) for name, x in data.splits.items() if x.groups is not None}
    notes = [*survey.notes, *duplicates.notes()]
    return Inspection(
        layout=survey.layout,
        classes=data.classes,
        counts=counts,
        imbalance=round(max(training) / min(training), 2),
        sizes=_sizes(survey.sizes or {data.train.shape[:2]: total}),
        depths=dict(survey.depths) or {"8-bit": total},
        formats=dict(survey.formats),
        preparation=data.preparation.to_json(),
        groups=groups or None,
        left_out=[
            {"reason": reason, "count": len(names), "files": names[:MAX_NAMES_LISTED]}
            for reason, names in by_reason(survey.left_out).items()
        ],
        duplicates={
            kind: {"count": len(pairs), "pairs": [x._asdict() for x in pairs[:MAX_NAMES_LISTED]]}
            for kind, pairs in vars(duplicates).items()
        },
        notes=[note.text for note in notes if not note.warning],
        warnings=[note.text for note in notes if note.warning],
    )


def class_picture(data: Dataset) -> Image.Image:
    """Draw a row of training images for each class, with the pixels that the network gets."""
    columns = int(np.clip(PICTURE_WIDTH // max(64, data.train.shape[1]), 2, 16))
    heading = "training images, as the network sees them"
    return class_grid({heading: data.train}, data.classes, columns, MAX_CLASSES_DRAWN)
