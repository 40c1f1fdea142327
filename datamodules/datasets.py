"""Reads a map-style torch `Dataset`, such as torchvision's or Hugging Face's, into memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from gda_lightning.data import intensity
from gda_lightning.data.classes import sort_classes
from gda_lightning.data.decoding import Target
from gda_lightning.data.images import ImageSet
from gda_lightning.data.preparation import Preparation, load_image, prepare_pixels
from gda_lightning.data.reading import class_numbers
from gda_lightning.data.sources.formats import Pixels
from gda_lightning.data.sources.image_table import text_column
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.datamodules.augment import Normalisation
from gda_lightning.datamodules.transforms import Transform, normalize_of, random_state_kept
from gda_lightning.errors import InputError

IMAGE_FIELDS = ("pixel_values", "image", "img")
LABEL_FIELDS = ("label", "labels", "target", "fine_label")
ITEMS_SAMPLED = 32
ANY_IMAGE = Preparation((1, 1, 3))  # Loading an image that is in memory needs no shape.


class MapStyle(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Any: ...


@dataclass(frozen=True)
class DatasetImages:
    """What a Dataset held.

    Attributes:
        classes: The names that the labels count, if any are known.
        random_transform: The Dataset's own augmentation, which the images were read without.
        normalisation: The Dataset's own `Normalize`, which was undone.
    """

    images: ImageSet
    classes: list[str] | None
    random_transform: Transform | None
    normalisation: Normalisation | None


def _field(item: Mapping[str, Any], names: Sequence[str]) -> Any:
    for name in names:
        if name in item:
            return item[name]
    raise InputError(f"a Dataset's items need one of {list(names)}, and have {list(item)}.")


def _image_and_label(item: Any) -> tuple[Any, str]:
    if isinstance(item, Mapping):
        item = _field(item, IMAGE_FIELDS), _field(item, LABEL_FIELDS)
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(f"a Dataset's items must be (image, label), not {type(item).__name__}.")
    image, label = item[:2]
    if not isinstance(label, str):
        number = np.asarray(label)
        if number.size != 1 or number.dtype.kind not in "buif" or number % 1 or number < 0:
            raise InputError(f"a Dataset's labels must be names or numbers from 0; got {label!r}.")
        label = str(int(number.item()))
    return image, label


def _wrapped(dataset: Any) -> list[Any]:
    """Return the Datasets that hold the images, behind any Subset or ConcatDataset."""
    if isinstance(dataset, ConcatDataset):
        return [inner for part in dataset.datasets for inner in _wrapped(part)]
    return _wrapped(dataset.dataset) if isinstance(dataset, Subset) else [dataset]


def _label_names(dataset: Any) -> list[str] | None:
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):
        names = next(
            (getattr(features[x], "names", None) for x in LABEL_FIELDS if x in features), 0
        )
    else:
        names = getattr(dataset, "classes", None)
    return [str(name) for name in names] if isinstance(names, Sequence | np.ndarray) else None


def _the_one(values: list[Any], what: str) -> Any:
    if len(set(map(repr, values))) > 1:
        raise InputError(f"the parts of a ConcatDataset have different {what}.")
    return values[0]


@contextmanager
def _without_transform(datasets: list[Any]) -> Iterator[None]:
    transforms = [dataset.transform for dataset in datasets]
    for dataset in datasets:
        dataset.transform = None
    try:
        yield
    finally:
        for dataset, transform in zip(datasets, transforms, strict=True):
            dataset.transform = transform


def _sampled_images(dataset: MapStyle) -> list[Any]:
    rows = intensity.spread_sample(range(len(dataset)), ITEMS_SAMPLED)
    return [_image_and_label(dataset[row])[0] for row in rows]


def _is_random(dataset: MapStyle) -> bool:
    return not all(map(np.array_equal, _sampled_images(dataset), _sampled_images(dataset)))


def _pixels(image: Any, normalisation: Normalisation | None) -> Pixels:
    if normalisation:
        image = image * normalisation.std.view(-1, 1, 1) + normalisation.mean.view(-1, 1, 1)
    if isinstance(image, Tensor):
        image = image.detach().cpu().numpy()
    if not isinstance(image, Image.Image | np.ndarray):
        image = np.asarray(image)
    return load_image(image, ANY_IMAGE)


def _preparation(sample: list[Pixels], like: Preparation | None) -> Preparation:
    """Keep the images' size if they share one, and find what black and white are."""
    arrays = [np.atleast_3d(np.asarray(image)) for image in sample]
    sizes = [(array.shape[0], array.shape[1]) for array in arrays]
    size = sizes[0] if len(set(sizes)) == 1 else Target.of(ReadOptions()).size_for(sizes)
    shape = (*size, max(array.shape[2] for array in arrays))
    value_range = None
    if arrays[0].dtype != np.uint8:
        low, high = min(map(np.min, arrays)), max(map(np.max, arrays))
        try:
            value_range = intensity.guess_range(np.array([[[low], [high]]], np.float32))
        except InputError:
            raise InputError(
                f"a Dataset's values run from {low:g} to {high:g}, so black and white are "
                "unknown. Give uint8, or floats in 0..1, -1..1 or 0..255."
            ) from None
    return Preparation(like.shape if like else shape, like.fit if like else "stretch", value_range)


def _read(
    dataset: MapStyle, preparation: Preparation, normalisation: Normalisation | None
) -> tuple[np.ndarray, np.ndarray]:
    images, labels = np.empty((len(dataset), *preparation.shape), np.uint8), []
    for row in range(len(dataset)):
        image, label = _image_and_label(dataset[row])
        images[row] = prepare_pixels(_pixels(image, normalisation), preparation)
        labels.append(label)
    return images, text_column(labels)


def read_dataset(
    dataset: MapStyle, name: str, like: Preparation | None, classes: Sequence[str] | None
) -> DatasetImages:
    """Read every item once. `like` and `classes` are the real images', where those are known."""
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
        raise InputError(
            f"the {name} images must be a path, a pair of arrays or a map-style Dataset; got "
            f"{type(dataset).__name__}."
        )
    if not len(dataset):
        raise InputError(f"the Dataset of {name} images is empty.")
    parts = _wrapped(dataset)
    transform = _the_one([getattr(part, "transform", None) for part in parts], "transforms")
    with random_state_kept():
        normalisation, is_random = normalize_of(transform), _is_random(dataset)
        sample = [_pixels(image, normalisation) for image in _sampled_images(dataset)]
        preparation = _preparation(sample, like)
        if not is_random:
            images, labels = _read(dataset, preparation, normalisation)
        else:
            # One draw of a random transform would be no augmentation, so it is applied later.
            with _without_transform(parts if transform else []):
                if _is_random(dataset):
                    raise InputError(
                        f"the Dataset of {name} images gives another image each time, and is read "
                        "only once. Take the randomness out of it, and pass that as augment=."
                    )
                raw = [_pixels(image, None) for image in _sampled_images(dataset)]
                images, labels = _read(dataset, _preparation(raw, preparation), None)

    own_names = _the_one([_label_names(part) for part in parts], "classes")
    is_numbered = all(map(str.isdecimal, labels))
    if not classes and not like:  # These are the real images, which decide the classes.
        classes = own_names if is_numbered else sort_classes(labels)
    if classes:
        numbers = class_numbers(labels, classes, own_names, f"the Dataset of {name} images")
    elif is_numbered:
        numbers = labels.astype(np.int64)
    else:
        raise InputError(f"the {name} images name their classes. Give classes=[...] for the real.")
    found = ImageSet(images, numbers), list(classes) if classes else None
    return DatasetImages(*found, transform if is_random else None, normalisation)
