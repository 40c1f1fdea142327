"""`gda certify`, and the requests that it refuses."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import gda_lightning
from gda_lightning import theory
from gda_lightning.cli import main
from gda_lightning.data.images import to_float
from gda_lightning.generators import load_generator
from tests.helpers import QUICK, as_arguments, random_images, settings_for

pytestmark = pytest.mark.slow

SMALL = {**QUICK, "certify.steps": 5, "certify.draws": 50, "certify.prior_widths": 0.03}


def certify(**keys):
    return gda_lightning.certify(**{**SMALL, **keys})


@pytest.mark.parametrize("blocks", [0, 1])
def test_the_saved_files_are_enough_to_recompute_the_certificate(blocks, digits, capsys):
    keys = {"certify.stochastic_blocks": blocks, "certify.draws": 300, "certify.steps": 20}
    results = certify(**keys, steps=120, batch_size=32, augment="none", out="run", cache="cache")
    assert "With 95% confidence this randomised classifier's error" in capsys.readouterr().out
    assert (results["route"], results["m_S"], results["n"]) == ("split", 900, 450)
    assert results["test_error"] < results["risk_bound"] < 0.4
    assert results["test_error"] < results["real_only"]["risk_bound"]

    stored, given = load_file("run/posterior.safetensors"), results["certificate"]
    names = [key.removeprefix("prior.mean.") for key in stored if key.startswith("prior.mean.")]
    parts = ("posterior.mean", "posterior.std", "prior.mean", "prior.std")
    kl = sum(theory.gaussian_kl(*(stored[f"{part}.{name}"] for part in parts)) for name in names)
    assert len(names) == 2 + 2 * blocks
    assert kl == pytest.approx(results["kl"])
    assert given["mc_risk"] == pytest.approx(stored["errors_of_draws"].sum().item() / 450 / 300)
    assert (given["n_priors"], given["n_posteriors"]) == (2, 2)
    assert theory.split_certificate(**given).total == results["risk_bound"]

    certifying = np.isin(digits.train.fingerprints(), stored["certifying_fingerprints"])
    seen = load_generator(next(Path("cache").rglob("generator.safetensors"))).provenance
    assert set(seen.fingerprints) == set(digits.train.fingerprints()[~certifying])
    network, part = (
        gda_lightning.load_classifier("run").network,
        digits.train.subset(np.flatnonzero(certifying)),
    )

    def errors(weights):
        logits = torch.func.functional_call(network, weights, to_float(torch.tensor(part.images)))
        return int((logits.argmax(1).numpy() != part.labels).sum())

    assert results["test_set_bound"] == theory.held_out_bound(errors({}), 450, 0.05, 2).total
    torch.manual_seed(0)
    laws = {x: (stored[f"posterior.mean.{x}"], stored[f"posterior.std.{x}"]) for x in names}
    drawn = [errors({x: torch.normal(*law) for x, law in laws.items()}) for _ in range(20)]
    assert np.mean(drawn) / 450 == pytest.approx(given["mc_risk"], abs=0.01)


def test_random_labels_are_not_certified_below_chance():
    images = random_images(200, classes=2)
    np.savez("noise.npz", image=images.images, label=images.labels)
    results = certify(**{"data.path": "noise.npz", "certify.steps": 100}, data="files", steps=60)
    assert min(results["risk_bound"], results["real_only"]["risk_bound"]) > 0.5


def test_the_stored_network_corrects_its_probabilities_for_class_weights():
    images = random_images(400, (4, 4, 1))
    np.savez("rare.npz", image=images.images, label=images.labels == 0)
    keys = {"data": "files", "data.path": "rare.npz", "balance": "weights", "optim.lr": 1e-4}
    classifier = gda_lightning.load_classifier(certify(**keys, mG=0)["out"])
    assert classifier.probabilities(images.images)[:, 1].mean() == pytest.approx(0.1, abs=0.08)


def test_on_cifar10_it_fits_its_own_generator():
    config = settings_for("certify", {"data": "cifar10", "generator": "edm"})
    assert (config["generator"]["source"], config["mS"]) == ("train", None)


def test_a_declaration_is_printed_with_the_certificate(capsys):
    pool = random_images(200)
    np.savez("pool.npz", image=pool.images, label=pool.labels)
    keys = {"generator.source": "pool.npz", "certify.declare": "it is noise"}
    assert certify(**keys, generator="pool", mS=200)["declaration"] == "it is noise"
    assert "your declaration: it is noise" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("generator=pool generator.source=made/samples.npz certify.declare=clean", "saw 900"),
        ("generator.source=made/generator.safetensors", "saw 450"),
        ("generator=pool generator.source=real.npz certify.declare=clean", "of the 900 certifying"),
        ("generator=pool generator.source=foreign.npz", "certify.declare"),
        ("data=digits model=timm", "pretrained resnet18"),
        ("data=files data.path=twice.npz data.group=none", "duplicates"),
        ("data=files data.path=made/samples.npz", "synthetic images"),
        ("stability.swaps=2", "measures a sensitivity"),
        ("route=sensitivity generator=edm", "no proven sensitivity"),
        ("route=sensitivity data=digits certify.classes=[3,11]", "unknown class"),
        ("route=spilt", "'split'"),
        ("certify.draw=5", "'certify.draws'"),
        ("mS=5", "each needs"),
        ("mS=901", "mS=900"),
    ],
)
def test_an_unsound_request_is_refused_with_the_reason(line, told, sample, digits, capsys):
    if "made/" in line:
        sample(mS=900, out="made")
    twice = random_images(100).subset(np.arange(200) % 100)
    for name, x in (("real", digits.train), ("foreign", random_images(200)), ("twice", twice)):
        np.savez(name, image=x.images, label=x.labels)
    usual = [] if "sensitivity" in line else as_arguments({"data": "digits", "mG": 100})
    assert main(["certify", *usual, *line.split(), "out=run"]) == 2
    assert told in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.parametrize("varied", [100, 15])
def test_variations_of_certifying_images_in_a_pool_earn_no_guarantee(varied):
    rng = np.random.default_rng(0)
    coarse = rng.integers(0, 256, (200, 4, 4, 3), np.uint8)
    scenes = np.stack([Image.fromarray(x).resize((16, 16), Image.BICUBIC) for x in coarse])
    labels = np.arange(100) % 2
    np.savez("real.npz", image=scenes[:100], label=labels)
    darker = (0.8 * scenes[:varied]).astype(np.uint8)
    np.savez("pool.npz", image=np.r_[darker, scenes[100 + varied :]], label=labels)
    keys = {"data": "files", "data.path": "real.npz", "generator": "pool", "mG": 20}
    keys |= {"generator.source": "pool.npz", "certify.declare": "made from other images"}
    if varied == 100:
        with pytest.raises(gda_lightning.InputError, match="78 of the pool's 78 images"):
            certify(**keys)
    else:
        assert certify(**keys)["bound"]["label"] == "estimate"


def test_the_toy_sets_the_bounds_side_by_side():
    assert main(["certify", "route=sensitivity", "mS=300", "out=run"]) == 0
    results = json.loads(Path("run/results.json").read_text())
    assert results["risk_bound"] == results["bounds"]["theorem_5"]["total"]
    assert results["bounds"]["theorem_1_l1"]["vacuous"]
    tightest = results["tightest"]
    assert tightest["name"] in ("private_prior", "data_free")
    assert tightest["total"] > results["bounds"][tightest["name"]]["total"] > results["test_error"]


def test_two_classes_of_the_data_are_told_apart_by_a_planted_corner():
    images = random_images(6000, classes=3)
    pixels = images.images // 4
    pixels[images.labels == 2, :2, :2] += 150
    np.savez("corner.npz", image=pixels, label=images.labels)
    results = gda_lightning.certify(
        "route=sensitivity", "data.path=corner.npz", "certify.classes=[0,2]"
    )
    assert (results["n"], results["hypotheses"]) == (3200, 1024)
    assert results["test_error"] < 0.005 < results["risk_bound"] < 1
    assert results["tightest"]["total"] < 0.02
