"""`gda train`, from settings to files."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

from gda_lightning.classifier import Classifier
from gda_lightning.classifier.resnet.network import ResNet
from gda_lightning.data.images import to_float
from gda_lightning.errors import InputError, RunError
from gda_lightning.generators import load_generator
from tests.helpers import QUICK, ROOT, as_arguments, random_images, read_csv


def weights_of(results):
    return load_file(Path(results["out"]) / "model.safetensors")


def warned(results, text):
    return any(text in warning for warning in results["warnings"])


@pytest.mark.slow
def test_the_script_trains_a_classifier_whose_saved_weights_score_as_reported(python, digits):
    keys = {**QUICK, "steps": 120, "batch_size": 32, "mG": "1e3", "augment": "none", "out": "run"}
    done = python(ROOT / "train.py", *as_arguments(keys))
    assert done.returncode == 0, done.stderr
    assert "digits" in done.stdout.splitlines()[0]
    assert any(x.startswith("Trained on") and "digits" in x for x in done.stdout.splitlines())
    assert "pytorch_lightning" not in done.stderr
    results = json.loads(Path("run/results.json").read_text(), parse_constant=pytest.fail)
    assert (results["m_S"], results["m_G"], results["steps"]) == (100, 1000, 120)
    assert (results["real_seen"], results["synthetic_seen"]) == (349, 3491)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["mG"] == 1000

    network = ResNet("resnet18", 10, 1, 4).eval()
    network.load_state_dict(load_file("run/model.safetensors"))
    answers = network(to_float(torch.from_numpy(digits.test.images))).argmax(1).numpy()
    assert (
        results["test"].items()
        >= {"n": 597, "accuracy": (answers == digits.test.labels).mean()}.items()
    )
    assert results["test"]["accuracy"] > 0.7

    gap = results["gap"]
    assert gap["heldout"] == pytest.approx(1 - results["validation"]["accuracy"])
    assert gap["gap"] == pytest.approx(gap["divergence"] + gap["mixed"])
    logged = [row for row in read_csv("run/metrics.csv") if row["gap/gap"]]
    assert [row["step"] for row in logged] == ["60", "120"]
    assert float(logged[-1]["bound/total"]) == pytest.approx(results["bound"]["total"])
    assert {"gap.png", "samples.png"} <= {file.name for file in Path("run").iterdir()}


def test_mG_0_is_generator_none(train):
    first, second = train(mG=0, out="first"), train(generator="none", out="second")
    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=0, atol=0)
    assert (first["synthetic_seen"], first["gap"]["divergence"]) == (0, 0)


def test_epochs_replace_the_presets_steps(train):
    results = train(steps=None, epochs=2)
    assert (results["steps"], results["real_seen"], results["synthetic_seen"]) == (38, 200, 400)
    assert not warned(results, "unseen")


def test_a_short_budget_warns_of_unseen_images(train):
    results = train(mG=5000)
    assert warned(results, "5,000 synthetic images")
    assert warned(results, "100 real images")


@pytest.mark.slow
def test_a_generator_sees_the_m_S_images_only_and_is_fitted_once(train, digits):
    first, larger = train(), train(mG=3000)
    assert first["provenance"]["seen"] == {"train": 100, "validation": 0, "test": 0}
    generator = load_generator(first["provenance"]["generator_file"])
    assert len(set(generator.provenance.fingerprints) & set(digits.train.fingerprints())) == 100
    assert "fit" in first["seconds"]
    assert "fit" not in larger["seconds"]
    for change in ({"mS": 110}, {"seed": 1}, {"generator.rank": 2}):
        assert "fit" in train(**change)["seconds"]


def test_a_foreign_pool_has_unknown_provenance_and_may_leave_no_spare_rows(train):
    pool = random_images(200)
    np.savez("pool.npz", image=pool.images, label=pool.labels)
    results = train("generator.source=pool.npz", generator="pool")
    assert warned(results, "training images are unknown")
    assert results["gap"]["divergence"] is results["gap"]["mixed"] is None
    assert results["gap"]["gap"] is not None


@pytest.mark.slow
def test_a_pool_that_saw_the_test_images_says_so(train, sample, digits):
    np.savez("mine.npz", image=digits.test.images, label=digits.test.labels)
    sample("data.path=mine.npz", data="files", mS=100, out="leaky")
    results = train("generator.source=leaky/samples.npz", generator="pool")
    assert results["provenance"]["seen"] == {"train": 0, "validation": 0, "test": 100}
    assert warned(results, "100 of the test images")


def test_train_warns_of_copies_and_of_a_collapsed_class(train):
    results = train("generator.rank=1", "generator.noise=0", mS=10, **{"quality.samples": 200})
    assert warned(results, "copies")
    assert warned(results, "collapsed")


def test_results_are_never_overwritten(train):
    first = train(out="run")
    before = {file: file.read_bytes() for file in Path("run").iterdir() if file.is_file()}
    assert train(out="run") == first
    with pytest.raises(InputError, match="seed was 0, is 1"):
        train(out="run", seed=1)
    assert all(file.read_bytes() == content for file, content in before.items())


@pytest.mark.parametrize(
    "budget",
    [
        pytest.param({"steps": 12}, id="steps"),
        pytest.param({"steps": None, "epochs": 3, "batch_size": 60}, id="inside an epoch"),
        pytest.param({"steps": None, "epochs": 3, "batch_size": 76}, id="between epochs"),
    ],
)
@pytest.mark.slow
def test_an_interrupted_run_continues_to_the_same_weights(budget, train, monkeypatch):
    keys = {**budget, "checkpoint_every": 4}
    whole, step = train(out="whole", **keys), Classifier.training_step

    def failing(self, batch, batch_idx):
        if self.global_step == 9:
            raise MemoryError
        return step(self, batch, batch_idx)

    with monkeypatch.context() as patch:
        patch.setattr(Classifier, "training_step", failing)
        with pytest.raises(RunError, match="memory is full"):
            train(out="cut", **keys)
    assert not Path("cut/results.json").exists()
    resumed = train(out="cut", **keys)
    assert resumed["resumed_from_step"] == 8
    assert resumed["history"] == whole["history"]
    torch.testing.assert_close(weights_of(resumed), weights_of(whole), rtol=0, atol=0)


def test_a_diverging_run_fails_and_writes_no_result(train):
    with pytest.raises(RunError, match="learning rate"):
        train("optim.lr=1e30", out="run")
    assert not Path("run/results.json").exists()


@pytest.mark.slow
def test_measured_stability_feeds_the_bound_and_leaves_training_as_it_was(train):
    results, plain = train("stability.swaps=2", steps=30), train(steps=30)
    stability, inputs = results["stability"], results["bound"]["inputs"]
    assert 0 < stability["disagreement"] < stability["seed_disagreement"]
    assert (inputs["beta"]["value"], inputs["beta"]["label"]) == (1, "estimate")
    assert (inputs["tau"]["value"], inputs["tau"]["label"]) == (stability["tau"], "estimate")
    torch.testing.assert_close(weights_of(results), weights_of(plain), rtol=0, atol=0)
