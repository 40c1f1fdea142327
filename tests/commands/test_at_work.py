"""A classifier at work: strange inputs, an operating point, wrong labels, the report and OpenCV."""

import re
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import gda_lightning
from gda_lightning.errors import InputError
from tests.helpers import ROOT, read_csv
from tests.tiny_models import save_tiny

pytestmark = pytest.mark.slow

CLASSES = ["crack", "dent <b>", "good"]
MODELS = {
    "resnet18": {"model.width": 4, "steps": 120, "augment": "none"},
    "timm": {"model.name": "resnet10t", "model.size": 64, "steps": 30, "augment": "none"},
    "frozen": {"model.name": "dinov2", "model.size": 28},
}


def parts(count, seed):
    """Grey parts of 16 pixels. A crack darkens the top and a dent the left, by varying amounts."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    images = rng.normal(150, 12, (count, 16, 16))
    depths = rng.uniform(25, 90, count)[:, None, None]
    images[labels == 0, :6] -= depths[labels == 0]
    images[labels == 1, :, :6] -= depths[labels == 1]
    return images.clip(0, 255).astype(np.uint8), labels


def save_parts(flipped=()):
    arrays = {}
    for seed, (split, count) in enumerate({"train": 210, "val": 240, "test": 300}.items()):
        arrays[f"x_{split}"], arrays[f"y_{split}"] = parts(count, seed)
    arrays["y_train"][list(flipped)] = (arrays["y_train"][list(flipped)] + 1) % 3
    names = {name: np.array(CLASSES)[x] for name, x in arrays.items() if name.startswith("y")}
    np.savez("parts.npz", **arrays | names)


def trained(model, command=gda_lightning.train, **keys):
    if name := MODELS[model].get("model.name"):
        save_tiny(name, Path(name))
    common = {"data.path": "parts.npz", "data.group": "none", "data.flip": False, "out": "run"}
    sizes = {"monitor.evaluations": 1, "trainer.accelerator": "cpu", "model": model}
    return command(**common | sizes | MODELS[model] | keys)


@pytest.mark.parametrize("model", MODELS)
def test_predict_python_and_both_exports_agree_on_labels_and_strange_inputs(model):
    save_parts()
    results = trained(model, mG=0, operating={"negative": "good", "recall": 0.9})
    fresh, labels = parts(600, seed=9)
    blank = np.broadcast_to(np.uint8([0, 150, 255])[:, None, None], (3, 16, 16))
    images = np.concatenate([blank, fresh])
    predictions = gda_lightning.load_classifier("run").predict(list(images))
    flags = np.array([prediction.unfamiliar for prediction in predictions])
    assert flags[:3].all()
    assert 0 < flags[3:].mean() < 0.06
    names = [name for name, _ in predictions]
    assert np.mean(np.array(names[3:])[labels < 2] != "good") >= 0.9
    assert results["operating"]["recall_limit"] >= 0.9

    np.savez("new.npz", image=images)
    assert gda_lightning.predict(run="run", input="new.npz", out="new")["unfamiliar"] == flags.sum()
    rows = read_csv("new/predictions.csv")
    assert [(x["label"], x["unfamiliar"]) for x in rows] == [
        (name, str(flag).lower()) for name, flag in zip(names, flags, strict=True)
    ]
    # The threshold, and not the largest probability, decides what passes.
    alarms = [
        1 - float(row["probability_good"]) >= results["operating"]["threshold"] for row in rows
    ]
    assert alarms == [name != "good" for name in names]

    expected = [[CLASSES.index(x.label), x.unfamiliarity, x.unfamiliar] for x in predictions[:40]]
    wanted = ["label", "unfamiliarity", "unfamiliar"]
    gda_lightning.export(run="run", out="plain", plain=True)
    network, in_opencv = cv2.dnn.readNetFromONNX("plain/model.onnx"), []
    for image in images[:40]:
        network.setInput(cv2.dnn.blobFromImage(np.ascontiguousarray(image)))
        in_opencv.append([output.item() for output in network.forward(wanted)])
    assert in_opencv == pytest.approx(np.array(expected), rel=2e-3)
    if model == "resnet18":
        gda_lightning.export(run="run", out="runs/exported")
        session = onnxruntime.InferenceSession("runs/exported/model.onnx")
        found = session.run(wanted, {"images": images[:40, ..., None]})
        assert np.column_stack(found) == pytest.approx(np.array(expected), rel=2e-3)
        run_the_examples_of_the_docs(images[3], names[3])


def run_the_examples_of_the_docs(image, label):
    """They are given a grey model, and a file in colour."""
    Image.fromarray(image).convert("RGB").save("part.png")
    Path("plain").rename("runs/plain")
    Path("run").rename("runs/photos")
    page = (ROOT / "docs" / "using.md").read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.S)
    assert len(examples) == 3
    for example in examples:
        exec(example, names := {})
        assert (names["label"], bool(names["unfamiliar"])) == (label, False)


@pytest.mark.parametrize("model", ["resnet18", "frozen"])
def test_planted_wrong_labels_head_the_suspects_of_the_data_and_of_a_pool(model, capsys):
    flipped = range(0, 210, 25)
    save_parts(flipped)
    images, labels = parts(60, seed=7)
    labels[5], images[7] = 0, np.random.default_rng(0).integers(256, size=(16, 16))
    images[2] = 0  # Leaving this blank frame out must not renumber the others.
    np.savez("pool.npz", image=images, label=np.array(CLASSES)[labels])
    results = trained(model, **{"generator": "pool", "generator.source": "pool.npz"})

    def rows_named(suspects):
        return [int(re.search(r"\[(\d+)]", row["path"])[1]) for row in suspects]

    suspects = read_csv("run/suspects.csv")
    assert sorted(rows_named(suspects)) == list(range(210))
    assert len(set(rows_named(suspects[:18])) & set(flipped)) >= 8
    assert suspects[0]["likelier_label"] == CLASSES[rows_named(suspects)[0] % 3]
    pool = read_csv("run/pool_suspects.csv")
    assert ("sample[5]", "good") in [(x["path"], x["likelier_label"]) for x in pool[:3]]
    flagged = [row["path"] for row in pool if row["unfamiliar"] == "true"]
    assert len(flagged) < 8
    scores = [x.unfamiliarity for x in gda_lightning.load_classifier("run").predict(list(images))]
    stored = [float(row["unfamiliarity"]) for row in pool]
    assert stored == pytest.approx(np.array(scores)[rows_named(pool)], abs=0.15)
    assert "sample[7]" in flagged or model == "resnet18"

    low, high = results["test"]["intervals"]["accuracy"]
    headline = f"{results['test']['accuracy']:.1%} accuracy on 300 test images (95% interval "
    headline += f"{100 * low:.1f} to {100 * high:.1f})"
    printed, page = capsys.readouterr().out, Path("run/report.html").read_text()
    assert re.search(
        rf"How good +{re.escape(headline)}.\nNext .*\nReport +run/report.html\n$", printed, re.S
    )
    assert "Theorem" not in printed
    assert page.index(headline) < page.index("<h2>Bounds") < page.index("Theorem 3.1")
    assert "dent <b>" not in page
    assert "dent &lt;b&gt;" in page


def test_groups_whose_labels_disagree_are_marked_and_show_one_mistake_each():
    images, labels = parts(120, seed=0)
    groups = np.arange(120) % 30
    labels[:15] = (labels[:15] + 1) % 3
    np.savez("parts.npz", image=images, label=labels, part=groups)
    trained("resnet18", mG=0, steps=1, **{"data.group": "part"})
    with np.load("run/answers.npz") as answers:
        wrong = answers["validation_labels"] != answers["validation_answers"]
        expected = len(set(answers["validation_groups"][wrong]))
        assert expected < wrong.sum()
    page = Path("run/report.html").read_text().partition("Labels to check")[0]
    assert page.count('class="card"') == expected
    for row in read_csv("run/suspects.csv"):
        number = int(re.search(r"\[(\d+)]", row["path"])[1])
        assert row["group_labels_disagree"] == str(number % 30 < 15).lower()


@pytest.mark.parametrize("model", ["resnet18", "frozen"])
def test_a_study_judges_by_false_alarms_and_hands_over_a_threshold(model):
    save_parts()
    keys = {"study.seeds": 1, "study.folds": 2, "study.workers": 1, "generator": "gaussian"}
    keys |= {"mG": 30, "operating.negative": "good", "operating.recall": 0.8}
    fixed = {"steps": 12, "optim.lr": 0.1, "optim.weight_decay": 1e-3}
    fixed = {"model.penalty": 0.01} if model == "frozen" else fixed
    results = trained(model, gda_lightning.study, **keys, **fixed, **{"study.search": "full"})
    assert (results["metric"], results["recall"]) == ("specificity", 0.8)
    trial = results["cells"][0]
    with np.load(Path("run", trial["run"], "answers.npz")) as answers:
        scores = answers["test_probabilities"][:, :2].sum(1, dtype=float)
        is_good = answers["test_labels"] == 2
    threshold = np.sort(scores[~is_good])[40]  # It misses 40 of the 200 defects.
    assert trial["test_specificity"] == pytest.approx(np.mean(scores[is_good] < threshold))
    point = results["deployed"]["operating"]
    assert point["recall_limit"] >= 0.8
    stored = gda_lightning.load_classifier("run").operating
    assert stored == (2, pytest.approx(point["threshold"], rel=1e-4))
    assert "false alarms" in Path("run/report.html").read_text()
    assert Path("run/suspects.csv").exists()


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"operating.negative": "god"}, "Did you mean 'good'"),
        ({"operating.recall": 0.9}, "needs operating.negative"),
        ({"operating.negative": "good", "data.folds": 1}, "needs validation images"),
    ],
)
def test_an_operating_point_that_cannot_be_chosen_stops_before_training(keys, told):
    save_parts()
    with pytest.raises(InputError, match=told):
        trained("resnet18", mG=0, **keys)
    assert not Path("run").exists()
