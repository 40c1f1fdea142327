"""Reads NVIDIA's network pickles as data. Nothing that a file names or holds is ever run."""

import io
import math
import pickle
import pickletools
import struct
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from gda_lightning.errors import InputError

STORAGE_MAGIC = 0x1950A86A20F9469CFC6C
STORAGE_PROTOCOL = 1001
STORAGE_TYPES = {"torch.FloatStorage": "<f4", "torch.HalfStorage": "<f2"}
SCALAR_CODES = {"f8": "d", "f4": "f", "f2": "e", "i8": "q", "i4": "i", "b1": "?"}


class Record:
    """A record holds a pickled object's class name and attributes, without importing the class."""

    class_name = ""
    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


@dataclass(frozen=True, slots=True)
class _SealedArray:
    """Wraps an array, because a pickle could otherwise rewrite it through `__setstate__`."""

    array: np.ndarray


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves the names in a pickle to the given stand-ins, and refuses any other name."""

    def __init__(self, file: IO[bytes], stand_ins: dict[str, Any]) -> None:
        super().__init__(file)
        self.file = file
        self.stand_ins = stand_ins

    def load(self) -> Any:
        # The unpickler would allocate a memo table as long as any index that the file names.
        start = self.file.tell()
        for count, (operation, argument, _) in enumerate(pickletools.genops(self.file)):
            if operation.name.endswith("PUT") and not 0 <= int(argument or 0) <= count:
                raise pickle.UnpicklingError("it numbers more objects than it holds")
        self.file.seek(start)
        return super().load()

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in self.stand_ins:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is not allowed")
        return self.stand_ins[f"{module}.{name}"]


class _StorageUnpickler(_RestrictedUnpickler):
    def persistent_load(self, identity: Any) -> Any:
        return identity


def _storage(content: bytes) -> _SealedArray:
    """Parse a storage in torch's legacy format: five pickles, a count and the raw elements."""
    file = io.BytesIO(content)
    magic, protocol, system, identity, keys = (
        _StorageUnpickler(file, STORAGE_TYPES).load() for _ in range(5)
    )
    kind, dtype, key, _, count = identity[:5]
    (stored,) = struct.unpack("<q", file.read(8))
    if (
        (magic, protocol, kind, keys, stored)
        != (STORAGE_MAGIC, STORAGE_PROTOCOL, "storage", [key], count)
        or not system["little_endian"]
        or dtype not in STORAGE_TYPES.values()
        or len(content) - file.tell() != count * np.dtype(dtype).itemsize
    ):
        raise ValueError("a storage does not match its header")
    return _SealedArray(np.frombuffer(content, dtype, offset=file.tell()))


def _tensor(storage: _SealedArray, offset: int, size: Any, stride: Any, *_: Any) -> _SealedArray:
    """Rebuild a tensor as a view of its storage, after checking that it stays inside it."""
    flat = storage.array
    if not all(type(number) is int and number >= 0 for number in (offset, *size, *stride)):
        raise ValueError("a tensor has a negative or non-integer size, stride or offset")
    last = offset + sum((length - 1) * step for length, step in zip(size, stride, strict=True))
    if flat.ndim != 1 or not 0 < math.prod(size) <= len(flat) or last >= len(flat):
        raise ValueError("a tensor reaches outside its storage")
    strides = [step * flat.strides[0] for step in stride]
    return _SealedArray(
        np.lib.stride_tricks.as_strided(flat[offset:], size, strides, writeable=False)
    )


def _persistent_object(description: dict[str, Any]) -> Record:
    record = Record()  # The description's "module_src" is dropped here, unread.
    record.class_name, record.state = description["class_name"], description["state"]
    return record


def _dtype(code: str, *_: Any) -> Record:
    if code not in SCALAR_CODES:
        raise ValueError(f"it has a NumPy value of type {code!r}, which is not a plain number")
    record = Record()
    record.class_name = code
    return record


def _scalar(dtype: Record, content: bytes) -> float:
    order = ">" if dtype.state[1] == ">" else "<"
    return struct.unpack(order + SCALAR_CODES[dtype.class_name], content)[0]


def _stand_ins() -> dict[str, Any]:
    """Make new stand-ins for each file, because a pickle can set attributes on what it names."""
    functions: dict[str, Callable[..., Any]] = {
        "torch_utils.persistence._reconstruct_persistent_obj": _persistent_object,
        "torch._utils._rebuild_parameter": lambda values, *_: values,
        "torch._utils._rebuild_tensor_v2": _tensor,
        "torch.storage._load_from_bytes": _storage,
        "numpy.core.multiarray.scalar": _scalar,
        "numpy._core.multiarray.scalar": _scalar,
        "numpy.dtype": _dtype,
    }

    def wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: function(*arguments)

    return {
        **{name: wrapped(function) for name, function in functions.items()},
        "torch.nn.modules.container.ModuleDict": type("ModuleDict", (Record,), {}),
        "dnnlib.util.EasyDict": type("EasyDict", (dict,), {}),
        "collections.OrderedDict": OrderedDict,
        "builtins.set": set,
    }


def read_pickle(path: Path) -> dict[str, Any]:
    """Read the file's top-level dict, which has a `Record` for each network."""
    try:
        with path.open("rb") as file:
            root = _RestrictedUnpickler(file, _stand_ins()).load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path} is refused as an NVIDIA network pickle: {error}.") from error
    if not isinstance(root, dict):
        raise InputError(f"{path} is a pickle, but not one of NVIDIA's network files.")
    return root


def weights_of(module: Record, prefix: str = "") -> dict[str, Tensor]:
    """Return the state dict of a pickled module, in float32."""
    weights = {}
    for name, values in {**module.state["_parameters"], **module.state["_buffers"]}.items():
        if values is not None:
            weights[prefix + name] = torch.from_numpy(np.array(values.array, np.float32, order="C"))
    for name, child in module.state["_modules"].items():
        if child is not None:
            weights |= weights_of(child, f"{prefix}{name}.")
    return weights
