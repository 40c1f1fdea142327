"""Networks that halve or double their input work on a canvas a little larger than the image."""

import torch.nn.functional as F
from torch import Tensor


def pad_to(images: Tensor, height: int, width: int) -> Tensor:
    rows, columns = height - images.shape[2], width - images.shape[3]
    if not rows and not columns:
        return images
    return F.pad(images, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))


def crop_to(images: Tensor, height: int, width: int) -> Tensor:
    top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
    return images[:, :, top : top + height, left : left + width]


def round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple
