"""Latent pipelines: a tiny Stable Diffusion that learns colours, and untrained SDXL, SD3, FLUX."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from diffusers import AutoPipelineForText2Image
from PIL import Image
from safetensors.torch import load_file

from gda_lightning.commands.table import COMMANDS
from gda_lightning.data.images import to_float, to_pixels
from gda_lightning.engine.fitting import seeded
from gda_lightning.errors import InputError, RunError
from gda_lightning.generators import Task
from gda_lightning.generators.diffusers import pretrained
from gda_lightning.generators.diffusers.latent import LatentDiffusion
from gda_lightning.generators.diffusers.lora import LoraRecipe, LoraTraining
from gda_lightning.pools.pool import open_pool
from gda_lightning.run.inputs import load_data, open_source
from tests import tiny_pipelines

pytestmark = pytest.mark.slow

KNOWN = {"brick": (1.0, 0, 0), "fen": (0, 1.0, 0), "sky": (0, 0, 1.0)}
NEW = {"mud": (0, 0, 1.0), "wool": (1.0, 0, 0)}  # Names that mean nothing to the model.
FAMILIES = ("stable_diffusion", "xl", "sd3", "flux")


def patches(colours, count):
    """Images in these colours, each with a shading of its own."""
    labels = torch.arange(count) % len(colours)
    shades = torch.rand(count, 1, 2, 2, generator=torch.Generator().manual_seed(count))
    shades = 0.6 + 1.4 * F.interpolate(shades, 8, mode="bilinear")
    return torch.tensor([*colours.values()])[labels].view(-1, 3, 1, 1) * shades - 1, labels


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The trained pipeline, and class folders of the colours under old and new names."""
    folder, prompts = tmp_path_factory.mktemp("latent"), [f"a {name}" for name in KNOWN]
    pipeline = tiny_pipelines.pretrained(*patches(KNOWN, 96), prompts, 80, 150)
    pipeline.save_pretrained(folder / "pipeline")
    for data, colours in (("known", KNOWN), ("new", NEW)):
        images, labels = patches(colours, 48)
        for number, (image, label) in enumerate(zip(to_pixels(images), labels, strict=True)):
            split = "train" if number < 24 else "val" if number < 36 else "test"
            (place := folder / data / split / [*colours][label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.numpy()).save(place / f"{number}.png")
    return folder


@pytest.fixture
def keys(folder):
    def keys(data="known", **given):
        own = {"source": folder / "pipeline", "prompt": "a {class}", "guidance": 2}
        own["sampling.steps"] = 8
        own |= {name.replace("__", "."): value for name, value in given.items()}
        common = {"data": "files", "data.path": str(folder / data), "generator": "diffusers"}
        common |= {"mG": 24, "trainer.sampling_batch": 24, "data.group": "none"}
        return common | {f"generator.{name}": x for name, x in own.items()}

    return keys


def opened(keys, batch_size=24):
    settings = COMMANDS["sample"].read(keys, None)
    source = open_source(settings, load_data(settings))
    source.origin.load().batch_size_override = batch_size
    return source


def colours_of(samples):
    return samples.images.mean((1, 2)).argmax(1)


def pool_of(results):
    return open_pool(Path(results["out"], "samples.npz"), Path())


def test_prompts_steer_the_class(keys):
    samples = opened(keys()).origin.sample(48)
    assert (colours_of(samples) == samples.labels).mean() > 0.9
    Path("prompts.yaml").write_text("brick: a sky\nsky: [a brick, a fen]")
    with pytest.raises(InputError, match="same prompt for fen and sky"):
        opened(keys(prompts="prompts.yaml"))
    Path("prompts.yaml").write_text("brick: a sky\nsky: [a brick]")
    swapped = opened(keys(prompts="prompts.yaml")).origin.sample(48)
    assert (colours_of(swapped) == 2 - swapped.labels).mean() > 0.9


def test_guidance_and_a_negative_prompt_steer_too(keys):
    # Guidance pulls from the negative prompt towards the prompt, and so past a fen's green.
    plain, pushed = (
        opened(keys(negative_prompt=x)).origin.sample(24) for x in ("a brick", "a fen")
    )
    bricks = plain.labels == 0
    unguided = opened(keys(guidance=1)).origin.sample(24)
    assert np.abs(plain.images[bricks].astype(int) - unguided.images[bricks]).max() <= 1
    assert pushed.images[bricks][..., 1].mean() < plain.images[bricks][..., 1].mean()


def test_strength_orders_the_distance_from_the_source(keys):
    distances = []
    for strength in (0, 0.125, 0.375, 1):
        source = opened(keys(strength=strength, guidance=1))
        samples, rows = source.origin.sample(24), source.origin.source_rows(0, 24)
        distances.append(np.abs(samples.images - source.real.train.images[rows].astype(int)).mean())
    assert 0 == distances[0] < distances[1] < distances[2] < distances[3]


@pytest.mark.parametrize("strength", [None, [0.3, 0.9]])
def test_an_image_is_the_same_however_it_is_batched(strength, keys):
    one, other = (opened(keys(strength=strength), size).origin.sample(6).images for size in (2, 6))
    assert np.abs(one.astype(int) - other).max() <= 1
    assert len(np.unique(one, axis=0)) == 6


def test_lora_learns_new_classes_and_its_file_can_be_used_again(keys, sample):
    adapted = keys("new", lora__steps=40, lora__lr=0.02, lora__rank=4, lora__batch_size=16)
    results = sample(**adapted)
    assert results["provenance"]["saw_outside_data"]
    assert results["provenance"]["seen"] == {"train": 24, "validation": None, "test": None}
    samples, file = pool_of(results).samples, Path(results["out"], "generator.safetensors")
    assert (colours_of(samples) == 2 - 2 * samples.labels).mean() > 0.9

    def loss_on_test_images(**given):
        source = opened(keys("new", lora__steps=1, **given))  # A new adapter changes nothing yet.
        test = source.real.test.subset(np.arange(240) % 12)
        with torch.no_grad(), seeded(0):
            return source.origin.loss(to_float(test.gather(slice(None))), torch.tensor(test.labels))

    assert loss_on_test_images(lora__weights=file) < 0.7 * loss_on_test_images()
    again = opened(keys("new", lora__weights=file)).origin
    assert np.abs(again.sample(24).images.astype(int) - samples.images).max() <= 1
    assert len(again.provenance.fingerprints) == 24

    # diffusers reads the same names, and what it then writes is a user's own LoRA file.
    layers = {x.removeprefix("unet."): y for x, y in load_file(file).items() if x != "gda_seen"}
    again.pipeline.save_lora_weights("theirs", unet_lora_layers=layers)
    theirs = opened(keys("new", lora__weights="theirs/pytorch_lora_weights.safetensors")).origin
    assert np.abs(theirs.sample(24).images.astype(int) - samples.images).max() <= 1


def test_a_stopped_lora_fit_resumes_from_a_small_checkpoint(keys, sample, monkeypatch):
    adapted = keys("new", lora__steps=6, lora__lr=0.02, sampling__steps=1) | {"checkpoint_every": 2}
    whole = sample(**adapted, out="whole", cache="one")
    step, taken = LoraTraining.training_step, []

    def failing_once(self, batch, batch_idx):
        taken.append(batch_idx)
        if taken == [0, 1, 2, 3, 4]:
            raise RunError("stopped")
        return step(self, batch, batch_idx)

    monkeypatch.setattr(LoraTraining, "training_step", failing_once)
    with pytest.raises(RunError, match="stopped"):
        sample(**adapted, out="resumed", cache="other")
    stored = torch.load(next(Path("other").rglob("last.ckpt")))["state_dict"]
    assert all("lora_" in name for name in stored)
    resumed = sample(**adapted, out="resumed", cache="other")
    assert taken[5:] == [4, 5]
    assert np.array_equal(pool_of(whole).samples.images, pool_of(resumed).samples.images)


def test_a_pool_is_extended_and_new_prompts_get_a_new_one(keys, sample, monkeypatch):
    batches, draw = [], LatentDiffusion.sample_batch
    monkeypatch.setattr(
        LatentDiffusion, "sample_batch", lambda *given: batches.append(given[1]) or draw(*given)
    )
    Path("prompts.yaml").write_text("sky: a sky")
    quick = keys(sampling__steps=1, prompts="prompts.yaml")
    sample(**quick, out="first")
    sample(**quick | {"mG": 48})
    assert batches == [0, 1]
    Path("prompts.yaml").write_text("sky: a lake")
    with pytest.raises(InputError, match="the generator changed"):
        sample(**quick, out="first")


@pytest.mark.parametrize("strength", [None, 0.9])
def test_blanked_images_are_drawn_again(strength, keys, folder):
    def with_checker(threshold):
        pipeline = AutoPipelineForText2Image.from_pretrained(folder / "pipeline")
        torch.manual_seed(0)
        tiny_pipelines.add_safety_checker(pipeline, threshold)
        shutil.rmtree("checked", ignore_errors=True)
        pipeline.save_pretrained("checked")
        return keys(source="checked", strength=strength, sampling__steps=2)

    given = with_checker(threshold=-2)  # Every cosine similarity exceeds it.
    with pytest.raises(RunError, match=r"'a brick' came out blank.*safety_checker=false"):
        opened(given).origin.sample(1)
    unchecked = opened(given | {"generator.safety_checker": False}).origin.sample(24).images

    generator = opened(given).origin
    checker, calls = generator.pipeline.safety_checker, []
    real_check = checker.forward

    def blanks_every_third_at_first(clip_input, images):
        calls.append(len(images))
        if len(calls) > 1:
            return images, [False] * len(images)
        images[::3] = real_check(clip_input[::3], images[::3].clone())[0]
        return images, [row % 3 == 0 for row in range(len(images))]

    checker.forward = blanks_every_third_at_first
    images = generator.sample(24).images
    assert calls == [24, 8]
    assert images.reshape(24, -1).max(1).min() > 0
    assert (images != unchecked).any((1, 2, 3)).tolist() == [row % 3 == 0 for row in range(24)]


@pytest.mark.parametrize("family", FAMILIES)
def test_training_calls_the_denoiser_as_diffusers_pipeline_does(family):
    torch.manual_seed(0)
    pipeline, prompts = getattr(tiny_pipelines, family)(), ["a fen", "a sky"]
    task, each = Task((8, 16, 3), (1, 1)), [[x] for x in prompts]
    generator = LatentDiffusion(task, pipeline, lambda: pipeline, each, 12)
    generator.plan_adapter(LoraRecipe(steps=1, rank=2, lr=1, batch_size=2))
    calls = []
    generator.denoiser.register_forward_hook(
        lambda _, args, named, output: calls.append((args, named, output[0])), with_kwargs=True
    )
    generator.batch_size_override = 2
    generator.sample(2, steps=1, guidance=1)
    (args, named, theirs) = calls[-1]
    noisy, levels = args or (named["hidden_states"], named["timestep"])
    if family == "flux":
        noisy, theirs = (F.pixel_shuffle(x.mT.reshape(2, 16, 2, 4), 2) for x in (noisy, theirs))
        levels = 1000 * levels
    torch.testing.assert_close(generator.predict(noisy, levels.expand(2), prompts), theirs)

    generator.loss(torch.zeros(2, 3, 8, 16), torch.tensor([0, 1])).backward()
    learning = {name: x.grad for name, x in generator.named_parameters() if x.requires_grad}
    assert all("lora_" in name and gradient is not None for name, gradient in learning.items())


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_later_families_adapt_and_vary_in_bfloat16(family, keys, sample, monkeypatch):
    # Full-size models train with gradient checkpointing, so these tiny ones should too.
    monkeypatch.setattr(pretrained, "GRADIENT_CHECKPOINTING_PARAMETERS", 0)
    torch.manual_seed(0)
    getattr(tiny_pipelines, family)().save_pretrained(family)
    given = keys(source=family, strength=0.5, resolution=8, dtype="bfloat16", lora__steps=2)
    pool = pool_of(sample(**given | {"generator.sampling.steps": 2}))
    assert pool.provenance.saw_outside_data
    assert len(np.unique(pool.samples.sources)) == len(np.unique(pool.samples.images, axis=0)) == 24
