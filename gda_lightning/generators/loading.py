"""Opens generator files. A file can name a built-in generator, but never a class to import."""

import json
import os
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from gda_lightning.errors import InputError
from gda_lightning.generators.base import Generator, Task
from gda_lightning.generators.config import FittedSettings, GeneratorSettings
from gda_lightning.generators.nvidia import build_with_weights, import_pickle
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import check_format


def built_in_generator(name: str) -> type[Generator] | None:
    """Return the class of the built-in generator that has this name, if there is one."""
    settings_class = GeneratorSettings.built_in().get(name)
    if settings_class is None or not issubclass(settings_class, FittedSettings):
        return None
    return settings_class.generator_class()


def is_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(9)
    return start[8:] != b"{"  # A safetensors file starts with an 8-byte length, and then JSON.


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor], Provenance]:
    """Read the header, the state dict and the provenance that `Generator.save` wrote."""
    with safe_open(path, "pt") as file:
        header = json.loads((file.metadata() or {})["gda_generator"])
        check_format(header["format"], path)
        weights = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    provenance = Provenance(weights.pop("gda_seen").numpy(), **header["provenance"])
    return header, weights, provenance


def restore(generator: Generator, path: Path) -> None:
    """Load the weights and the provenance from a file into a generator of any class."""
    _, weights, provenance = _read(path)
    generator.load_state_dict(weights)
    generator.provenance = provenance


def load_generator(path: str | os.PathLike[str]) -> Generator:
    """Open a run's generator.safetensors, or one of NVIDIA's StyleGAN2-ADA or EDM pickles."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    if is_pickle(path):
        return import_pickle(path)
    try:
        header, weights, provenance = _read(path)
        generator_class = built_in_generator(header["kind"])
        if generator_class is None:
            raise InputError(
                f"{path} holds a generator of your own class. Opening a file never imports "
                "code, so run it through its YAML file, which finds the weights in the cache."
            )
        # JSON has turned the task's tuples into lists.
        task = Task(**{name: value and tuple(value) for name, value in header["task"].items()})
        generator = build_with_weights(
            generator_class, task, header["settings"], header["sampling"], weights
        )
    except InputError:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is not a generator file, or is damaged: {error}.") from error
    generator.provenance = provenance
    return generator
