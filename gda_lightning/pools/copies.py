"""Finds each sample's nearest training image, mirrored or not, and whether it is a copy."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gda_lightning.data.images import ImageSet

# A copy is this much closer to a training image than the next different training image is.
COPY_RATIO = 1 / 3
SOURCE_COPY_RATIO = 1 / 10  # A variation is meant to lie near the image that it started from.
NUMBERS_PER_CHUNK = 2**22
EXACT_TERMS = 2**10  # Float32 adds so many products of numbers within ±128 without rounding.


@dataclass(frozen=True)
class Neighbours:
    """For each sample: the nearest training row, whether its mirror image is what is near.

    `is_source` says whether the sample started from that row.
    """

    rows: np.ndarray
    mirrored: np.ndarray
    copied: np.ndarray
    is_source: np.ndarray


def _in_pieces(pixels: Tensor, device: torch.device) -> tuple[tuple[Tensor, ...], Tensor]:
    """Centred pixels in pieces whose products are exact, and each image's squared length."""
    pieces = pixels.to(device).flatten(1).float().sub_(128).split(EXACT_TERMS, 1)
    return pieces, torch.stack([piece.square().sum(1) for piece in pieces]).double().sum(0)


def _nearest(
    queries: Tensor, train: ImageSet, device: torch.device, others_only: bool = False
) -> tuple[Tensor, Tensor]:
    """The least pixel distance of each (N, H, W, C) uint8 query, and that training row."""
    pieces, lengths = _in_pieces(queries, device)
    best = torch.full_like(lengths, torch.inf)
    rows, start = torch.zeros_like(lengths, dtype=torch.int64), 0
    for chunk in train.chunks(max(1, NUMBERS_PER_CHUNK // max(queries.flatten(1).shape))):
        others, other_lengths = _in_pieces(chunk, device)
        squares = lengths[:, None] + other_lengths  # Exact, so a twin is at 0.
        for piece, other in zip(pieces, others, strict=True):
            squares.sub_(piece @ other.T, alpha=2)
        if others_only:
            squares[squares == 0] = torch.inf
        least, where = squares.min(1)
        rows, best = torch.where(least < best, where + start, rows), best.minimum(least)
        start += len(chunk)
    return best.sqrt().cpu(), rows.cpu()


def find_neighbours(samples: ImageSet, train: ImageSet, device: torch.device) -> Neighbours:
    pixels = samples.gather(np.arange(len(samples)))
    distances, rows = _nearest(torch.cat([pixels, pixels.flip(2)]), train, device)
    distance, mirrored = distances.view(2, -1).min(0)
    nearest = rows.view(2, -1).gather(0, mirrored[None])[0].numpy()
    distinct, repeats = np.unique(nearest, return_inverse=True)
    spacing, _ = _nearest(train.gather(distinct), train, device, others_only=True)
    is_source = np.zeros(len(samples), bool)
    if samples.sources is not None:
        is_source = train.subset(distinct).fingerprints()[repeats] == samples.sources
    limits = np.where(is_source, SOURCE_COPY_RATIO, COPY_RATIO) * spacing.numpy()[repeats]
    return Neighbours(nearest, mirrored.bool().numpy(), distance.numpy() < limits, is_source)
