"""Independent random streams, each named by the run's seed and a purpose."""

import hashlib

import numpy as np


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Hash a seed and a purpose into a 63-bit seed."""
    name = "/".join(str(part) for part in (seed, *purpose))
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little") >> 1


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return the random generator for one purpose."""
    return np.random.default_rng(derive_seed(seed, *purpose))


def lasting_permutation(count: int, seed: int, *purpose: str | int) -> np.ndarray:
    """Shuffle for a split. NumPy keeps RandomState, unlike Generator, fixed across versions."""
    return np.random.RandomState(derive_seed(seed, *purpose) % 2**32).permutation(count)
