"""Tiny, randomly initialised models, saved as their libraries save real ones."""

import json

import timm
import torch
import transformers
from safetensors.torch import save_file

SIDE, MEAN, SPREAD = 32, [0.2, 0.4, 0.6], [0.3, 0.2, 0.5]
TOWER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "image_size": SIDE,
    "patch_size": 8,
}
TEXT = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
STAGES = {"hidden_sizes": [4, 8, 12, 16], "depths": [1, 1, 1, 1]}
TRANSFORMERS = {
    "dinov2": ("Dinov2Model", TOWER),
    "dinov2_with_registers": ("Dinov2WithRegistersModel", TOWER),
    "vit": ("ViTForImageClassification", TOWER),
    "resnet": ("ResNetForImageClassification", STAGES | {"embedding_size": 4}),
    "clip": ("CLIPModel", {"vision_config": TOWER, "text_config": TEXT}),
    "siglip": ("SiglipModel", {"vision_config": TOWER, "text_config": TEXT}),
}
TIMM = {
    "resnet10t": {"channels": [8, 8, 16, 16], "stem_width": 8},
    "test_vit": {"img_size": SIDE, "patch_size": 8, "depth": 4, "embed_dim": 16},
}


def save_tiny(kind, folder, seed=0):
    """The model, in eval mode."""
    torch.manual_seed(seed)
    if kind in TIMM:
        model = timm.create_model(kind, num_classes=7, **TIMM[kind])
        expects = {"input_size": [3, SIDE, SIDE], "mean": MEAN, "std": SPREAD}
        expects["fixed_input_size"] = "img_size" in TIMM[kind]
        config = {"architecture": kind, "num_classes": 7, "model_args": TIMM[kind]}
        folder.mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": expects}))
        save_file(model.state_dict(), folder / "model.safetensors")
    else:
        name, settings = TRANSFORMERS[kind]
        model = getattr(transformers, name)(transformers.AutoConfig.for_model(kind, **settings))
        model.save_pretrained(folder)
        processor = {"image_mean": MEAN, "image_std": SPREAD, "size": {"shortest_edge": 40}}
        processor["crop_size"] = {"height": SIDE, "width": SIDE}
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model.eval()


def edit_json(file, **entries):
    file.write_text(json.dumps(json.loads(file.read_text()) | entries))
