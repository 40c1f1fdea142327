"""A run that shows few of its m_G images samples only those, and notices no difference."""

from pathlib import Path

import numpy as np
import pytest

import gda_lightning
from gda_lightning.engine.ranks import Ranks
from gda_lightning.generators import Generator
from gda_lightning.generators.sampling import partial_pool
from gda_lightning.run.config import RunSettings
from gda_lightning.run.inputs import load_data, open_source
from tests.helpers import QUICK, tiny

LARGE = {"mG": 20_000, "monitor.samples": 100, "finish_on_real": 0.3, "brief": True}


@pytest.mark.parametrize("keys", [tiny("edm"), {"generator_size": 6, "real_fraction": 0.25}])
@pytest.mark.slow
def test_the_run_is_the_one_that_the_whole_pool_gives(keys, train, sample, monkeypatch):
    sampled, sample_rows = [], Generator.sample_rows

    def counted(self, rows, seed):
        sampled.append(len(rows))
        return sample_rows(self, rows, seed)

    monkeypatch.setattr(Generator, "sample_rows", counted)
    lazy = train(**LARGE, **keys, out="lazy")
    # One batch, so no image was asked for later: 6 steps, two subsamples, the spare, the pictures.
    (count,) = sampled
    assert count <= 6 * 16 + 100 + 50 + 100 + 80
    assert any("only those are sampled" in note for note in lazy["notes"])
    train(**LARGE, **keys, **{"optim.lr": 0.01})
    assert sampled == [count]

    sample(**keys, mG=20_100)
    whole = train(**LARGE, **keys, out="whole")
    assert not whole["notes"]
    assert (lazy["history"], lazy["quality"]) == (whole["history"], whole["quality"])
    for name in ("model.safetensors", "samples.png", "neighbours.png"):
        assert Path("lazy", name).read_bytes() == Path("whole", name).read_bytes()


@pytest.mark.parametrize("strength", [None, 0.5])
def test_any_row_of_a_partial_pool_is_that_of_the_whole(strength, tmp_path):
    settings = RunSettings.read(QUICK | tiny("edm"))
    generator = open_source(settings, data := load_data(settings)).origin
    if strength:
        generator.start_from(data.train, strength)
    rng, whole = np.random.default_rng(0), generator.sample(3000, seed=4)
    stored, asked = np.unique(rng.integers(3000, size=300)), rng.integers(3000, size=1500)
    part = partial_pool(generator, 3000, 4, tmp_path, [], Ranks(settings.trainer), stored).samples
    np.testing.assert_array_equal(part.labels, whole.labels)
    np.testing.assert_allclose(part.subset(asked).images, whole.images[asked].astype(int), atol=1)


def test_a_budget_that_shows_most_of_the_pool_says_how_much():
    results = gda_lightning.train(**QUICK | {"mG": 100, "steps": 10, "brief": True})
    assert "10 steps show 80 of the 100 synthetic images." in results["notes"]
