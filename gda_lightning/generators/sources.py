"""Opens a pool or a generator that fits the data. Nothing is trained here."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gda_lightning.data.images import describe_shape
from gda_lightning.data.splits import Dataset
from gda_lightning.engine.fitting import seeded
from gda_lightning.errors import InputError
from gda_lightning.generators.base import Generator, Task
from gda_lightning.generators.loading import is_pickle, load_generator
from gda_lightning.generators.nvidia import fetch_released
from gda_lightning.pools.pool import Pool, check_same_classes
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import FORMAT, content_digest, digest, intact, locked, store_checksum


@dataclass(frozen=True)
class Source:
    """Where synthetic images come from.

    Attributes:
        identity: Changes whenever the generator or the pool would. It names the cache entry.
        real: The real images, at the size of the synthetic ones.
        unfitted: Whether the generator has yet to learn from the m_S images.
    """

    identity: str
    origin: Pool | Generator
    real: Dataset
    unfitted: bool = False

    def starting_from_real(self, strength: tuple[float, float] | None) -> "Source":
        """With a strength, the generator varies the m_S images, and no others."""
        if strength is not None and isinstance(self.origin, Generator):
            self.origin.start_from(self.real.train, strength)
        return self


def task_of(real: Dataset) -> Task:
    return Task(real.train.shape, tuple(real.class_counts.tolist()), tuple(real.classes))


def stored_generator(
    kind: str, source: str, sampling: dict[str, Any], real: Dataset, cache: Path
) -> Source:
    """From a file, or NVIDIA's if `source` is "released"."""
    task, released = task_of(real), source == "released"
    path = fetch_released(kind, cache) if released else Path(source)
    if path.suffix == ".npz" or path.is_dir():
        raise InputError(f"{path} is not a generator file. For a pool, use generator=pool.")
    identity = content_digest(path)
    if is_pickle(path):
        converted = cache / "imported" / f"{identity}.safetensors"
        with locked(converted):
            if not intact(converted):
                load_generator(path).save(converted)
                store_checksum(converted)
        generator = load_generator(converted)
    else:
        generator = load_generator(path)
    if generator.kind != kind:
        raise InputError(f"{path} is not of kind {kind}. Use generator={generator.kind}.")
    made = generator.task
    if (made.shape, made.classes) != (task.shape, task.classes):
        raise InputError(
            f"{path} makes {describe_shape(made.shape)} images in {made.classes} classes, but "
            f"the data has {describe_shape(task.shape)} images in {task.classes} classes."
        )
    check_same_classes(made.class_names, real.classes, str(path))
    generator.task, generator.sampling = task, sampling
    if released:
        generator.provenance = Provenance.released("cifar10")
    return Source(digest(identity, released), generator, real)


def new_generator(
    kind: type[Generator],
    name: str,
    code: list[str],
    arguments: dict[str, Any],
    sampling: dict[str, Any],
    real: Dataset,
    seed: int,
) -> Source:
    """`code` is a user's own, so that editing it fits the generator again."""
    try:
        inspect.signature(kind).bind(task := task_of(real), **arguments)
    except TypeError as error:
        raise InputError(f"{kind.__name__} does not take its file's keys: {error}.") from error
    with seeded(seed, "generator"):
        generator = kind.create(task, arguments, sampling)
    images = real.train.digest(), real.classes
    return Source(digest(FORMAT, name, code, arguments, images, seed), generator, real, True)
