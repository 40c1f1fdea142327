"""How fast this CPU multiplies matrices, and how much of that a piece of work achieves."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from speed.bench import rate_of

SIDE, TRIES = 1024, 15


def peak_rate(dtype: torch.dtype) -> float:
    """Operations a second, at best. On AMD, oneDNN is twice as quick as torch's usual BLAS."""
    matrix = torch.randn(SIDE, SIDE).to(dtype)
    operands = [matrix, matrix.to_mkldnn()] if torch.backends.mkldnn.is_available() else [matrix]
    rates = (rate_of(lambda x=x: F.linear(x, matrix), 2 * SIDE**3) for x in operands * TRIES)
    return max(rates)


def operations(work: Callable[[], object]) -> int:
    """In its convolutions and matrix products."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def shares(rates: dict[str, tuple[float, bool]], per_image: int) -> dict[str, dict[str, float]]:
    """For each images a second, and whether they were in bfloat16."""
    types = {rounded: torch.bfloat16 if rounded else torch.float32 for _, rounded in rates.values()}
    peaks = {rounded: peak_rate(dtype) for rounded, dtype in types.items()}
    return {
        name: {"share": rate * per_image / peaks[rounded], "peak_gflops": peaks[rounded] / 1e9}
        for name, (rate, rounded) in rates.items()
    }


def written_share(found: dict[str, float]) -> str:
    return f"{found['share']:.0%} of {found['peak_gflops']:.0f} GFLOP/s"
