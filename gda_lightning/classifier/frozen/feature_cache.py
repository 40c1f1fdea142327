"""Caches features on disk, under a hash of each image's pixels.

Every write is a new small file that appears whole and never changes, so processes need no lock,
even on a network drive. Only the index is held in memory.
"""

import hashlib
import logging
import uuid
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from gda_lightning.store.files import atomic

log = logging.getLogger(__name__)
KEY_BYTES = 16


def image_keys(pixels: np.ndarray) -> list[bytes]:
    """Return the cache key of each of (N, H, W, C) uint8 images."""
    shape = str(pixels.shape[1:]).encode()
    return [hashlib.sha256(shape + image.tobytes()).digest()[:KEY_BYTES] for image in pixels]


def _checksum(key: bytes, features: np.ndarray) -> int:
    return zlib.crc32(key + features.tobytes())


class FeatureCache:
    """Stores rows of `width` float32 numbers. Each backbone needs a `folder` of its own."""

    def __init__(self, folder: Path, width: int) -> None:
        self.folder, self.width = folder, width
        self._locations: dict[bytes, tuple[Path, int]] = {}
        self._indexed: set[Path] = set()

    def missing(self, keys: Sequence[bytes]) -> list[int]:
        """Return the positions of the keys that no process has stored yet."""
        if any(key not in self._locations for key in keys):
            for file in sorted(set(self.folder.glob("[!.]*.safetensors")) - self._indexed):
                self._index(file)
        return [position for position, key in enumerate(keys) if key not in self._locations]

    def read(self, keys: Sequence[bytes]) -> tuple[np.ndarray, list[int]]:
        """Return (N, width) features, and the positions of the missing or damaged rows."""
        features, missing = np.zeros((len(keys), self.width), np.float32), set(self.missing(keys))
        by_file = defaultdict(list)
        for position, key in enumerate(keys):
            if position not in missing:
                file, row = self._locations[key]
                by_file[file].append((position, row))
        for file, wanted in by_file.items():
            try:
                with safe_open(file, "np") as opened:
                    rows, checksums = opened.get_slice("features"), opened.get_tensor("checksums")
                    for position, row in wanted:
                        features[position] = rows[row : row + 1]
                        if _checksum(keys[position], features[position]) != checksums[row]:
                            raise ValueError("wrong checksum")
            except (SafetensorError, FileNotFoundError, ValueError, IndexError):
                self._discard(file)
                missing.update(position for position, _ in wanted)
        return features, sorted(missing)

    def write(self, keys: Sequence[bytes], features: np.ndarray) -> None:
        content = {
            "keys": np.frombuffer(b"".join(keys), np.uint8).reshape(-1, KEY_BYTES),
            "features": np.ascontiguousarray(features),
            "checksums": np.array(list(map(_checksum, keys, features)), np.int64),
        }
        file = self.folder / f"{uuid.uuid4().hex}.safetensors"
        with atomic(file) as temporary:
            save_file(content, temporary)
        self._index(file)

    def _index(self, file: Path) -> None:
        self._indexed.add(file)
        try:
            with safe_open(file, "np") as opened:
                for row, key in enumerate(opened.get_tensor("keys")):
                    self._locations.setdefault(key.tobytes(), (file, row))
        except (SafetensorError, FileNotFoundError):
            self._discard(file)

    def _discard(self, file: Path) -> None:
        self._locations = {
            key: location for key, location in self._locations.items() if location[0] != file
        }
        with suppress(FileNotFoundError):  # Another process may have moved it first.
            file.replace(file.with_name(file.name + ".damaged"))
            log.warning("%s is damaged, so it is set aside and its work is done again.", file)
