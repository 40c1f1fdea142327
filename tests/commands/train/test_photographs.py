"""From a user's own image files to a classifier in use, through the commands."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from sklearn import metrics
from torch import nn

import gda_lightning
from gda_lightning.classifier import Classifier
from gda_lightning.classifier.backbones.backbone import Backbone
from gda_lightning.cli import main
from gda_lightning.commands.table import COMMANDS
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine.ranks import Ranks
from gda_lightning.errors import InputError
from gda_lightning.metrics.scores import class_weights
from gda_lightning.run.inputs import load_data
from gda_lightning.run.plan import learner_for, make_plan
from tests.helpers import random_images, read_csv
from tests.tiny_models import save_tiny

pytestmark = pytest.mark.slow

COUNTS = {"red": 60, "green": 20, "blue": 10}
SCRATCH = {"data.path": "photos", "steps": 6, "batch_size": 16, "model.width": 2, "mG": 0}
SCRATCH |= {"monitor.evaluations": 1, "quality.samples": 20, "trainer.accelerator": "cpu"}
FROZEN = {"data.path": "photos", "model": "frozen", "model.name": "backbone", "model.size": 72}
FROZEN |= {"mG": 0, "quality.samples": 20, "trainer.accelerator": "cpu"}


@pytest.fixture(autouse=True)
def _photos():
    """Elongated noise, whose class shows only in a coloured strip at one end."""
    rng = np.random.default_rng(0)
    for channel, (name, count) in enumerate(COUNTS.items()):
        Path("photos", name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(0, 100, (8, 20, 3), np.uint8).repeat(5, 0).repeat(5, 1)
            pixels[:, :20, channel] = 250
            Image.fromarray(pixels).save(f"photos/{name}/p{number % 10}_{number}.png")
    save_tiny("dinov2", Path("backbone"))


@pytest.fixture
def passed(monkeypatch):
    """The number of images in each pass through a backbone."""
    counts, forward = [], Backbone.forward
    monkeypatch.setattr(
        Backbone, "forward", lambda self, x: counts.append(len(x)) or forward(self, x)
    )
    return counts


def test_a_frozen_model_sees_whole_images_and_computes_each_feature_once(passed, capsys):
    results = gda_lightning.train(**FROZEN)
    assert results["preparation"]["shape"] == [72, 72, 3]
    assert (results["metric"], results["balance"]) == ("balanced_accuracy", "weights")
    assert results["test"]["balanced_accuracy"] == 1
    assert results["gap"]["heldout"] == 1 - results["validation"]["accuracy"]
    assert "100.0% balanced accuracy on 18 test images" in capsys.readouterr().out
    assert sum(passed) == sum(COUNTS.values())
    assert gda_lightning.train("model.penalty=0.5", "mixup=1", **FROZEN)["head"]["penalty"] == 0.5
    assert "does not use mixup" in capsys.readouterr().out
    assert sum(passed) == sum(COUNTS.values())
    assert gda_lightning.train("data.fit=crop", **FROZEN)["test"]["balanced_accuracy"] < 0.8


def test_the_scores_are_scikit_learns_of_the_stored_answers_which_name_their_files():
    results = gda_lightning.train(**SCRATCH, out="run")
    with np.load("run/answers.npz") as stored:
        files, truth, given = (stored[f"test_{x}"] for x in ("files", "labels", "answers"))
        area = metrics.roc_auc_score(truth, stored["test_probabilities"], multi_class="ovr")
    assert [Path(file).parent.name for file in files] == [results["classes"][x] for x in truth]
    found = [results["test"][name] for name in ("balanced_accuracy", "macro_f1", "auroc")]
    expected = (
        metrics.balanced_accuracy_score(truth, given),
        metrics.f1_score(truth, given, average="macro"),
        area,
    )
    assert found == pytest.approx(expected, abs=1e-6)
    assert {"confusion.png", "mistakes.png"} <= set(os.listdir("run"))


def test_a_classifier_without_skill_is_warned_of_and_the_frozen_model_is_offered(capsys):
    results = gda_lightning.train("optim.lr=1e-9", **SCRATCH)
    assert any("NO BETTER THAN ALWAYS" in warning for warning in results["warnings"])
    assert "model=frozen mG=0 uses a pretrained network" in capsys.readouterr().out


def test_class_weights_move_the_decision_and_not_the_probability_of_identical_images():
    np.savez("same.npz", image=np.zeros((100, 4, 4), np.uint8), label=np.arange(100) % 10 == 0)
    keys = {**FROZEN, "data.path": "same.npz", "data.validation": 0}
    rare_probabilities, rare_scores = [], []
    for balance in ("none", "weights"):
        results = gda_lightning.train(**keys, balance=balance)
        probabilities = np.load(Path(results["out"], "answers.npz"))["test_probabilities"][0]
        scores = probabilities * (results["decision_weights"] or 1)
        rare_probabilities.append(probabilities[1])
        rare_scores.append(scores[1] / scores.sum())
    assert rare_probabilities == pytest.approx([0.1, 0.1], abs=0.03)
    assert rare_scores == pytest.approx([0.1, 0.5], abs=0.06)


@pytest.mark.parametrize(
    ("weights", "share"), [(None, 0.1), (class_weights(np.array([9, 1])), 0.5)]
)
def test_class_weights_do_the_same_in_sgd(weights, share):
    network = nn.Sequential(nn.Flatten(), nn.Linear(1, 2))
    images = np.full((100, 1, 1), 128, np.uint8), (np.arange(100) % 10 == 0).astype(int)
    data = GDADataModule(images, batch_size=100, steps=100)
    classifier = Classifier(network, 2, weight_decay=0, class_weights=weights)
    Ranks({"accelerator": "cpu"}).trainer().fit(classifier, datamodule=data)
    assert network[1].bias.softmax(0)[1].item() == pytest.approx(share, abs=0.02)


def test_synthetic_images_even_out_the_classes_and_come_from_a_smaller_generator(capsys):
    keys = {**FROZEN, "generator": "gaussian", "mG": 58, "balance": "synthetic"}
    gda_lightning.sample(**keys, out="made")
    results = gda_lightning.train(**keys)
    assert "are 32x32x3, and are enlarged to the classifier's 72x72x3" in capsys.readouterr().out
    assert results["provenance"]["seen"] == {"train": 58, "validation": 0, "test": 0}
    assert not any("collapsed to no samples" in warning for warning in results["warnings"])
    real = gda_lightning.inspect(**FROZEN)["counts"]["train"]
    assert np.ptp(np.bincount(np.load("made/samples.npz")["label"], minlength=3) + real) <= 1

    pool = {"generator": "pool", "generator.source": "made/samples.npz", "mG": 40}
    assert gda_lightning.train(**keys | pool)["provenance"]["seen"]["train"] == 58
    # Hashes of the same photographs at another size must not pass for other photographs.
    assert gda_lightning.train(**SCRATCH | pool)["provenance"]["seen"]["train"] is None


@pytest.mark.parametrize(
    "keys",
    [FROZEN, SCRATCH | {"data.fit": "crop"}, SCRATCH | {"data.size": 64, "generator_size": 32}],
)
def test_a_generator_that_saw_the_photographs_at_another_size_never_certifies(keys):
    gda_lightning.sample(**SCRATCH | {"generator": "gaussian", "mG": 20}, out="made")
    stored = {"generator": "gaussian", "generator.source": "made/generator.safetensors", "mG": 20}
    with pytest.raises(InputError, match="resized another way"):
        gda_lightning.certify("certify.declare=imagenet", **keys | stored)


def test_weights_follow_the_classes_of_the_pool_too():
    settings = COMMANDS["train"].read(SCRATCH | {"generator": "gaussian", "mG": 300, "steps": 1000})
    data = load_data(settings)
    pool = random_images(300, data.train.shape, classes=3)
    learner = learner_for(settings, make_plan(settings, data))
    weights = learner.recipe(data, learner.mix(data, pool)).class_weights
    totals = weights * (data.class_counts + 100)
    assert totals == pytest.approx([totals.mean()] * 3, rel=0.01)


def test_a_generators_size_leaves_the_classifier_alone():
    widths = {
        COMMANDS["train"].read({"data.path": "photos", "generator_size": x}).model.width
        for x in (None, 8, 64)
    }
    assert widths == {16}


def test_a_study_from_scratch_does_not_take_in_a_frozen_model(capsys):
    keys = {
        "data.path": "photos",
        "generator": "gaussian",
        "mG": 20,
        "study.seeds": 1,
        "study.workers": 1,
    }
    keys |= {"steps": 2, "quality.samples": 20, "trainer.accelerator": "cpu"}
    first = gda_lightning.study("study.protocol=grid", "model=resnet18", **keys)["out"]
    later = gda_lightning.study(
        "study.augments=[none,strong]", "study.protocol=grid", **FROZEN | keys
    )
    assert later["out"] != first
    assert later["arms_tried"] == 1
    assert "at 72x72x3" in capsys.readouterr().out


def test_a_frozen_model_is_studied_and_certified_like_any_other():
    keys = {**FROZEN, "generator": "gaussian", "mG": 20}
    grid = "study.protocol=grid", "study.workers=1"
    studied = gda_lightning.study("study.seeds=2", *grid, **keys, out="study")
    assert [cell["test_accuracy"] for cell in studied["cells"] if not cell["m_G"]] == [1, 1]
    assert gda_lightning.load_classifier("study").predict("photos/blue/p0_0.png")[0][0] == "blue"
    assert len(gda_lightning.study("study.dry_run=true", *grid, **keys)["cells"]) == 10
    with pytest.raises(InputError, match=r"certify\.declare"):
        gda_lightning.certify(**keys)
    certified = gda_lightning.certify(
        "certify.declare=random", "certify.steps=5", "certify.draws=200", **keys
    )
    assert certified["test_error"] < certified["risk_bound"] < 0.6


def test_a_study_of_uneven_classes_is_judged_by_balanced_accuracy(capsys):
    keys = {**SCRATCH, "generator": "gaussian", "mG": 40, "steps": 12}
    keys["study.protocol"] = "grid"
    results = gda_lightning.study("study.seeds=2", "study.workers=1", **keys, out="study")
    stored = [
        json.loads(Path("study", x["run"], "results.json").read_text()) for x in results["cells"]
    ]
    for name in ("accuracy", "balanced_accuracy"):
        own = [x["validation"][name] for x in stored]
        assert [x[f"validation_{name}"] for x in results["cells"]] == pytest.approx(own)
    assert results["arms"][1]["gain"] == pytest.approx(np.mean(own[2:]) - np.mean(own[:2]))
    assert "Judged by balanced accuracy" in capsys.readouterr().out


def test_two_ranks_solve_the_head_that_one_does():
    one, two = (gda_lightning.train(f"trainer.devices={x}", **FROZEN, cache=str(x)) for x in (1, 2))
    found = [np.load(Path(x["out"], "answers.npz"))["test_probabilities"] for x in (one, two)]
    np.testing.assert_allclose(*found, atol=1e-3)


@pytest.mark.parametrize("keys", [FROZEN, SCRATCH | {"data.fit": "pad"}], ids=["frozen", "padded"])
def test_predict_and_the_exported_model_agree_with_the_run(keys):
    results = gda_lightning.train(**keys, out="run")
    Path("backbone").rename("gone")
    stored = dict(np.load("run/answers.npz"))
    rows = (f"{x},{Path(x).parent.name}" for x in stored["test_files"])
    Path("new.csv").write_text("\n".join(["path,label", *rows]))
    scored = gda_lightning.predict(run="run", input="new.csv", out="labels")["scores"]
    assert scored["confusion"] == results["test"]["confusion"]
    table = read_csv("labels/predictions.csv")
    predicted = [[float(row[f"probability_{x}"]) for x in results["classes"]] for row in table]
    np.testing.assert_allclose(predicted, stored["test_probabilities"], atol=1e-4)

    assert main(["export", "run=run", "out=exported"]) == 0
    session = onnxruntime.InferenceSession("exported/model.onnx")
    images = np.stack([np.asarray(Image.open(file)) for file in stored["test_files"]])
    rounded = keys is FROZEN and results["computed_in"] == "bf16-mixed"  # The file is float32.
    exported = session.run(None, {"images": images})[0]
    np.testing.assert_allclose(exported, predicted, atol=1e-2 if rounded else 2e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == results["classes"]
    assert len(gda_lightning.load_classifier("run").predict(images[0])) == 1


def test_deep_images_are_predicted_in_the_range_of_their_run():
    for number in range(40):
        Path(f"deep/{number % 2}").mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(2000, 2050, (8, 8)) + 50 * (number % 2)
        Image.fromarray(pixels.astype(np.uint16)).save(f"deep/{number % 2}/{number}.png")
    results = gda_lightning.train(**SCRATCH | {"data.path": "deep", "steps": 40}, out="run")
    assert results["preparation"]["range"] == pytest.approx([2000, 2100], abs=3)
    classifier = gda_lightning.load_classifier("run")
    assert [classifier.predict(f"deep/{x}/{x}.png")[0][0] for x in (0, 1)] == ["0", "1"]


def test_groups_stay_whole_and_are_what_a_limit_counts():
    group = r"data.group=(p\d)_"
    results = gda_lightning.train(group, **SCRATCH, out="run")
    stored = np.load("run/answers.npz")
    assert not set(stored["test_groups"]) & set(stored["validation_groups"])
    assert results["independent_images"] <= len(set(stored["validation_groups"]))


@pytest.mark.parametrize(
    "keys", [("augment=strong", "augment.zoom=false"), ("mixup=1", "cutmix=1")]
)
def test_augmentation_keys_change_the_training(keys):
    norms = [gda_lightning.train(*x, **SCRATCH)["capacity"]["log_M"] for x in ((), keys)]
    assert norms[0] != norms[1]


def test_inspect_counts_what_was_read_and_loads_no_lightning(python):
    Path("photos/red/notes.txt").write_text("not an image")
    program = "import sys, gda_lightning as g; g.inspect('data.path=photos', 'out=seen');"
    printed = python("-c", program + "print('pytorch_lightning' in sys.modules)").stdout
    assert printed.endswith("False\n")
    assert "notes.txt" in printed
    found = json.loads(Path("seen/results.json").read_text())
    assert (
        dict(zip(found["classes"], np.sum([*found["counts"].values()], 0), strict=True)) == COUNTS
    )
    assert Image.open("seen/classes.png").width > 100


def test_names_that_the_terminal_cannot_show_are_escaped(python):
    Path("photos/red").rename("photos/кот")
    done = python("-m", "gda_lightning", "inspect", "data.path=photos", PYTHONIOENCODING="cp1252")
    assert (done.returncode, r"\u043a" in done.stdout) == (0, True)


def test_a_read_only_cache_is_told_without_a_traceback(monkeypatch, capsys):
    make = Path.mkdir

    def read_only(self, *arguments, **options):
        if "locked" in self.parts:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(self))
        make(self, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", read_only)
    assert main(["train", "data.path=photos", "cache=locked"]) == 2
    assert "set cache=" in capsys.readouterr().err
