"""Using a finished run, and fine-tuning a timm network."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import gda_lightning
from gda_lightning.classifier.sgd import _activates_in_batch_norm
from gda_lightning.cli import main
from tests.helpers import QUICK, read_csv


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    gda_lightning.train(**{**QUICK, "mG": 0, "steps": 100, "augment": "none"}, out=out, cache=out)
    return out


def stored_answers(run):
    with np.load(Path(run) / "answers.npz") as stored:
        return [str(label) for label in stored["test_answers"]]


def test_a_folder_gets_the_answers_that_the_run_gave(run, digits):
    Path("new, images/deeper").mkdir(parents=True)
    files = [Path(f"new, images/deeper/{number:02}.png").absolute() for number in range(40)]
    for file, image in zip(files, digits.test.images, strict=False):
        Image.fromarray(image[..., 0]).convert("RGB").save(file)
    assert main(["predict", f"run={run}", "input=new, images", "out=labelled"]) == 0
    rows = read_csv("labelled/predictions.csv")
    assert list(rows[0]) == [
        "path",
        "label",
        "confidence",
        *(f"probability_{x}" for x in range(10)),
        "unfamiliarity",
        "unfamiliar",
    ]
    assert [row["path"] for row in rows] == list(map(str, files))
    assert [row["label"] for row in rows] == stored_answers(run)[:40]
    assert all(0.1 <= float(row["confidence"]) <= 1 for row in rows)
    assert main(["predict", f"run={run}", f"input={files[0]}", "out=labelled"]) == 2
    assert read_csv("labelled/predictions.csv") == rows


def test_an_npz_is_labelled_row_by_row(run, digits):
    np.savez("new.npz", image=digits.test.images)
    out = Path(gda_lightning.predict(run=run, input="new.npz")["out"])
    assert [row["label"] for row in read_csv(out / "predictions.csv")] == stored_answers(run)


def test_larger_images_are_scaled_and_cropped(run, digits):
    classifier, images = gda_lightning.load_classifier(run), digits.test.images[..., 0]
    wide = np.pad(images, [(0, 0), (0, 0), (2, 2)])
    assert [name for name, _ in classifier.predict(wide)] == stored_answers(run)
    large = [Image.fromarray(image).resize((32, 32)) for image in images[:20]]
    scaled = [image.resize((8, 8)) for image in large]
    assert classifier.predict(large) == classifier.predict(scaled)


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("input=empty", "run needs"),
        ("run=empty input=empty", "not the folder of a finished run"),
        ("run=bad.png input=empty", "not a classifier"),
        ("run={run} input=absent", "does not exist"),
        ("run={run} input=empty", "no images"),
        ("run={run} input=bad.png", "bad.png cannot be read"),
    ],
)
def test_bad_input_is_named(line, told, run, capsys):
    Path("empty").mkdir()
    Path("bad.png").write_text("text")
    assert main(["predict", *line.format(run=run).split()]) == 2
    assert told in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_timm_network_is_fine_tuned_from_its_weights_and_loads_without_them(digits, monkeypatch):
    weights = timm.create_model("test_resnet").state_dict()
    weights["bn1.bias"].fill_(3)
    monkeypatch.setattr(
        "gda_lightning.classifier.backbones.model_files.ModelFiles.weights", lambda _: weights
    )
    keys = {key: value for key, value in QUICK.items() if key != "model.width"}
    results = gda_lightning.train("model=timm", "model.name=test_resnet", "model.size=32", **keys)
    monkeypatch.undo()
    classifier = gda_lightning.load_classifier(results["out"])
    assert 0 < (classifier.network.model.bn1.bias - 3).abs().max() < 0.1
    answers = [int(name) for name, _ in classifier.predict(digits.test.images)]
    with np.load(Path(results["out"]) / "answers.npz") as stored:
        theirs = stored["test_probabilities"]
    # So short a run leaves ties, which another batch size may round the other way.
    np.testing.assert_allclose(theirs[range(len(answers)), answers], theirs.max(1), atol=1e-6)


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_networks_that_synchronised_batch_norm_would_change_are_recognised(name):
    network, images = timm.create_model(name).eval(), torch.randn(2, 3, 32, 32)
    recognised, before = _activates_in_batch_norm(network), network(images)
    after = torch.nn.SyncBatchNorm.convert_sync_batchnorm(network).eval()(images)
    assert recognised == (not torch.equal(before, after)) == (name == "test_efficientnet")
