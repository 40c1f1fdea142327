"""Small files in the formats in which data sets and networks are published."""

import gzip
import hashlib
import io
import pickle
import struct
import sys
import tarfile
from collections import OrderedDict
from types import ModuleType
from unittest import mock

import numpy as np
from scipy.io import savemat


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def write_idx(path, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


def write_svhn(path, images):
    labels = np.where(images.labels == 0, 10, images.labels)[:, None].astype(np.uint8)
    savemat(path, {"X": images.images.transpose(1, 2, 3, 0), "y": labels})


class _Python2Pickler(pickle._Pickler):
    """CIFAR was pickled by Python 2, where both text and bytes were `str`."""

    def save_string(self, value):
        content = value.encode() if isinstance(value, str) else value
        self.write(pickle.BINSTRING + struct.pack("<i", len(content)) + content)

    dispatch = pickle._Pickler.dispatch | {bytes: save_string, str: save_string}


def write_cifar(path, source, train, test, classes):
    """The archive that the torchvision class `source` describes."""
    label_key = source.meta["key"].replace("label_names", "labels")
    members = {source.meta["filename"]: {source.meta["key"]: classes}}
    for listed, images in ((source.train_list, train), (source.test_list, test)):
        pieces = np.array_split(np.arange(len(images)), len(listed))
        for (name, _), rows in zip(listed, pieces, strict=True):
            flat = images.images[rows].transpose(0, 3, 1, 2).reshape(len(rows), -1)
            members[name] = {"data": flat, label_key: images.labels[rows].tolist()}
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            _Python2Pickler(file := io.BytesIO(), 2).dump(content)
            member = tarfile.TarInfo(f"{source.base_folder}/{name}")
            member.size = file.tell()
            archive.addfile(member, io.BytesIO(file.getvalue()))


def _reconstruct_persistent_obj(description):
    raise AssertionError("the reader called what the file names")


_reconstruct_persistent_obj.__module__ = "torch_utils.persistence"


class _Persistent:
    def __init__(self, module, class_name="Layer", arguments=None):
        children = {name: _Persistent(child) for name, child in module.named_children()}
        kept = module.state_dict().keys()
        buffers = {name: x for name, x in module.named_buffers(recurse=False) if name in kept}
        self.description = {
            "class_name": class_name,
            "module_src": "raise AssertionError('the embedded source was run')",
            "state": {
                "_parameters": OrderedDict(module.named_parameters(recurse=False)),
                "_buffers": OrderedDict(buffers),
                "_modules": OrderedDict(children),
                "_init_kwargs": arguments,
            },
        }

    def __reduce__(self):
        return _reconstruct_persistent_obj, (self.description,)


def write_nvidia_pickle(path, key, module, class_name, arguments):
    persistence = ModuleType("torch_utils.persistence")
    persistence._reconstruct_persistent_obj = _reconstruct_persistent_obj
    modules = {"torch_utils": ModuleType("torch_utils"), "torch_utils.persistence": persistence}
    with mock.patch.dict(sys.modules, modules):
        path.write_bytes(pickle.dumps({key: _Persistent(module, class_name, arguments)}, 4))
