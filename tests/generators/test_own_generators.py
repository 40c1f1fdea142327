"""Generators that users bring: diffusers pipelines and classes of their own."""

import re
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

from gda_lightning.components import rules
from gda_lightning.data.images import to_float
from gda_lightning.errors import InputError, RunError
from gda_lightning.generators import Generator, Noise, Task
from gda_lightning.generators.diffusers.pixel import PixelDiffusion
from tests.helpers import ROOT, load_dataset


def save_pipeline(classes=None):
    torch.manual_seed(0)
    unet = UNet2DModel(
        sample_size=16,
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=2,
        add_attention=False,
        num_class_embeds=classes,
    )
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained("pipeline")


def own_generator(text):
    Path("conf/generator").mkdir(parents=True)
    Path("conf/generator/mine.yaml").write_text(text)
    return {"generator": "mine", "config_dir": "conf"}


def test_a_conditional_pipeline_takes_the_label(sample):
    save_pipeline(classes=10)
    generator = PixelDiffusion(Task((8, 8, 1), (1,) * 10), "pipeline")
    first, again, other = (
        generator.draw(torch.tensor([label]), Noise(0, 0, 1, torch.device("cpu")), steps=2)
        for label in (3, 3, 4)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    results = sample(
        "generator.source=pipeline", "generator.sampling.steps=1", generator="diffusers"
    )
    assert not results["provenance"]["model_labelled"]
    assert results["provenance"]["seen"]["test"] is None


def test_a_pipeline_with_other_classes_is_refused(sample):
    save_pipeline(classes=4)
    with pytest.raises(InputError, match="4 classes"):
        sample("generator.source=pipeline", generator="diffusers")


def test_an_unconditional_pipeline_that_misses_classes_says_which(sample):
    save_pipeline()
    keys = ("generator.source=pipeline", "generator.sampling.steps=1", "labelling.steps=3")
    with pytest.raises(RunError, match=r"labelling\.confidence"):
        sample(*keys, "labelling.confidence=1", generator="diffusers", mG=10)


class UnlabelledDigits(Generator):
    """Real test digits at random, whatever the label asked for."""

    conditional = False

    def draw(self, labels, noise, **_):
        test = load_dataset("digits", Path("unused")).test
        return to_float(test.gather((noise.uniform() * len(test)).long().numpy()))


class Typed(Generator):
    def __init__(
        self,
        task,
        spread: float = 1,
        share: Annotated[float, rules.share] = 0,
        mode: Literal["quick", "slow"] = "quick",
    ):
        super().__init__(task)


@pytest.mark.slow
def test_unconditional_images_are_labelled_balanced_and_marked(sample, train, digits):
    keys = own_generator(f"_target_: {__name__}.UnlabelledDigits")
    results = sample("labelling.steps=150", **keys, mS=200, augment="none", out="run")
    assert results["provenance"]["model_labelled"]
    truth = dict(zip(map(bytes, digits.test.images), digits.test.labels, strict=True))
    with np.load("run/samples.npz") as pool:
        assert sorted(pool["label"]) == sorted(load_dataset("digits", Path(), m_S=200).train.labels)
        assert ([truth[bytes(image)] for image in pool["image"]] == pool["label"]).mean() > 0.85
    # To the digits these samples are copies of test images, so another set reuses them.
    np.savez("other.npz", image=digits.train.images, label=digits.train.labels)
    reused = train(
        "generator.source=run/samples.npz",
        "data.path=other.npz",
        data="files",
        generator="pool",
        mG=20,
    )
    assert reused["provenance"]["model_labelled"]


def test_the_example_in_the_docs_runs(sample):
    page = (ROOT / "docs" / "generators.md").read_text().partition("## Your own generator")[2]
    (code, *_), (settings, *_) = (
        re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "yaml")
    )
    Path("class_means.py").write_text(code)
    sample(**own_generator(settings), mS=900, out="run")
    real = load_dataset("digits", Path("unused")).train
    with np.load("run/samples.npz") as pool:
        drawn = pool["image"][pool["label"] == 2].mean(0)
    assert np.abs(drawn - real.images[real.labels == 2].mean(0)).mean() < 10


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("_target_: nowhere.Thing", "cannot be imported"),
        ("_target_: pathlib.Path", "must subclass"),
        (f"_target_: {__name__}.UnlabelledDigits\nsize: 3", "size"),
        ("size: 3", "_target_"),
        (
            f"_target_: {__name__}.Typed\nspread: wide",
            "generator.spread=wide is not a number",
        ),
        (f"_target_: {__name__}.Typed\nshare: 1.5", "generator.share=1.5 must be in 0..1"),
        (f"_target_: {__name__}.Typed\nmode: quik", "'quick'"),
    ],
)
def test_a_wrong_target_is_refused(text, told, sample):
    with pytest.raises(InputError, match=told):
        sample(**own_generator(text))
