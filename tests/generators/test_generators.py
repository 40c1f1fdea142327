"""The interface that all generators share."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from gda_lightning.errors import RunError
from gda_lightning.generators import Noise, Task, load_generator
from gda_lightning.generators.loading import built_in_generator
from gda_lightning.generators.training import GeneratorTraining
from tests.helpers import TINY_GENERATORS, random_images, tiny

CPU = torch.device("cpu")


def pool_of(results):
    with np.load(Path(results["out"]) / "samples.npz") as pool:
        return pool["image"], pool["label"]


@pytest.mark.parametrize("name", TINY_GENERATORS)
def test_image_i_depends_on_the_seed_and_on_i_alone(name, sample):
    keys = {**tiny(name), "trainer.sampling_batch": 64}  # The larger pool needs a second batch.
    small, large = sample(**keys, mG=30), sample(**keys, mG=110)
    images, labels = pool_of(large)
    assert (images.shape, images.dtype) == ((110, 8, 8, 1), np.uint8)
    assert np.bincount(labels).tolist() == [11] * 10
    assert np.array_equal(pool_of(small)[0], images[:30])
    generator = load_generator(Path(large["out"]) / "generator.safetensors")
    generator.batch_size_override = 64
    assert np.array_equal(generator.sample(110).images, images)
    assert not np.array_equal(generator.sample(30, seed=1).images, images[:30])
    assert {"kid", "precision", "recall", "tv_lower", "copy_rate"} <= large["quality"].keys()
    assert all((Path(large["out"]) / f"{x}.png").exists() for x in ("samples", "neighbours"))


@pytest.mark.parametrize("name", ["edm", "cdcgan", "stylegan2_ada"])
@pytest.mark.slow
def test_an_interrupted_fit_continues_to_the_same_generator(name, sample, monkeypatch):
    keys = {**tiny(name), "checkpoint_every": 3}
    whole, update = sample(**keys, out="whole", cache="first"), GeneratorTraining.update_average
    steps = []

    def failing_once(self, step):
        steps.append(step)
        if len(steps) == 5:
            raise MemoryError
        update(self, step)

    monkeypatch.setattr(GeneratorTraining, "update_average", failing_once)
    with pytest.raises(RunError, match="memory is full"):
        sample(**keys, out="cut", cache="second")
    resumed = sample(**keys, out="cut", cache="second")
    assert steps == [0, 1, 2, 3, 4, 3, 4, 5]
    assert np.array_equal(pool_of(resumed)[0], pool_of(whole)[0])


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("cdcgan", {"steps": 300, "width": 16, "lr": 2e-3, "batch_size": 32}),
        ("stylegan2_ada", {"steps": 150, "channel_max": 8, "batch_size": 16}),
        ("edm", {"steps": 200, "width": 96, "batch_size": 32}),
    ],
)
@pytest.mark.slow
def test_a_neural_generator_learns_which_half_each_class_lights(name, keys, sample):
    labels = np.arange(200) % 2
    lit = (np.arange(8) < 4)[None, :, None] == labels[:, None, None]
    images = 170 * lit + random_images(200).images[..., 0] // 4
    np.savez("halves.npz", image=images.astype(np.uint8), label=labels)
    keys = {f"generator.{key}": value for key, value in {"preset": "tiny", **keys}.items()}
    drawn, asked = pool_of(sample("data.path=halves.npz", data="files", generator=name, **keys))
    contrast = drawn[:, :4].mean((1, 2, 3)) - drawn[:, 4:].mean((1, 2, 3))
    assert (contrast * (2 * asked - 1) > 60).mean() > 0.9


@pytest.mark.parametrize("shape", [(5, 7, 1), (28, 28, 1), (20, 33, 3)], ids=str)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cdcgan", {"width": 4}),
        ("stylegan2_ada", {"channel_max": 4, "latent": 4, "style": 4}),
        ("edm", {"width": 8, "multipliers": [1, 1, 1], "blocks": 1}),
    ],
)
def test_networks_adapt_to_any_image_shape(name, settings, shape):
    generator = built_in_generator(name)(Task(shape, (1, 1)), **settings).eval()
    drawn = generator.draw(torch.tensor([0, 1]), Noise(0, 0, 2, CPU), steps=2)
    assert drawn.shape == (2, shape[2], *shape[:2])


def test_the_cdcgan_generator_has_the_papers_layers():
    network = built_in_generator("cdcgan")(Task((32, 32, 3), (1,) * 10)).network
    channels = [tuple(x.shape[:2]) for x in network.parameters() if x.ndim == 4]
    assert channels == [(100, 256), (10, 256), (512, 256), (256, 128), (128, 3)]


def test_noise_is_standard_normal_however_it_is_batched():
    whole, part = Noise(3, 0, 2000, CPU), Noise(3, 700, 10, CPU)
    first, second = whole.normal(5), whole.normal(5)
    assert torch.equal(part.normal(5), first[700:710])
    assert torch.equal(part.normal(5), second[700:710])
    assert stats.kstest(first.flatten(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(first.flatten(), second.flatten())[0, 1]) < 0.04
