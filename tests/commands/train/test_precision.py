"""`trainer.precision=auto` on a CPU. Any CPU can compute in bfloat16, so its flags are planted."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import gda_lightning
from gda_lightning.classifier import Classifier
from gda_lightning.classifier.backbones.backbone import Backbone
from gda_lightning.data.splits import Dataset
from gda_lightning.run.config import RunSettings
from gda_lightning.run.plan import make_plan
from gda_lightning.store import upgrade
from tests.helpers import random_images
from tests.tiny_models import save_tiny

WIDE = {"model.width": 16, "mG": 0, "steps": 4, "batch_size": 8}


@pytest.fixture
def cpu(monkeypatch):
    return lambda *flags: monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: dict.fromkeys(flags, True)
    )


@pytest.fixture
def watched(monkeypatch):
    """Whether each step ran under autocast. Putting a step in `stop_at` stops the run there."""
    rounded, stop_at, step = [], set(), Classifier.training_step

    def spy(self, batch, batch_idx):
        rounded.append(torch.is_autocast_enabled("cpu"))
        if batch_idx in stop_at:
            stop_at.clear()
            signal.raise_signal(signal.SIGTERM)
        return step(self, batch, batch_idx)

    monkeypatch.setattr(Classifier, "training_step", spy)
    return rounded, stop_at


@pytest.mark.parametrize(
    ("flag", "size", "keys", "expected"),
    [
        ("avx512_bf16", 32, {}, "bf16-mixed"),
        ("amx_bf16", 32, {}, "bf16-mixed"),
        ("avx512_f", 32, {}, "32-true"),
        ("avx512_bf16", 8, {}, "32-true"),
        ("avx512_bf16", 32, {"trainer.precision": 32}, 32),
    ],
)
def test_auto_takes_bfloat16_where_it_is_native_and_pays(flag, size, keys, expected, cpu):
    cpu(flag)
    settings = RunSettings.read({"data": "digits", "trainer.accelerator": "cpu", **keys})
    images = random_images(4, (size, size, 3), classes=2)
    data = Dataset("noise", ["a", "b"], images, images, images)
    assert make_plan(settings, data).precision == expected


@pytest.mark.parametrize(("first", "then"), [("avx512_bf16", "avx2"), ("avx2", "avx512_bf16")])
@pytest.mark.slow
def test_a_run_resumes_bit_for_bit_in_the_precision_that_it_began_in(
    first, then, cpu, watched, train
):
    rounded, stop_at = watched
    cpu(first)
    whole = train(**WIDE, out="whole")
    stop_at.add(1)
    with pytest.raises(SystemExit):
        train(**WIDE)
    cpu(then)
    resumed = train(**WIDE)
    assert resumed["resumed_from_step"] == 2
    assert rounded == [first == "avx512_bf16"] * 8
    assert resumed["computed_in"] == whole["computed_in"]
    assert len({Path(x["out"], "model.safetensors").read_bytes() for x in (whole, resumed)}) == 1


def test_a_run_that_recorded_no_precision_goes_on_in_float32(cpu, watched, train):
    rounded, stop_at = watched
    cpu("avx2")
    stop_at.add(1)
    with pytest.raises(SystemExit):
        train(**WIDE, out="run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().partition("began_in_precision")[0])
    cpu("avx512_bf16")
    assert train(**WIDE, out="run")["resumed_from_step"] == 2
    assert rounded == [False] * 4


def test_the_scores_are_those_of_the_stored_weights(cpu, train, digits):
    cpu("avx512_bf16")
    assert train(**WIDE, out="run")["computed_in"] == "bf16-mixed"
    found = gda_lightning.load_classifier("run").probabilities(digits.test.images)
    np.testing.assert_allclose(found, np.load("run/answers.npz")["test_probabilities"], atol=1e-5)


@pytest.mark.slow
def test_features_follow_the_run_and_are_cached_apart(cpu, monkeypatch):
    save_tiny("resnet10t", Path("backbone"))
    images = random_images(40, classes=2)
    np.savez("images.npz", image=images.images, label=images.labels)
    keys = {"data.path": "images.npz", "model": "frozen", "model.name": "backbone", "mG": 0}
    keys |= {"trainer.accelerator": "cpu", "brief": True}
    rounded, forward = [], Backbone.forward

    def spy(self, batch):
        rounded.extend([self.in_bfloat16] * len(batch))
        return forward(self, batch)

    monkeypatch.setattr(Backbone, "forward", spy)
    cpu("avx2")
    out = gda_lightning.train(**keys)["out"]
    cpu("avx512_bf16")
    gda_lightning.train(**keys | {"brief": False}, out="quick")
    assert rounded == [False] * 40 + [True] * 40

    # As a run stored it when `false` was the default, and stopped before its results.
    config = Path(out, "config.yaml")
    stored = config.read_text().partition("began_in_precision")[0]
    stored = stored.replace(f"release: '{upgrade.RELEASE}'", "defaults_of: 2")
    config.write_text(stored.replace("bfloat16: auto", "bfloat16: false"))
    Path(out, "results.json").unlink()
    again = gda_lightning.train(**keys)
    assert (again["out"], again["computed_in"], len(rounded)) == (out, "32-true", 80)

    assert gda_lightning.load_classifier("quick").network.backbone.in_bfloat16
    cpu("avx2")
    assert not gda_lightning.load_classifier("quick").network.backbone.in_bfloat16
