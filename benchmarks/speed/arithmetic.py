"""Measures the CPU's peak rate for matrix products, and the fraction that other work reaches."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from speed.bench import rate_of

MATRIX_SIZE = 1024
ATTEMPTS = 15


def peak_rate(dtype: torch.dtype) -> float:
    """Return the best FLOP/s. oneDNN is tried too, as on AMD it is twice as quick as BLAS."""
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE).to(dtype)
    operands = [matrix, matrix.to_mkldnn()] if torch.backends.mkldnn.is_available() else [matrix]
    operations = 2 * MATRIX_SIZE**3
    return max(rate_of(lambda x=x: F.linear(x, matrix), operations) for x in operands * ATTEMPTS)


def count_operations(work: Callable[[], object]) -> int:
    """Count the floating-point operations in the work's convolutions and matrix products."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def fractions_of_peak(
    rates: dict[str, tuple[float, bool]], operations_per_image: int
) -> dict[str, dict[str, float]]:
    """Each of `rates` has the images a second, and whether they were computed in bfloat16."""
    precisions = {bfloat16 for _, bfloat16 in rates.values()}
    peaks = {x: peak_rate(torch.bfloat16 if x else torch.float32) for x in precisions}
    return {
        name: {
            "share": rate * operations_per_image / peaks[bfloat16],
            "peak_gflops": peaks[bfloat16] / 1e9,
        }
        for name, (rate, bfloat16) in rates.items()
    }


def format_fraction_of_peak(found: dict[str, float]) -> str:
    return f"{found['share']:.0%} of {found['peak_gflops']:.0f} GFLOP/s"
