"""Finds each sample's nearest training image, flipped or not, and tells if it is a copy."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gda_lightning.data.images import ImageSet

# A sample is a copy if its distance to a training image is below this fraction of the distance
# from that image to the nearest different training image.
COPY_RATIO = 1 / 3
SOURCE_COPY_RATIO = 1 / 10  # A variation is meant to lie near the image that it started from.
NUMBERS_PER_CHUNK = 2**22
EXACT_TERMS = 2**10  # float32 can sum this many products of integers within ±128 exactly.


@dataclass(frozen=True)
class Neighbours:
    """The nearest training image of each sample, as (N,) arrays.

    Attributes:
        rows: That image's row in the training set.
        mirrored: True where it is the sample's horizontal flip that is nearest.
        copied: True where the sample counts as a copy of it.
        is_source: True where the sample is a variation that started from it.
    """

    rows: np.ndarray
    mirrored: np.ndarray
    copied: np.ndarray
    is_source: np.ndarray


def _split_pixels(pixels: Tensor, device: torch.device) -> tuple[tuple[Tensor, ...], Tensor]:
    """Split centred pixels into pieces with exact dot products, and give their squared norms."""
    pieces = pixels.to(device).flatten(1).float().sub_(128).split(EXACT_TERMS, 1)
    return pieces, torch.stack([piece.square().sum(1) for piece in pieces]).double().sum(0)


def _nearest(
    queries: Tensor, train: ImageSet, device: torch.device, others_only: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the distance from each (N, H, W, C) uint8 query to its nearest image, and that row.

    With `others_only`, images that equal the query are ignored.
    """
    pieces, norms = _split_pixels(queries, device)
    best = torch.full_like(norms, torch.inf)
    rows = torch.zeros_like(norms, dtype=torch.int64)
    start = 0
    for chunk in train.chunks(max(1, NUMBERS_PER_CHUNK // max(queries.flatten(1).shape))):
        others, other_norms = _split_pixels(chunk, device)
        # The squared distances are exact, so an identical image is at 0.
        squares = norms[:, None] + other_norms
        for piece, other in zip(pieces, others, strict=True):
            squares.sub_(piece @ other.T, alpha=2)
        if others_only:
            squares[squares == 0] = torch.inf
        chunk_best, chunk_rows = squares.min(1)
        rows = torch.where(chunk_best < best, chunk_rows + start, rows)
        best = best.minimum(chunk_best)
        start += len(chunk)
    return best.sqrt().cpu(), rows.cpu()


def find_neighbours(samples: ImageSet, train: ImageSet, device: torch.device) -> Neighbours:
    """Compare every sample, and its horizontal flip, with every training image in pixel space."""
    pixels = samples.gather(np.arange(len(samples)))
    distances, rows = _nearest(torch.cat([pixels, pixels.flip(2)]), train, device)
    distance, mirrored = distances.view(2, -1).min(0)
    nearest = rows.view(2, -1).gather(0, mirrored[None])[0].numpy()
    distinct, inverse = np.unique(nearest, return_inverse=True)
    spacing, _ = _nearest(train.gather(distinct), train, device, others_only=True)
    is_source = np.zeros(len(samples), bool)
    if samples.sources is not None:
        fingerprints = train.subset(distinct).fingerprints()[inverse, None]
        is_source = (fingerprints == samples.sources.reshape(len(samples), -1)).any(1)
    limits = np.where(is_source, SOURCE_COPY_RATIO, COPY_RATIO) * spacing.numpy()[inverse]
    return Neighbours(nearest, mirrored.bool().numpy(), distance.numpy() < limits, is_source)
