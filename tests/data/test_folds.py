"""Folds and shares of the training images."""

from pathlib import Path

import numpy as np
import pytest

from gda_lightning.data.folds import fold_numbers
from gda_lightning.datamodules import ImageSet
from gda_lightning.errors import InputError
from tests.helpers import load_dataset


def blank(labels, groups=None):
    images = ImageSet(np.zeros((len(labels), 1, 1), np.uint8), labels)
    return images.named(np.arange(len(labels)), groups)


def counts(labels, folds):
    return np.array([np.bincount(folds[labels == x], minlength=3) for x in np.unique(labels)])


@pytest.mark.parametrize("seed", range(5))
def test_folds_share_each_class_evenly_and_differ_between_repeats(seed):
    labels = np.random.default_rng(seed).choice(5, 203, p=[0.6, 0.2, 0.1, 0.07, 0.03])
    first, second = (fold_numbers(blank(labels), 3, repeat) for repeat in (0, 1))
    assert np.ptp(counts(labels, first), 1).max() <= 1
    assert np.ptp(np.bincount(first)) <= 1
    assert 0.2 < np.mean(first == second) < 0.5


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole_and_classes_stay_nearly_even(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(60), rng.integers(1, 12, 60))
    labels = np.where(rng.random(len(groups)) < 0.8, groups % 4, rng.integers(0, 4, len(groups)))
    first, second = (fold_numbers(blank(labels, groups), 3, repeat) for repeat in (0, 1))
    assert len(set(zip(groups, first, strict=True))) == 60
    shares = counts(labels, first) / np.bincount(labels)[:, None]
    assert np.abs(shares - 1 / 3).max() < 0.06
    assert np.mean(first == second) < 0.7


def test_as_many_groups_as_folds_fill_every_fold_and_fewer_are_refused():
    images = blank(np.array([0, 0, 0, 1, 2, 2]), list("aaabcc"))
    assert set(fold_numbers(images, 3, 0)) == {0, 1, 2}
    with pytest.raises(InputError, match="there are 3"):
        fold_numbers(images, 4, 0)


def test_a_repeat_holds_out_each_image_once_and_leaves_the_test_images_alone(digits):
    runs = [load_dataset("digits", Path(), folds=3, fold=x) for x in (3, 4, 5)]
    everything = sorted([*digits.train.names, *digits.validation.names])
    assert sorted(name for x in runs for name in x.validation.names) == everything
    for run in (*runs, load_dataset("digits", Path(), folds=1)):
        assert sorted([*run.train.names, *run.validation.names]) == everything
        assert run.test.digest() == digits.test.digest()


def test_folds_of_a_limited_set_use_no_other_image():
    limited, fold = (load_dataset("digits", Path(), m_S=90, folds=x) for x in (None, 3))
    assert sorted([*fold.train.names, *fold.validation.names]) == sorted(limited.train.names)


def test_a_share_keeps_every_class_and_the_same_validation_images():
    whole, tenth = (load_dataset("digits", Path(), m_S=50, share=x) for x in (None, 0.1))
    assert tenth.class_counts.tolist() == [1] * 10
    assert set(tenth.train.names) < set(whole.train.names)
    assert tenth.validation.digest() == whole.validation.digest()
