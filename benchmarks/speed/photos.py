"""Stand-ins for photographs and pretrained backbones, so that nothing is downloaded."""

import json
from pathlib import Path

import numpy as np
import timm
import transformers
from PIL import Image
from safetensors.torch import save_file

RESOLUTION = 224
PHOTO_SIZE = (500, 333)  # This is the usual size in the flowers data set.
CLASSES = 5


def write_photos(folder: Path, count: int, seed: int = 0) -> Path:
    """Write grainy blotches, which compress about as photographs do. Each class has a tint."""
    rng = np.random.default_rng(seed)
    tints = np.random.default_rng(0).integers(60, size=(CLASSES, 3))
    grain = rng.integers(24, size=(*PHOTO_SIZE[::-1], 3), dtype=np.uint8)
    for row in range(count):
        label = row % CLASSES
        blotches = rng.integers(170, size=(6, 9, 3)) + tints[label]
        smooth = Image.fromarray(blotches.astype(np.uint8)).resize(PHOTO_SIZE, Image.BILINEAR)
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(smooth) + grain).save(folder / f"{label}/{row}.jpg", quality=90)
    return folder


def write_dinov2(folder: Path, **changes: int) -> Path:
    """Write the architecture of facebook/dinov2-small, with random weights."""
    sizes = {
        "hidden_size": 384,
        "num_attention_heads": 6,
        "image_size": RESOLUTION,
        "patch_size": 14,
    }
    transformers.utils.logging.disable_progress_bar()
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes | changes)).save_pretrained(folder)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "size": RESOLUTION}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def write_resnet18(folder: Path) -> Path:
    model = timm.create_model("resnet18")
    folder.mkdir()
    expects = {x: model.pretrained_cfg[x] for x in ("input_size", "mean", "std")}
    config = {"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": expects}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")
    return folder
