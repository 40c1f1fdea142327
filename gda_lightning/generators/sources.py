"""Turns a generator's settings into a `Source` that fits the data. Nothing is trained here."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gda_lightning.config.components import import_target
from gda_lightning.data.images import describe_shape
from gda_lightning.data.notes import Note
from gda_lightning.data.splits import Dataset
from gda_lightning.engine.fitting import seeded
from gda_lightning.errors import InputError
from gda_lightning.generators.base import Generator, Task
from gda_lightning.generators.config import CustomSettings, FittedSettings, starts_from_real_images
from gda_lightning.generators.loading import is_pickle, load_generator
from gda_lightning.generators.nvidia import download_released
from gda_lightning.pools.pool import Pool, check_same_classes
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import FORMAT, content_digest, digest, intact, locked, store_checksum


@dataclass(frozen=True)
class Source:
    """A source is the pool or the generator that supplies a run's synthetic images.

    Attributes:
        identity: A digest that changes whenever the origin would. It names the cache entry.
        origin: The pool or the generator.
        real: The real images, at the resolution of the synthetic ones.
        unfitted: True if the generator has yet to be fitted on the real training images.
    """

    identity: str
    origin: Pool | Generator
    real: Dataset
    unfitted: bool = False
    warnings: tuple[Note, ...] = ()

    def with_strength(self, strength: tuple[float, float] | None) -> "Source":
        """Start samples from the real training images, never others, if a strength is given."""
        if strength is not None and isinstance(self.origin, Generator):
            self.origin.start_from(self.real.train, strength)
        return self


def task_of(real: Dataset) -> Task:
    return Task(real.train.shape, tuple(real.class_counts.tolist()), tuple(real.classes))


def open_built_in(settings: FittedSettings, real: Dataset, cache: Path, seed: int) -> Source:
    """Build a built-in generator, or read it from the file that `generator.source` names."""
    arguments = settings.as_plain()
    sampling = arguments.pop("sampling", {})
    strength = arguments.pop("strength", None)
    for name in ("name", "preset", "source"):
        arguments.pop(name, None)
    if settings.source == "train":
        generator_class = settings.generator_class()
        source = _untrained(generator_class, settings.name, [], arguments, sampling, real, seed)
    else:
        source = _from_file(settings.name, settings.source, sampling, real, cache)
    return source.with_strength(strength)


def open_custom(settings: CustomSettings, real: Dataset, seed: int) -> Source:
    """Build a generator of the user's own class."""
    arguments = dict(settings.undeclared)
    target = arguments.pop("_target_")
    sampling = arguments.pop("sampling", {})
    generator_class = import_target(target)
    strength = None
    if starts_from_real_images(generator_class):
        strength = arguments.pop("strength", None)
    try:
        code = inspect.getsource(inspect.getmodule(generator_class) or generator_class)
    except (OSError, TypeError):  # A class from a notebook or a prompt has no source file.
        code = generator_class.__qualname__
    source = _untrained(
        generator_class, settings.name, [target, code], arguments, sampling, real, seed
    )
    return source.with_strength(strength)


def _untrained(
    generator_class: type[Generator],
    name: str,
    user_code: list[str],
    arguments: dict[str, Any],
    sampling: dict[str, Any],
    real: Dataset,
    seed: int,
) -> Source:
    """Build a new generator. `user_code` is part of its identity, so an edit leads to a new fit."""
    task = task_of(real)
    try:
        inspect.signature(generator_class).bind(task, **arguments)
    except TypeError as error:
        raise InputError(
            f"{generator_class.__name__} does not take the keys in its YAML file: {error}."
        ) from error
    with seeded(seed, "generator"):
        generator = generator_class.create(task, arguments, sampling)
    training_data = real.train.digest(), real.classes
    identity = digest(FORMAT, name, user_code, arguments, training_data, seed)
    return Source(identity, generator, real, unfitted=True)


def _from_file(
    kind: str, source: str, sampling: dict[str, Any], real: Dataset, cache: Path
) -> Source:
    """Read a trained generator from a path, or from NVIDIA's weights if `source` is "released"."""
    released = source == "released"
    path = download_released(kind, cache) if released else Path(source)
    if path.suffix == ".npz" or path.is_dir():
        raise InputError(f"{path} is not a generator file. For a pool, use generator=pool.")
    file_digest = content_digest(path)
    if is_pickle(path):
        converted = cache / "imported" / f"{file_digest}.safetensors"
        with locked(converted):
            if not intact(converted):
                load_generator(path).save(converted)
                store_checksum(converted)
        generator = load_generator(converted)
    else:
        generator = load_generator(path)

    if generator.kind != kind:
        raise InputError(f"{path} is not of kind {kind}. Use generator={generator.kind}.")
    stored, needed = generator.task, task_of(real)
    if (stored.shape, stored.classes) != (needed.shape, needed.classes):
        raise InputError(
            f"{path} makes {describe_shape(stored.shape)} images in {stored.classes} classes, but "
            f"the data has {describe_shape(needed.shape)} images in {needed.classes} classes."
        )
    check_same_classes(stored.class_names, real.classes, str(path))
    generator.task = needed  # The samples follow this data's class frequencies.
    generator.sampling = sampling
    if released:
        generator.provenance = Provenance.released("cifar10")
    return Source(digest(file_digest, released), generator, real)
