"""Default settings keep held-out images out of pools, calibrate, and mirror only where safe."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import gda_lightning
from gda_lightning import InputError
from gda_lightning.commands.table import COMMANDS
from gda_lightning.datamodules import GDADataModule
from gda_lightning.run.inputs import load_data, open_source
from tests.helpers import read_csv

DIGITS, LABELS = (load_digits().images * 15.9).astype(np.uint8), load_digits().target
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SMALL = {"model.width": 4, "batch_size": 32, "monitor.evaluations": 1, "quality.samples": 20}


def put(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def scene(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((16, 16), Image.Resampling.BICUBIC))


def opened(source="pool", **keys):
    given = {"data.path": "real", "generator": "pool", "generator.source": source, **keys}
    settings = COMMANDS["train"].read(given)
    data = load_data(settings)
    return settings, data, open_source(settings, data).origin


def numbers(images):
    return {int("".join(filter(str.isdecimal, Path(x).stem))) for x in images.paths}


def recoloured(number):
    """Only the tint of the original is left, which no search for copies would find."""
    return (0.7 * scene(number).mean((0, 1)) + 0.3 * scene(5000 + number)).astype(np.uint8)


@pytest.mark.parametrize("fold", [{}, {"data.folds": 3, "data.fold": 1}], ids=["split", "fold"])
@pytest.mark.parametrize(
    ("real_name", "name", "sample"),
    [
        ("a{}", "made{}", scene),
        ("a{}", "made{}", lambda n: (0.8 * scene(n)[:, ::-1]).astype(np.uint8)),
        ("leaf{}", "leaf{}_snowy", lambda n: scene(5000 + n)),
        ("{}", "{}", recoloured),
    ],
    ids=["exact", "mirrored and darker", "named after it", "a number that the pixels bear out"],
)
def test_a_pool_keeps_just_the_samples_that_stem_from_training_images(
    real_name, name, sample, fold
):
    for n in range(90):
        put(f"real/{'ab'[n % 2] * 2}/{real_name.format(n)}.png", scene(n))
        put(f"pool/{'ab'[n % 2] * 2}/{name.format(n)}.png", sample(n))
    settings, data, pool = opened(**fold)
    assert numbers(pool.samples) == numbers(data.train)
    assert settings.mG == len(data.train) == 90 - pool.screened_out


def test_counters_that_agree_by_chance_lose_nothing_but_blank_frames():
    for n in range(90):
        put(f"real/{'ab'[n % 2] * 2}/{n}.png", scene(n))
        put(f"pool/{'ab'[n % 2] * 2}/{n}.png", scene(1000 + n) if n % 9 else 0 * scene(n))
    _, _, pool = opened()
    assert numbers(pool.samples) == {n for n in range(90) if n % 9}
    assert [note.text for note in pool.notes] == ["Left out 10 blank frames."]


def test_a_run_takes_what_is_left_of_a_pool_and_so_does_a_data_module():
    for n in range(60):
        for folder in ("real", "pool"):
            put(f"{folder}/{'ab'[n % 2] * 2}/{folder}{n}.png", scene(n))
    keys = {"data.path": "real", "generator": "pool", "generator.source": "pool", "steps": 2}
    results = gda_lightning.train(**keys, **SMALL, mG=60)
    assert results["m_G"] == results["m_S"] < 60
    assert sum("unknown" in warning for warning in results["warnings"]) == 1
    assert gda_lightning.train(**keys, **SMALL, mG=60) == results
    module = GDADataModule.from_path("real", "pool")
    assert numbers(module.synthetic) == numbers(module.real)


@pytest.mark.parametrize("names", [NAMES, [str(n + 1) for n in range(10)]], ids=["words", "1-10"])
def test_integers_in_another_order_are_refused_and_the_advice_works(names):
    for row in range(300):
        put(f"real/{names[LABELS[row]]}/{row}.png", DIGITS[row])
    order = names if names is NAMES else sorted(names)
    arrays = {"image": DIGITS[300:900], "label": [order.index(names[x]) for x in LABELS[300:900]]}
    np.savez("pool.npz", **arrays)
    with pytest.raises(InputError, match="count the classes in another order"):
        opened("pool.npz")
    np.savez("named.npz", **arrays, classes=order)
    _, data, pool = opened("named.npz")
    truth = dict(zip((x.tobytes() for x in DIGITS), LABELS, strict=True))
    expected = [names[truth[image.tobytes()]] for image in pool.samples.images]
    assert [data.classes[x] for x in pool.samples.labels] == expected

    in_order = [data.classes.index(names[x]) for x in LABELS[300:900]]
    np.savez("right.npz", image=DIGITS[300:900], label=in_order)
    assert len(opened("right.npz")[2].samples) > 550


@pytest.mark.slow
def test_a_rare_class_gets_its_true_frequency_and_is_still_predicted_in_onnx_too():
    onnxruntime = pytest.importorskip("onnxruntime")
    rng = np.random.default_rng(0)
    rare = rng.random(len(LABELS)) < np.where(np.isin(LABELS, [0, 6]), 0.4, 0.025)
    old, new = np.split(rng.permutation(len(LABELS)), [1000])
    np.savez("real.npz", image=DIGITS[old], label=np.where(rare, "rare", "common")[old])
    np.savez("new.npz", image=DIGITS[new])
    gda_lightning.train("data.path=real.npz", **SMALL, mG=0, steps=40, out="run")
    gda_lightning.predict(run="run", input="new.npz", out="labels")
    rows = read_csv("labels/predictions.csv")
    probabilities = np.array([float(row["probability_rare"]) for row in rows])
    assert probabilities.mean() == pytest.approx(rare[new].mean(), abs=0.04)
    predicted_rare = np.array([row["label"] == "rare" for row in rows])
    assert predicted_rare.mean() > 0.15 > (probabilities > 0.5).mean()

    gda_lightning.export(run="run", out="onnx")
    session = onnxruntime.InferenceSession("onnx/model.onnx")
    exported, labels = session.run(["probabilities", "label"], {"images": DIGITS[new, ..., None]})
    weights = json.loads(session.get_modelmeta().custom_metadata_map["decision_weights"])
    np.testing.assert_allclose(exported[:, 1], probabilities, atol=1e-4)
    assert np.array_equal((exported * weights).argmax(1), predicted_rare)
    assert np.array_equal(labels, predicted_rare)


@pytest.mark.slow
def test_classes_that_mirror_each_other_are_mirrored_by_neither_training_nor_vary():
    for n, row in enumerate(np.flatnonzero(np.isin(LABELS, [4, 7]))):
        put(f"real/{('left', 'right')[n % 2]}/{row}.png", DIGITS[row][:, :: 1 - 2 * (n % 2)].copy())
    keys = {"data.path": "real", "generator": "vary", "mG": 200, "steps": 150}
    results = gda_lightning.train(**keys, **SMALL)
    assert not results["mirrored"]
    assert results["test"]["accuracy"] > 0.9
    settings = COMMANDS["train"].read(keys)
    assert not open_source(settings, load_data(settings)).origin.mirror
    assert gda_lightning.train(**keys | {"steps": 2, "data.flip": True}, **SMALL)["mirrored"]
