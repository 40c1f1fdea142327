"""Decides which images each training step shows, by arithmetic on the seed and the step."""

from fractions import Fraction

import numpy as np

from gda_lightning.data.images import ImageSet
from gda_lightning.engine.hardware import check_batch_size
from gda_lightning.engine.seeding import lasting_permutation, stream
from gda_lightning.errors import InputError, counted


def batch_count(total: int, batch_size: int) -> int:
    return -(-total // batch_size)


def batch_start(index: int, total: int, batch_size: int) -> int:
    """Return where a batch starts when `total` items are shown once each.

    A last batch under half the size would give a noisy gradient, and could leave a rank with
    nothing, so then the last two batches share their items equally.
    """
    last = batch_count(total, batch_size) - 1
    if index > last:
        return total
    if index == last > 0 and 2 * (total - last * batch_size) < batch_size:
        return (total + (last - 1) * batch_size + 1) // 2
    return index * batch_size


class _Shuffled:
    """An endless sequence of shuffled passes over `count` rows."""

    def __init__(self, count: int, seed: int, name: str) -> None:
        self.count, self.seed, self.name = count, seed, name
        # The pass's number and its order are one tuple, so that threads replace both at once.
        self._latest = -1, np.empty(0, np.int64)

    def take(self, start: int, stop: int) -> np.ndarray:
        known, order = self._latest
        pieces = [order[:0]]
        while start < stop:
            number, offset = divmod(start, self.count)
            if number != known:
                known, order = number, stream(self.seed, self.name, number).permutation(self.count)
                self._latest = known, order
            pieces.append(order[offset : offset + stop - start])
            start += len(pieces[-1])
        return np.concatenate(pieces)


class MixPlan:
    """Treats training as a sequence of slots, with the real ones spread evenly among them.

    With `full_batches` every step takes `batch_size` slots and may straddle two epochs.
    Otherwise each epoch of m_S + m_G slots ends with a batch of its own. From the step
    `real_only_from` on, every slot is real.
    """

    def __init__(
        self,
        m_S: int,
        m_G: int,
        batch_size: int,
        real_fraction: float | None,
        seed: int,
        full_batches: bool,
        real_only_from: int | None = None,
    ) -> None:
        if real_fraction is not None and not 0 <= real_fraction <= 1:
            raise InputError(f"real_fraction must lie in 0..1; got {real_fraction}.")
        if m_S < 1 or batch_size < 1:
            raise InputError(f"m_S and batch_size must be 1 or more; got {m_S} and {batch_size}.")
        self.epoch_size, self.batch_size, self.full_batches = m_S + m_G, batch_size, full_batches
        self.steps_per_epoch = batch_count(self.epoch_size, batch_size)
        self.real_share = Fraction(m_S, self.epoch_size)
        if real_fraction is not None and m_G:
            self.real_share = Fraction(real_fraction).limit_denominator(10**9)
        self._real = _Shuffled(m_S, seed, "real order")
        self._synthetic = _Shuffled(m_G, seed, "synthetic order")
        self.real_only_from = real_only_from

    def _slots(self, steps: int) -> int:
        if self.full_batches:
            return steps * self.batch_size
        epochs, index = divmod(steps, self.steps_per_epoch)
        return epochs * self.epoch_size + batch_start(index, self.epoch_size, self.batch_size)

    def shown(self, steps: int) -> tuple[int, int]:
        """Count the real and synthetic images in the first `steps` steps, repeats included."""
        mixing = steps if self.real_only_from is None else min(steps, self.real_only_from)
        mixed = self._slots(mixing)
        synthetic = mixed - int(mixed * self.real_share + Fraction(1, 2))
        return self._slots(steps) - synthetic, synthetic

    def rows(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the real and the synthetic rows of that step's global batch."""
        real_start, synthetic_start = self.shown(step)
        real_stop, synthetic_stop = self.shown(step + 1)
        return (
            self._real.take(real_start, real_stop),
            self._synthetic.take(synthetic_start, synthetic_stop),
        )

    def synthetic_rows(self, steps: int) -> np.ndarray:
        """Return the synthetic rows of the first `steps` steps, in order."""
        return self._synthetic.take(0, self.shown(steps)[1])

    @property
    def smallest_batch(self) -> int:
        return sum(self.shown(self.steps_per_epoch)) - sum(self.shown(self.steps_per_epoch - 1))

    def check_shares(self, world_size: int, at_least: int = 1) -> None:
        """Refuse batches that would leave a process with fewer than `at_least` images."""
        check_batch_size(self.batch_size, world_size)
        if self.smallest_batch // world_size < at_least:
            raise InputError(
                f"the smallest batch has {counted(self.smallest_batch, 'image')} for "
                f"{counted(world_size, 'process', 'processes')}, and each needs {at_least}. Use a "
                f"batch size of {2 * at_least * world_size} or more, more images or fewer devices."
            )


def check_pool_size(size: int, m_G: int) -> None:
    if not 0 <= m_G <= size:
        raise InputError(
            f"asked for {m_G:,} synthetic images, but the pool holds {size:,}. "
            f"Sample more, or use mG={size} or fewer."
        )


def draw_rows(pool: ImageSet, m_G: int, seed: int) -> tuple[ImageSet, ImageSet]:
    """Split the pool into m_G random rows and the rest. Published pools may be sorted by class."""
    check_pool_size(len(pool), m_G)
    order = lasting_permutation(len(pool), seed, "pool rows")
    return pool.subset(np.sort(order[: int(m_G)])), pool.subset(order[int(m_G) :])
