"""A pretrained backbone, frozen, under a linear head."""

import copy
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gda_lightning.classifier.backbones.backbone import Backbone
from gda_lightning.classifier.frozen.feature_cache import FeatureCache, image_keys
from gda_lightning.data.images import ImageSet, to_float
from gda_lightning.engine.console import progress_bar
from gda_lightning.engine.reuse import reused
from gda_lightning.store.files import digest
from gda_lightning.store.limits import check_free_space

FEATURES_VERSION = 1  # Raise it when a backbone's features change.
CPU_BATCH = 8
INT8_BATCH = 4  # This keeps the activations in a core's cache.
GPU_BATCH = 64
# The cache is written after each chunk of this many images, so an interruption loses little.
CPU_CHUNK = 32
GPU_CHUNK = 256
# Inputs this close to whole grey levels are plain pixels, and can be looked up in the cache.
LEVEL_ROUNDING = 1e-4
_open_cache = reused(FeatureCache)


class FrozenNetwork(nn.Module):
    """Maps (N, C, H, W) floats in -1..1 to logits. It is always in eval mode.

    `head` sees standardised features, whose mean squared norm on the training images is 1.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        width = sum(backbone.blocks)
        self.backbone = backbone
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.head = nn.Linear(width, classes)
        self.cache: FeatureCache | None = None
        self._cache_of_samples: FeatureCache | None = None
        self.micro_batch: int | None = None
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        if torch.compiler.is_exporting() or torch.jit.is_tracing():
            return self.head((self.backbone(images) - self.centre) * self.scale)
        with torch.autocast(images.device.type, enabled=False):
            features = torch.cat([self._features(x) for x in images.split(self._chunk_size)])
            return self.head((features - self.centre) * self.scale)

    @torch.no_grad()
    def set_head(self, centre: Tensor, scale: Tensor, weight: Tensor, bias: Tensor) -> None:
        self.centre.copy_(centre)
        self.scale.copy_(scale)
        self.head.weight.copy_(weight)
        self.head.bias.copy_(bias)

    def attach_cache(self, folder: Path) -> None:
        """Keep features under `folder`. Call it once the backbone has its weights."""
        name = digest(FEATURES_VERSION, self.backbone.description, self.backbone.weights_digest)
        self.cache = _open_cache(folder / name, len(self.centre))

    def for_samples(self, folder: Path) -> "FrozenNetwork":
        """Return the same backbone in 8 bits. This network then looks its features up too."""
        quick = FrozenNetwork(copy.copy(self.backbone), self.head.out_features)
        quick.backbone.in_int8, quick.micro_batch = True, self.micro_batch or INT8_BATCH
        quick.attach_cache(folder)
        self._cache_of_samples = quick.cache
        return quick

    def fill_cache(self, images: ImageSet, rank: int = 0, world_size: int = 1) -> None:
        """Compute this rank's part of the features that the attached cache lacks."""
        cache = self.cache
        if cache is None:
            raise RuntimeError("fill_cache needs attach_cache first.")
        chunks = self._chunks(images)[rank::world_size]
        keys = [image_keys(images.pixels(rows)) for rows in chunks]
        missing = len(cache.missing([key for chunk_keys in keys for key in chunk_keys]))
        if not missing:
            return
        needed = missing * cache.width * self.centre.element_size()
        check_free_space(cache.folder, needed, "the images' features", "Use fewer images")
        waiting = {index: len(cache.missing(chunk_keys)) for index, chunk_keys in enumerate(keys)}
        with progress_bar("Computing features", sum(waiting.values()), "images") as bar:
            # The order is unseeded, so that processes with the same images split the work.
            for index in np.random.default_rng().permutation(len(chunks)):
                if cache.missing(keys[index]):
                    self._features_of_pixels(images.gather(chunks[index]))
                bar.update(waiting[index])

    def features(self, images: ImageSet) -> Tensor:
        """Return the images' (N, features) on the CPU, for `fit_head`."""
        if self.cache and not self._cache_of_samples:
            self.fill_cache(images)
        found = torch.empty(len(images), len(self.centre))
        description = "Reading features" if self.cache else "Computing features"
        with progress_bar(description, len(images), "images") as bar:
            for rows in self._chunks(images):
                found[rows] = self._features_of_pixels(images.gather(rows)).cpu()
                bar.update(len(rows))
        return found

    @property
    def _chunk_size(self) -> int:
        return CPU_CHUNK if self.centre.is_cpu else GPU_CHUNK

    def _chunks(self, images: ImageSet) -> list[np.ndarray]:
        size, rows = self._chunk_size, np.arange(len(images))
        return [rows[start : start + size] for start in rows[::size]]

    def _features(self, images: Tensor) -> Tensor:
        if self.cache:
            # Devices round the floats differently, but agree on the pixels behind them.
            levels = images.permute(0, 2, 3, 1).add(1).mul_(127.5)
            pixels = levels.round().clamp_(0, 255)
            if not len(images) or levels.sub_(pixels).abs_().max() <= LEVEL_ROUNDING:
                return self._features_of_pixels(pixels.byte()).to(images.device)
        return self._compute_features(images)

    def _features_of_pixels(self, pixels: Tensor) -> Tensor:
        device = self.centre.device
        if not self.cache:
            return self._compute_features(to_float(pixels.to(device)))
        keys = image_keys(pixels.cpu().numpy())
        features, missing = self.cache.read(keys)
        if missing and self._cache_of_samples:  # The gap monitor also reads the samples.
            features[missing], lacking = self._cache_of_samples.read([keys[x] for x in missing])
            missing = [missing[position] for position in lacking]
        if missing:
            features[missing] = (
                self._compute_features(to_float(pixels[missing].to(device))).cpu().numpy()
            )
            self.cache.write([keys[position] for position in missing], features[missing])
        return torch.from_numpy(features)

    @torch.no_grad()
    def _compute_features(self, images: Tensor) -> Tensor:
        """Run the backbone in small batches, since it enlarges the images."""
        if not len(images):
            return self.centre.new_empty(0, len(self.centre))
        batches = images.split(self.micro_batch or (CPU_BATCH if images.is_cpu else GPU_BATCH))
        return torch.cat([self.backbone(batch) for batch in batches])
