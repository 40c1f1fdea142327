"""Runs a network's linear layers as products of 8-bit integers, on an x86 CPU.

That moves DINOv2's features by a tenth of their length, and the rounding differs between CPUs and
runtimes. A head learns as well from such features, but a few of its predictions would not be
repeatable. So only synthetic images, which are never predicted, take this path.
"""

import platform
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Without VNNI, pairs of products are summed in 16 bits, which larger weights would overflow.
MAX_WEIGHT = 63
MAX_INPUT = 127
INPUT_ZERO = 128


def is_available() -> bool:
    return platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()


class _Weights(NamedTuple):
    packed: Tensor
    scales: Tensor
    zeros: Tensor


def _quantised_weights(weight: Tensor) -> _Weights:
    scales = weight.abs().amax(1).clamp(min=1e-12) / MAX_WEIGHT
    integers = (weight / scales[:, None]).round().to(torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(integers, None)
    return _Weights(packed, scales, torch.zeros(len(weight), dtype=torch.int64))


def _quantised_inputs(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Give each token a scale of its own, so that no image depends on the others in its batch."""
    largest = torch.maximum(inputs.amax(-1, keepdim=True), -inputs.amin(-1, keepdim=True))
    scales = largest.clamp_(min=1e-12) / MAX_INPUT
    return (inputs * scales.reciprocal()).add_(INPUT_ZERO + 0.5).to(torch.uint8), scales


class Int8Products(TorchFunctionMode):
    """A context like `torch.autocast`. It keeps the weights that it has converted."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: dict[Tensor, _Weights] = {}
        self._latest: tuple[Tensor, Tensor, Tensor] | None = None

    def __deepcopy__(self, memo: Any) -> "Int8Products":
        return Int8Products()  # Packed weights cannot be copied, and a copy has other weights.

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function is F.linear:
            return self._linear(*arguments, **keywords or {})
        if self._latest and arguments and arguments[0] is self._latest[0]:
            self._latest = None  # This function may change the input in place.
        return function(*arguments, **keywords or {})

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if weight not in self._weights:
            self._weights[weight] = _quantised_weights(weight)
        # Queries, keys and values are computed from the same input.
        if self._latest is None or self._latest[0] is not input:
            self._latest = input, *_quantised_inputs(input.float())
        _, integers, scales = self._latest
        as_floats: tuple[Any, ...] = None, 1.0, 0, torch.float32, "none", [], ""
        products = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, INPUT_ZERO, *self._weights[weight], *as_floats
        )
        return products.mul_(scales) if bias is None else products.mul_(scales).add_(bias)
