"""The interface that every generator implements."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from gda_lightning.data.images import ImageSet, Shape, describe_shape, to_float, to_pixels
from gda_lightning.data.splits import interleave
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.hardware import LARGE_NETWORK, cpu_batch_size, gpu_sampling_batch_size
from gda_lightning.engine.seeding import derive_seed
from gda_lightning.errors import InputError, RunError
from gda_lightning.generators.starts import Starts
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import FORMAT, atomic


@dataclass(frozen=True)
class Task:
    """What a generator makes: images of `shape` (H, W, C), in classes of these frequencies.

    >>> Task((8, 8, 1), class_counts=(4, 2)).labels(0, 6).tolist()
    [0, 1, 0, 0, 1, 0]
    """

    shape: Shape
    class_counts: tuple[int, ...]
    class_names: tuple[str, ...] | None = None

    @property
    def classes(self) -> int:
        return len(self.class_counts)

    @cached_property
    def _cycle(self) -> np.ndarray:
        labels = np.repeat(np.arange(self.classes), self.class_counts)
        return labels[interleave(labels)]

    def labels(self, start: int, stop: int) -> np.ndarray:
        """The classes of synthetic images start..stop. Any prefix follows the frequencies."""
        return self._labels_of(np.arange(start, stop))

    def _labels_of(self, rows: np.ndarray) -> np.ndarray:
        return self._cycle[rows % len(self._cycle)]

    @cached_property
    def _turns_in_cycle(self) -> np.ndarray:
        turns = np.empty_like(self._cycle)
        within = np.concatenate([np.arange(count) for count in self.class_counts])
        turns[np.argsort(self._cycle, kind="stable")] = within
        return turns

    def _turns(self, rows: np.ndarray) -> np.ndarray:
        """For each of those images, how many earlier ones have its class."""
        cycles, places = np.divmod(rows, len(self._cycle))
        per_cycle = np.array(self.class_counts)[self._cycle[places]]
        return cycles * per_cycle + self._turns_in_cycle[places]


class Noise:
    """Random numbers for images start..start+count, the same however images are batched."""

    def __init__(self, seed: int, start: int, count: int, device: torch.device) -> None:
        self._seed, self._count, self._device = seed, count, device
        self._runs, self._calls = [(start, count)], 0  # Each run's first image, and its length.

    @classmethod
    def _of_rows(cls, seed: int, rows: np.ndarray, device: torch.device) -> Self:
        noise = cls(seed, 0, len(rows), device)
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        noise._runs = [(int(run[0]), len(run)) for run in runs]
        return noise

    def uniform(self, *shape: int) -> Tensor:
        """(count, *shape) float32, uniform between 0 and 1."""
        self._calls += 1
        size = math.prod(shape)
        bits = np.random.PCG64(derive_seed(self._seed, "synthetic", self._calls))
        pieces, place = [], 0
        for start, count in self._runs:
            pieces.append(bits.advance((start - place) * size).random_raw(count * size))
            place = start + count
        raw = np.concatenate(pieces)
        # 23 bits and a half step stay exact in float32, and never reach 0 or 1.
        cells = torch.from_numpy((raw >> np.uint64(41)).astype(np.float32)).to(self._device)
        return (cells.view(self._count, *shape) + 0.5) / 2**23

    def normal(self, *shape: int) -> Tensor:
        """(count, *shape) float32, standard normal."""
        return math.sqrt(2) * torch.erfinv(2 * self.uniform(*shape) - 1)


class Generator(nn.Module):
    """Implement `draw`, and `fit` if there is something to learn.

    Implement `redraw` as well, or instead, to start from real images.

    The constructor takes the task and the keys of the generator's YAML file. What `fit` learns
    must live in parameters or buffers that the constructor creates: those are what is cached.
    """

    conditional = True
    """If False, `draw` ignores the labels, and a classifier labels the images."""
    self_contained = False
    """Whether it learns from the images given to `fit` and from nothing else."""
    tolerates_bfloat16 = False
    """Whether a run in bfloat16 may call `draw` under autocast."""
    kind: str | None = None
    start_images: Starts | None = None
    batch_size_override: int | None = None  # From trainer.sampling_batch. It beats `batch_size`.

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.provenance = Provenance()
        self.settings: dict[str, Any] = {}
        self.sampling: dict[str, Any] = {}

    @classmethod
    def create(cls, task: Task, settings: dict[str, Any], sampling: dict[str, Any]) -> Self:
        generator = cls(task, **settings)
        generator.settings, generator.sampling = settings, sampling
        return generator.eval()

    def fit(self, real: ImageSet, session: Session) -> None:
        """Learn from the m_S real images. It runs on every rank, and rank 0's result is kept."""

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        """(N, C, H, W) floats in -1..1 for (N,) labels, with all randomness from `noise`."""
        raise NotImplementedError

    def redraw(
        self, images: Tensor, labels: Tensor, strengths: Tensor, noise: Noise, **sampling: Any
    ) -> Tensor:
        """Like `draw`, but from real (N, C, H, W) images in -1..1 that have these labels.

        Each of the (N,) strengths lies between 0, which keeps the image, and 1, which forgets it.
        """
        raise NotImplementedError

    def start_from(self, real: ImageSet, strength: float | Sequence[float]) -> Self:
        """Make every sample a variation of one of these images, of its own class.

        Args:
            strength: In 0..1, or the lowest and highest of a range to draw it from.
        """
        if type(self).redraw is Generator.redraw:
            raise InputError(
                f"{type(self).__name__} has no redraw method, so it takes no strength."
            )
        if real.shape != self.task.shape:
            raise InputError(
                f"the images to start from are {describe_shape(real.shape)}, but the generator "
                f"makes {describe_shape(self.task.shape)} ones."
            )
        self.start_images = Starts(real, strength)
        return self

    def source_rows(self, start: int, stop: int, seed: int = 0) -> np.ndarray:
        """The row that each of images start..stop starts from, in those given to `start_from`."""
        return self._source_rows(np.arange(start, stop), seed)

    def _source_rows(self, rows: np.ndarray, seed: int) -> np.ndarray:
        if self.start_images is None:
            raise InputError("these samples start from noise. Call start_from first.")
        return self.start_images.rows(self.task._labels_of(rows), self.task._turns(rows), seed)

    def _drawn(self, rows: np.ndarray, seed: int, sampling: dict[str, Any]) -> Tensor:
        labels = torch.from_numpy(self.task._labels_of(rows)).to(self.device)
        noise = Noise._of_rows(seed, rows, self.device)
        if (starts := self.start_images) is None:
            return self.draw(labels, noise, **sampling)
        images = to_float(starts.real.gather(self._source_rows(rows, seed)).to(self.device))
        lowest, highest = starts.strength
        strengths = lowest + (highest - lowest) * noise.uniform()
        return self.redraw(images, labels, strengths, noise, **sampling)

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers(), [torch.empty(0)])).device

    @property
    def batch_size(self) -> int:
        """Sampling always computes whole batches of this size, so that rounding repeats too."""
        size, weights = cpu_batch_size(self.task.shape), sum(x.numel() for x in self.parameters())
        if self.device.type != "cpu":
            return gpu_sampling_batch_size(self.task.shape, weights)
        return 8 if weights > LARGE_NETWORK else size

    @property
    def sampling_batch_size(self) -> int:
        return self.batch_size_override or self.batch_size

    def sample_batch(self, index: int, seed: int, **sampling: Any) -> np.ndarray:
        size = self.sampling_batch_size
        return self.sample_rows(np.arange(index * size, (index + 1) * size), seed, **sampling)

    @torch.no_grad()
    def sample_rows(self, rows: np.ndarray, seed: int, **sampling: Any) -> np.ndarray:
        size = self.sampling_batch_size  # Fewer rows are repeated to fill the batch.
        images = self.eval()._drawn(np.resize(rows, size), seed, self.sampling | sampling)
        height, width, channels = self.task.shape
        if images.shape != (needed := (size, channels, height, width)):
            raise InputError(
                f"{type(self).__name__}.{'redraw' if self.start_images else 'draw'} returned shape "
                f"{describe_shape(images.shape)}, but {describe_shape(needed)} (N, C, H, W) is "
                "needed."
            )
        if not images.isfinite().all():
            raise RunError(f"{type(self).__name__} drew images with NaN or infinite pixels.")
        return to_pixels(images[: len(rows)].float()).cpu().numpy()

    def sample(self, count: int, seed: int = 0, **sampling: Any) -> ImageSet:
        """Synthetic images 0..count of this seed, with `.images` (N, H, W, C) and `.labels`."""
        if count < 0 or count != int(count):
            raise InputError(f"count must be a whole number, 0 or more; got {count}.")
        count, size = int(count), self.sampling_batch_size
        images = np.empty((count, *self.task.shape), np.uint8)
        for index, start in enumerate(range(0, count, size)):
            images[start : start + size] = self.sample_batch(index, seed, **sampling)[
                : count - start
            ]
        return ImageSet(images, self.task.labels(0, count))

    def as_inputs(self, latents: Any, labels: Any) -> tuple[Tensor, Tensor]:
        """Arrays or tensors as float32 latents and int64 labels on this generator's device."""
        latents = torch.as_tensor(latents, dtype=torch.float32, device=self.device)
        labels = torch.as_tensor(labels, dtype=torch.int64, device=self.device)
        if (
            labels.shape != latents.shape[:1]
            or ((labels < 0) | (labels >= self.task.classes)).any()
        ):
            raise InputError(f"each latent needs one label in 0..{self.task.classes - 1}.")
        return latents, labels

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file that `load_generator` opens."""
        header = {
            "format": FORMAT,
            "kind": self.kind,
            "task": asdict(self.task),
            "settings": self.settings,
            "sampling": self.sampling,
            "provenance": self.provenance.header(),
        }
        tensors = {
            key: value.cpu().contiguous().clone() for key, value in self.state_dict().items()
        }
        tensors["gda_seen"] = torch.from_numpy(self.provenance.fingerprints)
        with atomic(Path(path)) as temporary:
            save_file(tensors, temporary, {"gda_generator": json.dumps(header)})
