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
# A set stays on the GPU if it takes less than this fraction of the free memory.
MAX_MEMORY_FRACTION = 0.25


def staged(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return a CPU tensor, pinned if it is bound for a GPU so that the copy does not block."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # A new thread would otherwise claim memory on GPU 0.
        return tensor.pin_memory()


def prefetched(prepare: Callable[[T], U], items: Iterable[T], ahead: int) -> Iterator[U]:
    """Act as `map`, with a thread that works `ahead` items in advance."""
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
    """Tell whether the whole set can stay in the device's memory."""
    if device.type != "cuda" or not source.is_stored:
        return False
    free, _ = torch.cuda.mem_get_info(device)
    return len(source) * prod(source.shape) < MAX_MEMORY_FRACTION * free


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
        """Do the CPU's part of fetching these rows. Give the result to `deliver`."""
        return staged(self.source.gather(rows) if self.resident is None else rows, self.device)

    def deliver(self, request: Tensor) -> Tensor:
        """Return the requested pixels, on the device."""
        on_device = request.to(self.device, non_blocking=True)
        return on_device if self.resident is None else self.resident[on_device]
