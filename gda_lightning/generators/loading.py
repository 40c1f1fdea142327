"""Opens stored generators. A file can name a built-in kind, but never a class to import."""

import json
import os
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from gda_lightning.errors import InputError
from gda_lightning.generators.base import Generator, Task
from gda_lightning.generators.cdcgan.generator import CDCGAN
from gda_lightning.generators.edm.generator import EDM
from gda_lightning.generators.gaussian.generator import Gaussian
from gda_lightning.generators.nvidia import import_pickle, with_weights
from gda_lightning.generators.stylegan2_ada.generator import StyleGAN2ADA
from gda_lightning.generators.vary.generator import Vary
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import check_format

BUILT_IN: dict[str | None, type[Generator]] = {
    kind.kind: kind for kind in (CDCGAN, EDM, Gaussian, StyleGAN2ADA, Vary)
}


def is_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(9)
    return start[8:] != b"{"  # A safetensors file has its header's length, then JSON.


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor], Provenance]:
    with safe_open(path, "pt") as file:
        header = json.loads((file.metadata() or {})["gda_generator"])
        check_format(header["format"], path)
        weights = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    return header, weights, Provenance(weights.pop("gda_seen").numpy(), **header["provenance"])


def restore(generator: Generator, path: Path) -> None:
    """Give a newly made generator of any class what `save` wrote."""
    _, weights, generator.provenance = _read(path)
    generator.load_state_dict(weights)


def load_generator(path: str | os.PathLike[str]) -> Generator:
    """Open one of our generator files, or one of NVIDIA's StyleGAN2-ADA or EDM pickles."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    if is_pickle(path):
        return import_pickle(path)
    try:
        header, weights, provenance = _read(path)
        if header["kind"] not in BUILT_IN:
            raise InputError(
                f"{path} holds a generator of your own class. Opening a file never imports "
                "code, so run it through its YAML file, which finds the fit in the cache."
            )
        stored = header["task"]
        task = Task(**{key: value and tuple(value) for key, value in stored.items()})
        kind = BUILT_IN[header["kind"]]
        generator = with_weights(
            lambda: kind.create(task, header["settings"], header["sampling"]), weights
        )
    except InputError:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is not a generator file, or is damaged: {error}.") from error
    generator.provenance = provenance
    return generator
