"""Cached fits and pools stay usable when the optimiser or the sampler changes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from gda_lightning.engine.ranks import Ranks
from gda_lightning.generators import Task
from gda_lightning.generators.edm.generator import EDM
from gda_lightning.generators.sampling import cached_pool, pool_is_cached
from gda_lightning.generators.training import GeneratorTraining
from gda_lightning.pools.pool import write_pool
from gda_lightning.pools.provenance import Provenance
from tests.helpers import ROOT

# Commit 4231bf0 ran each of these fits twice: to its end, and stopped after the third step.
STOPPED = ROOT / "tests" / "stored" / "format_1" / "stopped_generators"
STOPPED_FITS = {
    "edm": {"width": 4, "blocks": 1, "lr": 0.05},
    "cdcgan": {"width": 4, "latent": 4, "lr": 0.01},
    "stylegan2_ada": {"channel_max": 2, "latent": 4, "style": 4},
}
TASK = Task((4, 4, 1), (1, 1))
MARK = 7  # Every pixel of the planted pool has this value.


@pytest.mark.parametrize("name", STOPPED_FITS)
def test_a_stored_checkpoint_resumes_to_the_samples_of_the_whole_fit(name, sample, monkeypatch):
    shutil.copytree(STOPPED / "cache", "cache")
    steps, update = [], GeneratorTraining.update_average

    def counted(self, step):
        steps.append(step)
        update(self, step)

    monkeypatch.setattr(GeneratorTraining, "update_average", counted)
    keys = {"steps": 5, "batch_size": 8, **STOPPED_FITS[name]}
    keys = {f"generator.{key}": value for key, value in keys.items()}
    sample(**keys, generator=name, mS=100, mG=10, cache="cache", out="run")
    assert steps == [3, 4]
    expected = np.load(STOPPED / "uninterrupted_samples.npz")[name]
    np.testing.assert_allclose(np.load("run/samples.npz")["image"], expected.astype(int), atol=1)


def small_unet(steps=9):
    torch.manual_seed(0)
    layout = {"width": 4, "multipliers": [1], "blocks": 1, "attention": []}
    return EDM.create(TASK, layout, {"solver": "multistep", "steps": steps})


def pool_images(generator, count, precision="bf16-mixed", folder="pool"):
    ranks = Ranks({"accelerator": "cpu", "precision": precision, "sampling_batch": 4})
    return cached_pool(generator, count, 0, Path(folder), ["a", "b"], ranks).samples.images


@pytest.fixture
def first_sampler_pool():
    """Plant eight images where the first version of the sampler cached its pool."""
    path, images = Path("pool/pool.npz"), np.full((8, *TASK.shape), MARK, np.uint8)
    write_pool(path, [images], TASK.labels(0, 8), TASK.shape, Provenance(), ["a", "b"])
    return path


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("steps", [8, 9])
def test_sampling_calls_the_network_once_in_each_step(steps, precision):
    generator, calls = small_unet(steps), []
    generator.denoiser.register_forward_hook(lambda *_: calls.append(1))
    pool_images(generator, 4, precision)
    assert len(calls) == steps


def test_an_earlier_samplers_pool_is_used_but_never_extended(first_sampler_pool, caplog):
    caplog.set_level("INFO", "gda_lightning")
    stored = first_sampler_pool.read_bytes()
    assert (pool_images(small_unet(), 8) == MARK).all()
    assert "earlier version of the sampler" in caplog.text

    larger = pool_images(small_unet(), 12)
    assert "not extended" in caplog.text
    assert np.array_equal(larger, pool_images(small_unet(), 12, folder="empty"))
    assert pool_is_cached(Path("pool"), 12, TASK)
    assert first_sampler_pool.read_bytes() == stored
    assert (pool_images(small_unet(), 8) == MARK).all()  # A stopped run keeps its images.


def test_an_earlier_samplers_unfinished_batches_are_not_joined(first_sampler_pool):
    Path("pool/batches").mkdir()
    first_sampler_pool.rename("pool/batches/0-4.npz")
    expected = pool_images(small_unet(), 4, folder="empty")
    assert np.array_equal(pool_images(small_unet(), 4), expected)


@pytest.mark.parametrize(("steps", "precision"), [(8, "bf16-mixed"), (9, "32-true")])
def test_a_pool_whose_sampler_is_unchanged_is_extended(steps, precision, first_sampler_pool):
    images = pool_images(small_unet(steps), 12, precision)
    assert (images[:8] == MARK).all()
    assert np.array_equal(images[8:], pool_images(small_unet(steps), 12, precision, "empty")[8:])
