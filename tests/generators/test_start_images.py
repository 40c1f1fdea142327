"""Generators that start from a real image."""

from pathlib import Path

import numpy as np
import pytest
import torch

from gda_lightning.datamodules import ImageSet
from gda_lightning.errors import InputError
from gda_lightning.generators import Generator, Noise, Task
from gda_lightning.generators.edm.generator import EDM
from gda_lightning.generators.edm.samplers import noise_levels
from gda_lightning.pools.pool import open_pool


class Echo(Generator):
    """Gives the source back. It cannot take a label, so its samples inherit theirs."""

    conditional = False

    def redraw(self, images, labels, strengths, noise):
        return images


class ShowsStrength(Generator):
    def redraw(self, images, labels, strengths, noise):
        return (2 * strengths - 1).view(-1, 1, 1, 1).expand_as(images)


class HasItsOwnStrength(Generator):
    def __init__(self, task, strength: float):
        super().__init__(task)
        self.strength = strength

    def draw(self, labels, noise):
        return torch.full((len(labels), 1, 8, 8), self.strength)


def own(name, *lines):
    Path("conf/generator").mkdir(parents=True, exist_ok=True)
    Path("conf/generator/mine.yaml").write_text("\n".join([f"_target_: {__name__}.{name}", *lines]))
    return {"generator": "mine", "config_dir": "conf"}


def pool_of(results):
    return open_pool(Path(results["out"], "samples.npz"), Path()).samples


@pytest.mark.parametrize("wanted", [(7, 2, 3), (0, 5, 1)])
def test_each_class_takes_its_images_in_turn(wanted):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [7, 2, 3]))
    real = ImageSet(np.arange(12, dtype=np.uint8).reshape(12, 1, 1), labels)
    generator = Echo(Task((1, 1, 1), wanted)).start_from(real, 0.5)
    samples = generator.sample(2500, seed=3)
    rows = samples.images.ravel()
    assert np.array_equal(labels[rows], samples.labels)
    assert np.array_equal(rows[1000:], generator.source_rows(1000, 2500, seed=3))
    assert all(np.ptp(np.bincount(rows, minlength=12)[labels == x]) <= 1 for x in range(3))


def test_strengths_fill_their_range():
    real = ImageSet(np.zeros((1, 1, 1), np.uint8), [0])
    shown = ShowsStrength(Task((1, 1, 1), (1,))).start_from(real, [0.2, 0.6]).sample(2000).images
    assert np.quantile(shown / 255, [0, 0.5, 1]) == pytest.approx([0.2, 0.4, 0.6], abs=0.02)


def test_samples_record_their_source_and_never_cross_a_split(sample, train, digits):
    made = sample(mS=100, mG=200, **own("Echo", "strength: 0.5"))
    pool = pool_of(made)
    assert np.array_equal(pool.sources, pool.fingerprints())
    assert not made["provenance"]["model_labelled"]
    assert made["provenance"]["seen"]["train"] == 100

    # Ten of the sources become test images of another set.
    others = digits.validation
    test = np.unique(pool.images, axis=0)[:10]
    np.savez(
        "other.npz", x_train=others.images, y_train=others.labels, x_test=test, y_test=range(10)
    )
    keys = "data.path=other.npz", f"generator.source={made['out']}/samples.npz"
    assert 150 < train(*keys, data="files", generator="pool", mG=200)["m_G"] <= 180


def test_another_strength_or_subset_gets_another_pool(sample):
    keys = own("ShowsStrength", "strength: 0.2")
    assert (pool_of(sample(**keys)).images == 51).all()
    assert (pool_of(sample("generator.strength=0.8", **keys)).images == 204).all()


def test_a_constructor_keeps_a_strength_of_its_own(sample):
    assert (pool_of(sample(**own("HasItsOwnStrength", "strength: -1"))).images == 0).all()


@pytest.mark.parametrize("value", ["2", "[0.8,0.2]", "[0,0.5,1]", "much"])
def test_a_wrong_strength_is_refused(sample, value):
    with pytest.raises(InputError, match=r"generator\.strength"):
        sample(f"generator.strength={value}", generator="vary")


@pytest.mark.parametrize("solver", ["heun", "multistep"])
def test_sdedit_matches_the_closed_form_for_gaussian_data(solver):
    """An untrained denoiser is the exact one for N(0, 0.25), whose flow only rescales."""
    generator = EDM(Task((2, 2, 1), (1,)), "mlp", width=4, blocks=1, augment=0)
    generator.denoiser.forward = lambda x, sigma, _: x * 0.25 / (0.25 + sigma**2)
    images, strengths = torch.full((4, 1, 2, 2), 0.7), torch.tensor([0.0, 0.25, 0.5, 1.0])
    noise, same = (Noise(0, 0, 4, torch.device("cpu")) for _ in range(2))
    found = generator.redraw(images, torch.zeros(4), strengths, noise, solver=solver, steps=81)
    sigma = torch.tensor([0, *np.array(noise_levels(5))[[3, 2, 0]]]).float().view(4, 1, 1, 1)
    expected = (images + sigma * same.normal(1, 2, 2)) * 0.5 / (0.25 + sigma**2).sqrt()
    assert torch.allclose(found, expected, atol=0.01)
