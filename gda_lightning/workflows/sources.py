"""From `generator.*` to a pool or a generator that fits the data. Nothing is trained here."""

import inspect
import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from hydra.utils import get_class

from gda_lightning.datamodules.download import download_released_pool
from gda_lightning.datamodules.images import describe_shape
from gda_lightning.datamodules.pool import Pool, check_same_classes, open_pool
from gda_lightning.datamodules.provenance import Provenance
from gda_lightning.datamodules.splits import Dataset
from gda_lightning.datamodules.user_files import is_table_or_folder, read_user_pool
from gda_lightning.errors import InputError
from gda_lightning.files.integrity import intact, seal
from gda_lightning.files.storage import FORMAT, content_digest, digest, locked
from gda_lightning.generators import Generator, Task, load_generator
from gda_lightning.generators.loading import BUILT_IN, is_pickle
from gda_lightning.generators.nvidia import fetch_released
from gda_lightning.generators.pipeline import Diffusers
from gda_lightning.runtime.fitting import seeded
from gda_lightning.settings import Config

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """Where synthetic images come from.

    Attributes:
        identity: Changes whenever the generator or the pool would. It names the cache entry.
        unfitted: Whether the generator has yet to learn from the m_S images.
    """

    identity: str
    origin: Pool | Generator
    unfitted: bool = False


def _pool(config: Config, data: Dataset) -> Source:
    cache, source = Path(config["cache"]), config["generator"]["source"]
    released = source in ("released", "released_pool")
    path = download_released_pool(data.name, cache) if released else Path(source)
    if released:
        pool = Pool(open_pool(path, cache).samples, Provenance.released(data.name))
    else:
        options = config["data"]["size"] is not None, config["data"]["skip_unreadable"]
        pool = read_user_pool(path, data.train.shape, data.classes, cache, *options)
    pool.check_fits(data.train.shape, data.classes, str(path))
    return Source(pool.samples.digest() if is_table_or_folder(path) else content_digest(path), pool)


def _stored_generator(config: Config, task: Task) -> Source:
    cache, settings = Path(config["cache"]), config["generator"]
    name, released = settings["name"], settings["source"] == "released"
    path = fetch_released(name, cache) if released else Path(settings["source"])
    if path.suffix == ".npz" or path.is_dir():
        raise InputError(f"{path} is not a generator file. For a pool, use generator=pool.")
    identity = content_digest(path)
    if is_pickle(path):
        converted = cache / "imported" / f"{identity}.safetensors"
        with locked(converted):
            if not intact(converted):
                load_generator(path).save(converted)
                seal(converted)
        generator = load_generator(converted)
    else:
        generator = load_generator(path)
    if generator.kind != name:
        raise InputError(f"{path} is not of kind {name}. Use generator={generator.kind}.")
    made = generator.task
    if (made.shape, made.classes) != (task.shape, task.classes):
        raise InputError(
            f"{path} makes {describe_shape(made.shape)} images in {made.classes} classes, but "
            f"the data has {describe_shape(task.shape)} images in {task.classes} classes."
        )
    check_same_classes(made.class_names, task.class_names or (), str(path))
    generator.task, generator.sampling = task, settings.get("sampling", {})
    if released:
        generator.provenance = Provenance.released("cifar10")
    return Source(digest(identity, released), generator)


def _pipeline(config: Config, task: Task) -> Source:
    source, sampling = config["generator"]["source"], config["generator"]["sampling"]
    files = sorted(Path(source).rglob("*")) if Path(source).is_dir() else []
    stamps = [content_digest(file) for file in files if file.is_file()]
    return Source(digest(source, stamps), Diffusers.create(task, {"source": source}, sampling))


def _own_class(target: str) -> type[Generator]:
    if os.getcwd() not in sys.path:  # `python train.py` finds modules here, so `gda` should too.
        sys.path.append(os.getcwd())
    logging.getLogger("hydra.utils").disabled = True  # It would repeat the error.
    try:
        found = get_class(target)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"_target_: {target} cannot be imported: {error.__cause__ or error}"
        ) from error
    finally:
        logging.getLogger("hydra.utils").disabled = False
    if not issubclass(found, Generator):
        raise InputError(f"_target_: {target} must subclass gda_lightning.generators.Generator.")
    return found


def _code_of(kind: type) -> str:
    try:
        return inspect.getsource(inspect.getmodule(kind) or kind)
    except (OSError, TypeError):  # Defined in a notebook or at a prompt.
        return kind.__qualname__


def _new_generator(config: Config, data: Dataset, task: Task) -> Source:
    settings = dict(config["generator"])
    name, sampling = settings.pop("name"), settings.pop("sampling", {})
    if target := settings.pop("_target_", None):
        kind = _own_class(target)
        code = [target, _code_of(kind)]
        try:
            inspect.signature(kind).bind(task, **settings)
        except TypeError as error:
            raise InputError(f"{target} does not take its file's keys: {error}.") from error
    else:
        kind, code = BUILT_IN[name], []
        del settings["source"]
    with seeded(config["seed"], "generator"):
        generator = kind.create(task, settings, sampling)
    real = data.train.digest(), data.classes
    return Source(digest(FORMAT, name, code, settings, real, config["seed"]), generator, True)


def open_source(config: Config, data: Dataset) -> Source | None:
    """None for a real-only run."""
    name, source = config["generator"]["name"], config["generator"].get("source")
    if name == "none":
        return None
    counts = np.bincount(data.train.labels, minlength=len(data.classes))
    task = Task(data.train.shape, tuple(counts.tolist()), tuple(data.classes))
    if source == "train" or "_target_" in config["generator"]:
        return _new_generator(config, data, task)
    if name == "pool" or source == "released_pool":
        return _pool(config, data)
    return _pipeline(config, task) if name == "diffusers" else _stored_generator(config, task)
