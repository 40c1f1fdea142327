"""Runs every generator, model and augmentation that has a YAML file, for a few steps each.

On a GPU they have the paper's sizes. Without one they are tiny, on a simulated device.
"""

import time
import traceback
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

import gda_lightning
from checks.parts import Check, missing_extra, status
from gda_lightning.config.command import Config
from gda_lightning.config.files import choices
from gda_lightning.engine.hardware import this_machine
from gda_lightning.run.compose import Presets
from gda_lightning.run.config import RunSettings
from tests import simulated_gpu
from tests.helpers import random_images

CLASSES = 2
BRIEF = {"steps": 2, "mG": 16, "batch_size": 8, "monitor.evaluations": 1, "monitor.samples": 8}
BRIEF |= {"quality.samples": 16, "data.path": "images.npz", "cache": "cache"}
PAPER = {"trainer.accelerator": "cuda", "generator.preset": "paper", "model.width": 64}
PAPER |= {"trainer.generator_micro_batch": 128}
TINY = {"trainer.accelerator": "mps", "generator.preset": "tiny", "model.width": 4}
TINY |= {"generator.batch_size": 4, "generator.channel_max": 4, "trainer.sampling_batch": 24}
FEW_STEPS = {"generator.steps": 2, "generator.sampling.steps": 2, "generator.lora.steps": 2}
# Each of these has code of its own on the device. The runs take them in turn.
OPTIONS = ({"mixup": 1.0, "cutmix": 1.0}, {"trainer.micro_batch": 4}, {"balance": "weights"})


def _pixel_pipeline() -> dict:
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    sizes = {"block_out_channels": (8,), "layers_per_block": 1, "norm_num_groups": 2}
    unet = UNet2DModel(16, **blocks, **sizes, num_class_embeds=CLASSES)
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained("on_pixels")
    return {"generator.source": "on_pixels", "generator.lora.steps": 0}


def _latent_pipeline() -> dict:
    import peft  # noqa: F401  The case is skipped if this is missing.

    from tests.tiny_pipelines import stable_diffusion

    stable_diffusion().save_pretrained("latent")
    return {"generator.source": "latent", "generator.strength": 0.5}


def _masked_parts() -> dict:
    from tests.image_sets import save_parts

    save_parts()
    return {"data.path": "parts", "data.group": "none"}


def _backbone(kind: str) -> dict:
    from tests.tiny_models import save_tiny

    if not Path(kind).exists():
        save_tiny(kind, Path(kind))
    return {"model.name": kind, "model.size": 32}


# These replace what would be downloaded or brought by the user, and reach further code paths.
VARIANTS = {
    "diffusers": [_pixel_pipeline, _latent_pipeline],
    "pool": [lambda: {"generator.source": "pool.npz"}],
    "paste": [_masked_parts],
    "edm": [lambda: {"generator.augment": 0.5, "generator.strength": [0.9, 1.0]}],
    "frozen": [lambda: _backbone("dinov2")],
    "timm": [lambda: _backbone("resnet10t")],
}


def _cases() -> list[tuple[dict, list]]:
    """Pair each generator with the next model and augmentation, until all have been used."""
    generators, models = (
        [(name, variant) for name in choices(group) for variant in VARIANTS.get(name, [dict])]
        for group in ("generator", "model")
    )
    plain = [x for x in models if x[0] == "resnet18"]
    models += plain * (len(generators) - len(models))
    return [
        (
            {"generator": generator[0], "model": model[0], "augment": augment},
            [generator[1], model[1]],
        )
        for generator, model, augment in zip(cycle(generators), models, cycle(choices("augment")))
    ]


def _applicable(keys: dict, chosen: dict) -> dict:
    """Leave out the keys that the chosen generator and model lack."""
    known = Presets(Config(RunSettings, chosen | {"data": "files"}), this_machine()).settable
    return {name: x for name, x in keys.items() if name in known}


def _attempt(chosen: dict, variants: list, keys: dict, on_gpu: bool) -> dict:
    began, operations = time.monotonic(), simulated_gpu.OnDevice.operations
    found = dict(chosen)
    try:
        found |= {name: x for variant in variants for name, x in variant().items()}
        gda_lightning.train(**_applicable(keys, chosen) | found)
    except ModuleNotFoundError as error:
        outcome = missing_extra(error)
        found["skipped" if outcome["status"] == "skipped" else "error"] = outcome["reason"]
    except Exception as error:
        traceback.print_exc(-12)
        found["error"] = repr(error)
    if on_gpu:
        found["peak_gib"] = round(torch.cuda.max_memory_allocated() / 2**30, 2)
        torch.cuda.reset_peak_memory_stats()
    else:
        found["operations_on_the_device"] = simulated_gpu.OnDevice.operations - operations
    return found | {"seconds": round(time.monotonic() - began, 1)}


def run(check: Check) -> dict:
    if not check.on_gpu:
        simulated_gpu.install()
    shape, count = ((32, 32, 3), 1000) if check.on_gpu else ((8, 8, 3), 40)
    for seed, name in enumerate(("images", "pool")):
        images = random_images(count, shape, CLASSES, seed)
        np.savez(name, image=images.images, label=images.labels)
    keys = BRIEF | FEW_STEPS | (PAPER if check.on_gpu else TINY)
    runs = [
        _attempt(chosen, variants, keys | option, check.on_gpu)
        for (chosen, variants), option in zip(_cases(), cycle(OPTIONS))
    ]
    return {"status": status(not any("error" in x for x in runs)), "runs": runs}
