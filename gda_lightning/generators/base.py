"""The interface that every generator implements."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from gda_lightning.config.rules import span_of_shares
from gda_lightning.data.images import ImageSet, Shape, describe_shape, to_float, to_pixels
from gda_lightning.data.splits import interleave
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.hardware import (
    LARGE_NETWORK_PARAMETERS,
    cpu_batch_size,
    gpu_sampling_batch_size,
)
from gda_lightning.engine.seeding import derive_seed, lasting_permutation
from gda_lightning.errors import InputError, RunError
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import FORMAT, atomic, digest

LARGE_NETWORK_CPU_BATCH_SIZE = 8


@dataclass(frozen=True)
class Task:
    """A task gives the (H, W, C) shape and the class frequencies of the images to generate.

    >>> Task((8, 8, 1), class_counts=(4, 2)).labels(0, 6).tolist()
    [0, 1, 0, 0, 1, 0]
    """

    shape: Shape
    class_counts: tuple[int, ...]
    class_names: tuple[str, ...] | None = None

    @property
    def classes(self) -> int:
        return len(self.class_counts)

    def labels(self, start: int, stop: int) -> np.ndarray:
        """Return the labels of samples start..stop. Any prefix follows the class frequencies."""
        return self._labels_of(np.arange(start, stop))

    @cached_property
    def _label_cycle(self) -> np.ndarray:
        """The samples' labels repeat this sequence, in which the classes are spread evenly."""
        labels = np.repeat(np.arange(self.classes), self.class_counts)
        return labels[interleave(labels)]

    @cached_property
    def _index_in_class_cycle(self) -> np.ndarray:
        indices = np.empty_like(self._label_cycle)
        by_class = np.argsort(self._label_cycle, kind="stable")
        indices[by_class] = np.concatenate([np.arange(count) for count in self.class_counts])
        return indices

    def _labels_of(self, rows: np.ndarray) -> np.ndarray:
        return self._label_cycle[rows % len(self._label_cycle)]

    def _index_in_class(self, rows: np.ndarray) -> np.ndarray:
        """Count, for each of these samples, the earlier samples that have the same label."""
        cycles, offsets = np.divmod(rows, len(self._label_cycle))
        per_cycle = np.array(self.class_counts)[self._label_cycle[offsets]]
        return cycles * per_cycle + self._index_in_class_cycle[offsets]


class Noise:
    """Noise gives samples start..start+count random numbers that do not depend on batching."""

    def __init__(self, seed: int, start: int, count: int, device: torch.device) -> None:
        self._seed = seed
        self._count = count
        self._device = device
        self._spans = [(start, count)]  # Each span is a first sample and a number of samples.
        self._calls = 0

    @classmethod
    def _of_rows(cls, seed: int, rows: np.ndarray, device: torch.device) -> Self:
        """Make the noise of samples that need not be consecutive."""
        noise = cls(seed, 0, len(rows), device)
        spans = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        noise._spans = [(int(span[0]), len(span)) for span in spans]
        return noise

    def uniform(self, *shape: int) -> Tensor:
        """Return (count, *shape) float32 numbers that are uniform between 0 and 1."""
        self._calls += 1
        size = math.prod(shape)
        # Each call has a stream of its own, in which sample i starts at position i * size.
        stream = np.random.PCG64(derive_seed(self._seed, "synthetic", self._calls))
        pieces = []
        position = 0
        for start, count in self._spans:
            pieces.append(stream.advance((start - position) * size).random_raw(count * size))
            position = start + count
        # 23 bits plus a half are exact in float32, so the result never reaches 0 or 1.
        top_bits = np.concatenate(pieces) >> np.uint64(41)
        integers = torch.from_numpy(top_bits.astype(np.float32)).to(self._device)
        return (integers.view(self._count, *shape) + 0.5) / 2**23

    def normal(self, *shape: int) -> Tensor:
        """Return (count, *shape) float32 numbers from the standard normal distribution."""
        return math.sqrt(2) * torch.erfinv(2 * self.uniform(*shape) - 1)


