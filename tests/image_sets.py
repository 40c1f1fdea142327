"""A tiny set whose images tell which they are, to be written in any layout."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gda_lightning.data.reading import read_images
from gda_lightning.data.sources.options import ReadOptions

CACHE = Path("cache")
CLASSES = ["ant", "bee", "cow"]


class Row(NamedTuple):
    n: int
    split: str
    label: str
    number: int  # of the label

    @property
    def pixels(self):
        return np.random.default_rng(self.n).integers(0, 256, (8, 8), np.uint8)

    def fill(self, template):
        marks = ",".join(str(int(self.label == name)) for name in CLASSES)
        titled = {"Split": self.split.title(), "Label": self.label.title()}
        return template.format(**self._asdict(), **titled, marks=marks, part=self.n % 2 + 1)


ROWS = [Row(n, "train" if n < 12 else "test", CLASSES[n % 3], n % 3) for n in range(18)]
BY_PIXELS = {row.pixels.tobytes(): row for row in ROWS}


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def write_images(template, test=None):
    """Below `set`. `test` is another template for the test images."""
    for row in ROWS:
        save(Path("set", row.fill(test if test and row.split == "test" else template)), row.pixels)


def write_table(name, header, line, only=None):
    for row in ROWS:
        if only in (None, row.split):
            (path := Path("set", row.fill(name))).parent.mkdir(parents=True, exist_ok=True)
            start = "" if path.exists() or not header else header + "\n"
            with path.open("a") as file:
                file.write(start + row.fill(line) + "\n")


def read(path="set", side=None, **options):
    return read_images(path and Path(path), CACHE, ReadOptions(**options), side)


def found(parts):
    """(number, split, class) of every image that was read, by its pixels."""
    splits = {"train": parts.train, "test": parts.test or parts.validation}
    return sorted(
        (BY_PIXELS[image.tobytes()].n, split, parts.classes[label])
        for split, images in splits.items()
        if images
        for image, label in zip(images.images, images.labels, strict=True)
    )


def expected(split="{split}", label="{label}", only=None):
    return [(x.n, x.fill(split), x.fill(label)) for x in ROWS if only in (None, x.split)]


def said(parts):
    return " ".join(note.text for note in parts.survey.notes)


def reasons(parts):
    return [reason for _, reason in parts.survey.left_out]


PART_SIDE = 32
PART_COUNTS = {"good": 24, "red": 9, "blue": 9}
DEFECT_COLOURS = {"red": (200, 30, 30), "blue": (30, 30, 200)}


def save_parts(mask_values=(0, 255), counts=PART_COUNTS):
    """Grey parts. A defect is a square of its class's colour."""
    rng = np.random.default_rng(0)
    for name, count in counts.items():
        (folder := Path("parts", name)).mkdir(parents=True)
        for number in range(count):
            image = np.repeat(rng.integers(100, 140, (PART_SIDE, PART_SIDE, 1), np.uint8), 3, 2)
            mask = np.full((PART_SIDE, PART_SIDE), mask_values[0], np.uint8)
            if name in DEFECT_COLOURS:
                top, left = rng.integers(6, 20, 2)
                box = np.s_[top : top + 6, left : left + 6]
                image[box], mask[box] = DEFECT_COLOURS[name], mask_values[1]
            Image.fromarray(image).save(folder / f"{name}{number}.png")
            Image.fromarray(mask).save(folder / f"{name}{number}_mask.png")
