"""GroupNorm and SiLU for sampling in bfloat16 on a CPU.

With a few channels in each group, torch's own kernel takes longer than all the convolutions.
Here every pass runs along whole lines of an image, which fill the CPU's vectors.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TORCH_IS_QUICK_FROM = 32 * 32  # pixels, from which it has a kernel that goes along the channels


def samples_in_cpu_bfloat16(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.bfloat16 and not torch.is_grad_enabled()


def normalised_silu(norm: nn.GroupNorm, x: Tensor, added: Tensor | None = None) -> Tensor:
    """silu(norm(x + added)), where `added` is (N, C). With that, `x` may be overwritten."""
    if not samples_in_cpu_bfloat16(x):
        return F.silu(norm(x if added is None else x + added[:, :, None, None]))
    count, channels, height, width = x.shape
    lines = x.permute(0, 2, 3, 1).reshape(count, height, width * channels)

    def along_a_line(values: Tensor) -> Tensor:
        return values.bfloat16().view(-1, 1, channels).expand(-1, width, -1).flatten(1)[:, None]

    def as_images(values: Tensor) -> Tensor:
        return values.view(count, height, width, channels).permute(0, 3, 1, 2)

    def group_means(values: Tensor) -> Tensor:
        columns = F.avg_pool2d(values[:, :, None].permute(0, 3, 1, 2), (height, 1)).float()
        means = columns.view(count, width, channels).mean(1)
        return means.view(count, norm.num_groups, -1).mean(2, keepdim=True)

    if added is not None:
        lines.add_(along_a_line(added))
    if height * width >= TORCH_IS_QUICK_FROM:
        return F.silu(norm(as_images(lines)), inplace=True)
    mean = group_means(lines)
    variance = (group_means(lines * lines) - mean * mean).clamp_(min=0)
    scale = norm.weight.view(norm.num_groups, -1) * (variance + norm.eps).rsqrt()
    shift = norm.bias.view(norm.num_groups, -1) - mean * scale
    result = torch.addcmul(along_a_line(shift), lines, along_a_line(scale))
    return as_images(F.silu(result, inplace=True))
