"""What users type, and what they are told when it is wrong."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import yaml
from pytorch_lightning import Trainer

from gda_lightning.cli import main
from gda_lightning.config.keys import keys_of
from gda_lightning.engine.config import NOT_LIGHTNINGS, PASSED_ON, SET_BY_THE_RUN, TrainerSettings
from gda_lightning.engine.gpus import Gpus
from tests.helpers import QUICK, as_arguments, random_images

POOL = "generator=pool mG=10 generator.source="


@pytest.fixture
def settings(capsys):
    def resolved(line):
        assert main(["train", *line.split(), "--cfg", "job"]) == 0
        return yaml.safe_load(capsys.readouterr().out)

    return resolved


@pytest.mark.parametrize("typed", ["1e6", "1_000_000", "1M", "1000k", "1000000"])
def test_counts_can_be_typed_in_several_ways(typed, settings):
    assert repr(settings(f"mG={typed}")["mG"]) == "1000000"


def test_the_cifar10_preset_is_the_papers_recipe(settings):
    config = settings("data=cifar10")
    assert (config["mS"], config["epochs"], config["batch_size"]) == (50_000, 100, 512)
    assert (config["model"]["width"], config["augment"]) == (64, "standard")
    expected = {"lr": 0.2, "momentum": 0.9, "weight_decay": 5e-4, "warmup": 0.025}
    assert config["optim"].items() >= expected.items()
    assert settings("data=cifar10 steps=5")["epochs"] is None


def test_churn_chooses_the_solver_that_supports_it(settings):
    for churn, solver in ((0, "multistep"), (5, "heun")):
        config = settings(f"data=digits generator.sampling.churn={churn}")
        assert config["generator"]["sampling"]["solver"] == solver


@pytest.mark.parametrize(("gpus", "data"), [(0, "digits"), (1, "cifar10")])
def test_the_default_data_follows_the_hardware(gpus, data, settings, monkeypatch):
    monkeypatch.setattr("gda_lightning.engine.gpus.survey", lambda: Gpus(gpus))
    assert settings("")["data"]["name"] == data
    assert settings("trainer.accelerator=cpu")["data"]["name"] == "digits"


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("mg=5", "'mG'"),
        ("generator=emd", "'edm'"),
        ("data=cifar", "'cifar10'"),
        ("augment=non", "'none'"),
        ("optim.lrr=1", "'optim.lr'"),
        ("trainer.device=2", "'trainer.devices'"),
        ("trainer.max_epochs=2", "Use epochs"),
        ("trainer.strategy=fsdp", "Choices: auto, ddp"),
        ("model.name=resnet34", "Use model=resnet34"),
        ("optim=5", "is a section"),
        ("compile=yes", "auto, true or false"),
        ("mG=-5", "mG=0"),
        ("mG=2.7", "mG=3"),
        ("mG=many", "mG"),
        ("mS=901", "mS=900"),
        ("steps=5 epochs=5", "not both"),
        ("real_fraction=1.5", "real_fraction"),
        ("trainer.devices=3 batch_size=64", "batch_size=63"),
        ("trainer.sync_batchnorm=true", "needs GPUs"),
        ("generator=edm generator.source=released", "data=cifar10"),
        ("generator=pool", "generator.source"),
        (POOL + "absent.npz", "does not exist"),
        (POOL + "text.npz", "text.npz"),
        (POOL + "other.npz", "'image'"),
        (POOL + "large.npz", "9x9x1"),
        (POOL + "short.npz", "mG=5"),
        (POOL + "eleven.npz", "label 10"),
    ],
)
def test_bad_input_stops_before_training(line, told, capsys):
    Path("text.npz").write_text("not a zip file")
    np.savez("other.npz", x=[1])
    for name, images in (
        ("large", random_images(20, (9, 9, 1))),
        ("short", random_images(5)),
        ("eleven", random_images(20, classes=11)),
    ):
        np.savez(name, image=images.images, label=images.labels)
    keys = {"data": "digits", "trainer.accelerator": "cpu", "out": "run"}
    keys |= dict(word.split("=") for word in line.split())
    assert main(["train", *as_arguments(keys)]) == 2
    assert told in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.parametrize("typed", ["123E456", "007", "1.10", "true", "nan", "1_000"])
def test_a_text_setting_stays_text(typed, settings):
    found = settings(f"wandb.name={typed} wandb.tags=[a,{typed}]")["wandb"]
    assert (found["name"], found["tags"]) == (typed, ["a", typed])


def test_interpolations_are_filled_in(settings, capsys):
    assert (
        settings("data=digits wandb.group=${data.name}-${augment}")["wandb"]["group"]
        == "digits-standard"
    )
    assert main(["simulate", "seed=${trials}", "--cfg", "job"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["seed"] == 1000


def test_a_key_of_another_verb_is_not_offered_back(capsys):
    assert main(["simulate", "data=digits"]) == 2
    assert "gda simulate has no key 'data'" in capsys.readouterr().err


def test_a_misspelt_verb_is_told_the_nearest(capsys):
    assert main(["trian"]) == 2
    assert "'train'" in capsys.readouterr().err


def test_help_and_mistakes_need_no_torch(python):
    program = (
        "import sys; from gda_lightning.cli import main;"
        "print(main(['train', '--help']), main(['train', 'data=digits', 'mG=-1']),"
        "main(['train', 'trainer.device=2']),"
        "main(['study', 'data.path=.', 'generator.steps=-5']), 'torch' in sys.modules)"
    )
    printed = python("-c", program).stdout
    assert "real_fraction" in printed
    assert printed.endswith("0 2 2 2 False\n")


def test_each_of_the_trainers_arguments_is_a_key_or_has_one_to_use_instead():
    keys = {name for name, key in keys_of(TrainerSettings).items() if key.settable}
    known = [*keys - set(NOT_LIGHTNINGS), *PASSED_ON, *SET_BY_THE_RUN]
    assert sorted(known) == sorted(inspect.signature(Trainer).parameters)


@pytest.mark.slow
def test_a_sweep_gives_each_job_a_folder():
    assert main(["train", "-m", *as_arguments(QUICK), "seed=0,1", "out=sweep"]) == 0
    configs = sorted(Path("sweep").glob("*/config.yaml"))
    assert [yaml.safe_load(file.read_text())["seed"] for file in configs] == [0, 1]
