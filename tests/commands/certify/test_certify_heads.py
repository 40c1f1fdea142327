"""The certificates of `model=frozen`, as commands, and the labels of all routes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from scipy import stats

import gda_lightning
from gda_lightning.cli import main
from tests.helpers import random_images
from tests.tiny_models import save_tiny

pytestmark = pytest.mark.slow

FROZEN = "data.path=lit.npz model=frozen model.name=tiny trainer.accelerator=cpu"
DECLARED = f"{FROZEN} certify.declare=random"


def lit(count, seed=0):
    """Each of three classes lights one colour."""
    images = random_images(count, (8, 8, 3), 3, seed)
    pixels = images.images // 2
    pixels[np.arange(count), :, :, images.labels] += 100
    return {"image": pixels, "label": images.labels}


@pytest.fixture(autouse=True)
def _files():
    save_tiny("test_vit", Path("tiny"))
    np.savez("lit.npz", **lit(300))


def certify(line):
    return gda_lightning.certify(*line.split())


def save_near_copies():
    once = lit(150)
    np.savez("lit.npz", image=np.r_[once["image"], once["image"] ^ 1], label=[*once["label"]] * 2)


def stored_error(results):
    fresh = lit(90, seed=1)
    answers = gda_lightning.load_classifier(results["out"]).probabilities(fresh["image"]).argmax(1)
    return (answers != fresh["label"]).mean()


def test_five_certificates_stand_side_by_side_and_the_choice_is_paid_for(capsys):
    results = certify(f"route=sensitivity {DECLARED}")
    bounds, tightest = results["bounds"], results["tightest"]
    assert list(bounds) == ["theorem_1_renyi", "theorem_5", "data_free", "split", "held_out"]
    assert [x["n"] for x in bounds.values()] == [240, 240, 240, 120, 120]
    assert all(x["test_error"] < x["total"] and x["label"] == "guarantee" for x in bounds.values())
    exact = stats.binomtest(0, 120, alternative="less").proportion_ci(0.99).high
    assert (tightest["name"], results["risk_bound"]) == ("held_out", pytest.approx(exact))
    assert "lose to the data-free prior" in capsys.readouterr().out
    assert stored_error(results) == 0


def test_a_validation_split_certifies_too():
    line = DECLARED.replace("data.path=lit.npz", "data=digits")
    assert certify(f"route=sensitivity {line} certify.classes=[0,1]")["n"] == 89 + 91 + 30 + 31


def test_chosen_classes_and_an_undeclared_backbone(capsys):
    results = certify(f"route=sensitivity {FROZEN} certify.classes=[2,0]")
    assert (results["classes"], results["n"]) == (["2", "0"], 160)
    assert {x["label"] for x in (results["bound"], *results["bounds"].values())} == {"estimate"}
    printed = capsys.readouterr().out
    assert "(guarantee" not in printed
    assert "pretrained tiny may have seen" in printed


@pytest.mark.parametrize("source", ["mS=120", "generator=pool generator.source=pool.npz"])
def test_the_stability_bound_falls_with_m_G_and_its_classifier_is_stored(source):
    np.savez("pool.npz", **lit(1500, seed=2))
    results = certify(f"route=stability {DECLARED} mG=1500 {source}")
    totals = [x["bound"]["total"] for x in results["sizes"]]
    assert results["n"] == (120 if "mS" in source else 240)
    assert totals == sorted(totals, reverse=True)
    assert results["test_error"] < results["risk_bound"] == totals[-1] < 0.7
    assert results["bound"]["label"] == "guarantee"
    assert results["beta"] == pytest.approx(2 / results["margin"] / (results["n"] + 1500))
    assert stored_error(results) == 0
    assert Path(results["out"], "stability.png").exists()


@pytest.mark.parametrize(
    "route",
    [
        "route=sensitivity data.path=lit.npz",
        f"route=sensitivity {DECLARED}",
        f"route=stability {DECLARED} mG=30",
        "data.path=lit.npz mG=0 steps=2 model.width=2 certify.steps=1 certify.draws=2",
    ],
)
def test_no_route_promises_anything_of_near_copies_that_are_not_grouped(route, capsys):
    save_near_copies()
    assert certify(f"{route} data.group=none")["bound"]["label"] == "estimate"
    printed = capsys.readouterr().out
    assert "(guarantee" not in printed
    assert "No guarantee: about" in printed


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("route=stability data=digits model=resnet18", "needs model=frozen"),
        (f"route=stability {FROZEN} mG=0", "needs synthetic images"),
        (f"route=stability {FROZEN} mS=240", "generator=pool"),
        (f"route=stability {DECLARED} generator=pool generator.source=lit.npz mG=30", "saw 240"),
        (f"route=stability {DECLARED} generator=pool generator.source=few.npz mG=31", "mG=30"),
        ("route=sensitivity data=digits model=resnet18", "no proven sensitivity"),
        (f"route=sensitivity {FROZEN} certify.task=toy", "the toy has no images"),
        (f"route=sensitivity {FROZEN} certify.classes=[1]", "two or more"),
    ],
)
def test_an_unsound_request_is_refused_with_the_reason(line, told, capsys):
    np.savez("few.npz", **lit(32, seed=3) | {"label": np.r_[np.arange(30) % 3, 1, 1]})
    assert main(["certify", *line.split(), "out=run"]) == 2
    assert told in capsys.readouterr().err
    assert not Path("run").exists()


def test_near_copies_count_once_by_default():
    save_near_copies()
    results = certify(f"route=sensitivity {DECLARED}")
    assert (results["n"], results["bound"]["label"]) == (120, "guarantee")


def test_a_certificate_takes_one_image_of_each_group():
    images = lit(120)
    for row, (pixels, label) in enumerate(zip(images["image"], images["label"], strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{label}/p{row % 30}_{row}.png")
    line = DECLARED.replace("lit.npz", "photos")
    results = certify(rf"route=sensitivity {line} data.group=(p\d+)_")
    assert (results["n"], results["bound"]["label"]) == (24, "guarantee")


SMALL_RESNET = "data.path=lit.npz model.width=4 steps=40 trainer.accelerator=cpu certify.declare=x"
POOL = "generator=pool generator.source=pool.npz mS=40 certify.draws=2000 certify.steps=20"


@pytest.mark.parametrize("model", [DECLARED, SMALL_RESNET], ids=["frozen", "resnet"])
def test_a_pool_fits_the_prior_alone_and_every_real_image_certifies(model):
    np.savez("pool.npz", **lit(150, seed=2))
    results = certify(f"{model} {POOL} out=first")
    assert (results["n"], results["real_only"]["n"], results["m_G"]) == (40, 20, 150)
    assert results["test_error"] < results["risk_bound"] < results["real_only"]["risk_bound"]
    assert results["bound"]["label"] == "guarantee"
    assert results["test_set_bound"] == pytest.approx(1 - 0.025 ** (1 / 40))

    # Other real images, with other class counts, leave the prior's network exactly as it was.
    others = lit(300, seed=5)
    np.savez(
        "lit.npz", image=others["image"], label=np.minimum(others["label"], np.arange(300) % 7)
    )
    certify(f"{model} {POOL} out=second")
    first, second = (load_file(f"{x}/model.safetensors") for x in ("first", "second"))
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_a_pool_that_holds_any_real_image_gives_no_prior(capsys):
    real, pool = lit(300), lit(150, seed=2)
    np.savez("pool.npz", **{name: np.r_[pool[name], real[name]] for name in pool})
    assert main(["certify", *DECLARED.split(), *POOL.split()]) == 2
    assert "saw 40 of the 40" in capsys.readouterr().err
