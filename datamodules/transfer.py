"""Brings images to a GPU without making it wait: resident there, or pinned and prefetched."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import prod
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from gda_lightning.data.images import ImageSet

T = TypeVar("T")
U = TypeVar("U")
RESIDENT_SHARE_OF_FREE_MEMORY = 0.25


def staged(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """On the host, and pinned for a GPU: only then does the copy there not block."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # A new thread would otherwise claim memory on GPU 0.
        return tensor.pin_memory()


def prefetched(prepare: Callable[[T], U], items: Iterable[T], ahead: int) -> Iterator[U]:
    """`map`, with a thread that works `ahead` items in advance."""
    if not ahead:
        yield from map(prepare, items)
        return
    thread = ThreadPoolExecutor(1, "prefetch")
    waiting: deque[Future[U]] = deque()
    try:
        for item in items:
            waiting.append(thread.submit(prepare, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        thread.shutdown(wait=False, cancel_futures=True)


def has_room(source: ImageSet, device: torch.device) -> bool:
    if device.type != "cuda" or not source.is_stored:
        return False
    free, _ = torch.cuda.mem_get_info(device)
    return len(source) * prod(source.shape) < RESIDENT_SHARE_OF_FREE_MEMORY * free


class Pixels:
    """Gathers rows on a GPU that has room for the whole set, and otherwise on the host."""

    def __init__(self, source: ImageSet, device: torch.device) -> None:
        self.source, self.device = source, device
        self.resident: Tensor | None = None
        if has_room(source, device):
            self.resident = torch.empty(
                (len(source), *source.shape), dtype=torch.uint8, device=device
            )
            filled = 0
            for chunk in source.chunks():
                self.resident[filled : filled + len(chunk)] = chunk
                filled += len(chunk)

    def request(self, rows: np.ndarray) -> Tensor:
        """The host's part of the work."""
        return staged(self.source.gather(rows) if self.resident is None else rows, self.device)

    def deliver(self, request: Tensor) -> Tensor:
        """The rows' pixels, on the device."""
        arrived = request.to(self.device, non_blocking=True)
        return arrived if self.resident is None else self.resident[arrived]
