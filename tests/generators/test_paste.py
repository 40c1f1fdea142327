"""`generator=paste`, on drawn parts whose defects are known pixel for pixel."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import gda_lightning
from gda_lightning.errors import InputError
from gda_lightning.generators.paste.blending import Defect
from tests.image_sets import PART_SIDE as SIDE
from tests.image_sets import save_parts
from tests.tiny_models import save_tiny

PASTE = {"data.path": "parts", "data.group": "none", "generator": "paste", "cache": "cache"}


def sampled(**keys):
    gda_lightning.sample(**PASTE | {"mG": 30, "out": "samples"} | keys)
    return np.load(Path(keys.get("out", "samples"), "samples.npz"))


def coloured_pixels(images, channel):
    return (images[..., channel].astype(int) - images[..., 1] > 80).sum((1, 2))


@pytest.mark.parametrize("mask_values", [(0, 255), (0, 1), (255, 0)])
def test_each_sample_shows_its_classes_defect_whole_and_no_other(mask_values):
    save_parts(mask_values)
    samples = sampled()
    blue, good, red = (samples["image"][samples["label"] == label] for label in range(3))
    assert [len(blue), len(good), len(red)] == [10, 10, 10]
    assert set(coloured_pixels(red, 0)) == set(coloured_pixels(blue, 2)) == {36}
    assert not coloured_pixels(np.r_[good, blue], 0).any()
    assert not coloured_pixels(np.r_[good, red], 2).any()


def test_a_mask_column_gives_the_same_samples():
    save_parts()
    beside = sampled()["image"]
    with Path("parts.csv").open("w", newline="") as file:
        rows = [("path", "label", "mask")]
        for mask in sorted(Path("parts").glob("*/*_mask.png")):
            image = mask.with_name(mask.name.replace("_mask", ""))
            rows.append((image, mask.parent.name, mask.rename(mask.with_name(f"{len(rows)}.png"))))
        csv.writer(file).writerows(rows)
    assert np.array_equal(sampled(**{"data.path": "parts.csv", "out": "table"})["image"], beside)


def test_a_faint_mark_darkens_the_new_surface_by_the_same_ratio():
    image, mask = np.full((SIDE, SIDE, 1), 196, np.uint8), np.zeros((SIDE, SIDE), bool)
    image[10:20, 10:20], mask[10:20, 10:20] = 176, True
    pasted = Defect.lift(image, mask).pasted_onto(np.full_like(image, 96), np.random.default_rng(0))
    assert (pasted.min(), pasted.max()) == pytest.approx((86, 96), abs=0.01)


def test_a_chipped_edge_stays_on_its_edge_and_moves_along_it():
    image, mask = np.full((SIDE, SIDE, 1), 200, np.uint8), np.zeros((SIDE, SIDE), bool)
    image[12:16, :3], mask[12:16, :3] = 0, True
    defect, good, rng = Defect.lift(image, mask), np.full_like(image, 200), np.random.default_rng(0)
    places = [ndimage.center_of_mass(defect.pasted_onto(good, rng) < 100) for _ in range(10)]
    assert {column for _, column, _ in places} == {1}
    assert len({row for row, _, _ in places}) > 3
    assert ndimage.center_of_mass(defect.mirrored(SIDE).pasted_onto(good, rng) < 100)[1] == SIDE - 2


def test_without_masks_or_good_parts_it_says_what_is_missing():
    with pytest.raises(InputError, match="needs masks"):
        gda_lightning.sample(data="digits", generator="paste", mG=10)
    save_parts(counts={"red": 9, "blue": 9})
    with pytest.raises(InputError, match=r"generator\.background"):
        sampled()


@pytest.mark.slow
def test_a_study_pastes_unasked_within_each_fold_and_gives_its_baseline_as_many_views():
    save_parts()
    save_tiny("resnet10t", Path("backbone"))
    keys = {name: value for name, value in PASTE.items() if name != "generator"}
    keys |= {"model": "frozen", "model.name": "backbone", "model.size": SIDE, "out": "study"}
    study = {"seeds": 1, "folds": 2, "workers": 1, "minutes": None, "verdict": False}
    results = gda_lightning.study(**keys, study=study)
    pasted = next(row for row in results["arms"] if row["generator"] == "paste")
    views = [row.get("overrides", {}).get("model.views") for row in results["baseline"]["tried"]]
    assert pasted["m_G"] in views
    assert not results["failed"]