class StartImages:
    """The real images that image-to-image sampling starts from, and its range of strengths."""

    def __init__(self, real: ImageSet, strength: float | Sequence[float]) -> None:
        self.real = real
        self.strength = span_of_shares("strength", strength)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        return self.real.fingerprints()

    def digest(self) -> str:
        return digest(self.real.digest(), self.strength)

    def rows(self, labels: np.ndarray, index_in_class: np.ndarray, seed: int) -> np.ndarray:
        """Pick a real row for each sample. A class's images are used in turn, so equally often."""
        counts = np.bincount(self.real.labels, minlength=labels.max(initial=0) + 1)
        absent = labels[counts[labels] == 0]
        if len(absent):
            raise InputError(f"there is no real image of class {absent[0]} to start from.")
        shuffled = lasting_permutation(len(self.real), seed, "starts")
        by_class = shuffled[np.argsort(self.real.labels[shuffled], kind="stable")]
        class_offsets = counts.cumsum() - counts
        return by_class[class_offsets[labels] + index_in_class % counts[labels]]


class Generator(nn.Module):
    """The base class of generators. Implement `draw`, and `fit` if there is something to learn.

    Implement `redraw` as well, or instead, to start from real images.

    The constructor takes the task and the keys of the generator's YAML file. Only the state dict
    is cached, so what `fit` learns must be in parameters or buffers that the constructor creates.

    Attributes:
        conditional: If False, `draw` ignores the labels, and a classifier labels the images.
        self_contained: True if it learns from the images given to `fit` and from nothing else.
        tolerates_bfloat16: True if a run in bfloat16 may call `draw` under autocast.
    """

    conditional = True
    self_contained = False
    tolerates_bfloat16 = False
    kind: str | None = None  # A built-in generator's files record this name.
    start_images: StartImages | None = None
    batch_size_override: int | None = None  # trainer.sampling_batch sets it.
    memory_advice = ""  # What else a user can do when sampling runs out of memory.

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.provenance = Provenance()
        self.settings: dict[str, Any] = {}
        self.sampling: dict[str, Any] = {}

    @classmethod
    def create(cls, task: Task, settings: dict[str, Any], sampling: dict[str, Any]) -> Self:
        generator = cls(task, **settings)
        # `save` records both, so that `load_generator` can build the same generator again.
        generator.settings = settings
        generator.sampling = sampling
        return generator.eval()

    def fit(self, real: ImageSet, session: Session) -> None:
        """Learn from the m_S real images. It runs on every rank, and rank 0's result is kept."""

    def record_fit(self, fitted_on: Provenance) -> None:
        """Note in `provenance` the images that `fit` was given."""
        if self.provenance.saw_outside_data:
            self.provenance = fitted_on.on_top_of(self.provenance)
        else:
            self.provenance = replace(fitted_on, complete=self.self_contained)

    def draw(self, labels: Tensor, noise: Noise, **sampling: Any) -> Tensor:
        """Return (N, C, H, W) floats in -1..1 for (N,) labels. Take all randomness from `noise`."""
        raise NotImplementedError

    def redraw(
        self, images: Tensor, labels: Tensor, strengths: Tensor, noise: Noise, **sampling: Any
    ) -> Tensor:
        """Return variations of real (N, C, H, W) images in -1..1, in the form that `draw` does.

        Each of the (N,) strengths lies between 0, which keeps the image, and 1, which ignores it.
        """
        raise NotImplementedError

    def start_from(self, real: ImageSet, strength: float | Sequence[float]) -> Self:
        """Make every sample a variation of one of these images that has the sample's label.

        Args:
            strength: A number in 0..1, or the two ends of a range to draw it from.
        """
        if type(self).redraw is Generator.redraw:
            raise InputError(
                f"{type(self).__name__} has no redraw method, so it takes no strength."
            )
        if real.shape != self.task.shape:
            raise InputError(
                f"the images to start from are {describe_shape(real.shape)}, but the generator "
                f"makes {describe_shape(self.task.shape)} images."
            )
        self.start_images = StartImages(real, strength)
        return self

    def source_rows(self, start: int, stop: int, seed: int = 0) -> np.ndarray:
        """Return the rows of `start_from`'s images that samples start..stop start from."""
        return self._source_rows(np.arange(start, stop), seed)

    def _source_rows(self, rows: np.ndarray, seed: int) -> np.ndarray:
        if self.start_images is None:
            raise InputError("these samples start from noise. Call start_from first.")
        labels = self.task._labels_of(rows)
        return self.start_images.rows(labels, self.task._index_in_class(rows), seed)

    def parents(self, count: int, seed: int) -> tuple[ImageSet, np.ndarray] | None:
        """Return the real images that samples are made from, and (count, k) rows of them."""
        if self.start_images is None:
            return None
        return self.start_images.real, self.source_rows(0, count, seed)[:, None]

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers(), [torch.empty(0)])).device

    def load(self) -> Self:
        """Load any weights that are only kept while the generator works."""
        return self

    def release(self) -> None:
        """Give the device's memory back. The generator can still sample afterwards."""
        self.cpu()

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    @property
    def batch_size(self) -> int:
        """The default sampling batch size. Batches are always full, so rounding is repeatable."""
        parameters = self.parameter_count
        if self.device.type != "cpu":
            return gpu_sampling_batch_size(self.task.shape, parameters)
        if parameters > LARGE_NETWORK_PARAMETERS:
            return LARGE_NETWORK_CPU_BATCH_SIZE
        return cpu_batch_size(self.task.shape)

    @property
    def sampling_batch_size(self) -> int:
        return self.batch_size_override or self.batch_size

    def _sampler_version(self, bfloat16: bool) -> int:
        """Return the version of the sampler under these settings.

        Raise it when a change makes the same weights and settings give other images. The cache
        then never extends a pool that an earlier version began.
        """
        return 1

    def sample(self, count: int, seed: int = 0, **sampling: Any) -> ImageSet:
        """Return samples 0..count of this seed, with `.images` (N, H, W, C) uint8 and `.labels`."""
        if count < 0 or count != int(count):
            raise InputError(f"count must be a whole number, 0 or more; got {count}.")
        count = int(count)
        batch_size = self.sampling_batch_size
        images = np.empty((count, *self.task.shape), np.uint8)
        for index, start in enumerate(range(0, count, batch_size)):
            batch = self.sample_batch(index, seed, **sampling)
            images[start : start + batch_size] = batch[: count - start]
        return ImageSet(images, self.task.labels(0, count))

    def sample_batch(self, index: int, seed: int, **sampling: Any) -> np.ndarray:
        batch_size = self.sampling_batch_size
        rows = np.arange(index * batch_size, (index + 1) * batch_size)
        return self.sample_rows(rows, seed, **sampling)

    @torch.no_grad()
    def sample_rows(self, rows: np.ndarray, seed: int, **sampling: Any) -> np.ndarray:
        batch_size = self.sampling_batch_size
        # Kernels round differently at other batch sizes, so a short batch is filled with repeats.
        self.load().eval()
        images = self._generate(np.resize(rows, batch_size), seed, self.sampling | sampling)
        height, width, channels = self.task.shape
        expected = (batch_size, channels, height, width)
        if images.shape != expected:
            method = "redraw" if self.start_images else "draw"
            raise InputError(
                f"{type(self).__name__}.{method} returned shape {describe_shape(images.shape)}, "
                f"but {describe_shape(expected)} (N, C, H, W) is needed."
            )
        if not images.isfinite().all():
            raise RunError(f"{type(self).__name__} generated images with NaN or infinite pixels.")
        return to_pixels(images[: len(rows)].float()).cpu().numpy()

    def _generate(self, rows: np.ndarray, seed: int, sampling: dict[str, Any]) -> Tensor:
        labels = torch.from_numpy(self.task._labels_of(rows)).to(self.device)
        noise = Noise._of_rows(seed, rows, self.device)
        if self.start_images is None:
            return self.draw(labels, noise, **sampling)
        pixels = self.start_images.real.gather(self._source_rows(rows, seed))
        lowest, highest = self.start_images.strength
        strengths = lowest + (highest - lowest) * noise.uniform()
        return self.redraw(to_float(pixels.to(self.device)), labels, strengths, noise, **sampling)

    def as_inputs(self, latents: Any, labels: Any) -> tuple[Tensor, Tensor]:
        """Convert arrays or tensors to float32 latents and int64 labels on this device."""
        latents = torch.as_tensor(latents, dtype=torch.float32, device=self.device)
        labels = torch.as_tensor(labels, dtype=torch.int64, device=self.device)
        out_of_range = (labels < 0) | (labels >= self.task.classes)
        if labels.shape != latents.shape[:1] or out_of_range.any():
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
