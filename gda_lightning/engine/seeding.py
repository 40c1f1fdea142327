"""Independent random streams, each named by the run's seed and a purpose."""

import hashlib

import numpy as np


def derive_seed(seed: int, *purpose: str | int) -> int:
    name = "/".join(str(part) for part in (seed, *purpose))
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little") >> 1


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *purpose))


def lasting_permutation(count: int, seed: int, *purpose: str | int) -> np.ndarray:
    """A shuffle for splits: NumPy keeps RandomState, unlike Generator, fixed across versions."""
    return np.random.RandomState(derive_seed(seed, *purpose) % 2**32).permutation(count)
