import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.utils.class_weight import compute_sample_weight

from gda_lightning.classifier.frozen.cross_validation import PENALTIES, UNVALIDATED_PENALTY
from gda_lightning.classifier.frozen.head import fit_head
from gda_lightning.classifier.frozen.mixture import Samples
from gda_lightning.errors import InputError


def blobs(counts, width=10, gap=1.5, seed=0):
    labels = np.repeat(np.arange(len(counts)), counts)
    points = np.random.default_rng(seed).normal(size=(len(labels), width))
    points[np.arange(len(labels)), labels] += gap
    return torch.tensor(points * np.linspace(1, 5, width) + 3, dtype=torch.float32), labels


def assert_as_scikit_learn(head, features, labels, weights):
    scaled = ((features - head.centre) * head.scale).double().numpy()
    reference = LogisticRegression(C=1 / head.recipe.penalty, tol=1e-10, max_iter=5000)
    reference.fit(scaled, labels, weights / weights.sum())
    np.testing.assert_allclose(
        head.logits(features).softmax(1), reference.predict_proba(scaled), atol=3e-3
    )


@pytest.mark.parametrize("width", [10, 200])
@pytest.mark.parametrize("balanced", [False, True])
def test_the_head_is_scikit_learns_at_the_same_penalty(width, balanced):
    features, labels = blobs([50, 25, 8], width)
    head = fit_head(features, labels, 3, balanced=balanced)
    weights = compute_sample_weight("balanced" if balanced else None, labels)
    assert_as_scikit_learn(head, features, labels, weights)
    chances = head.validation.logits.double().softmax(1)
    assert head.validation.log_loss == pytest.approx(
        log_loss(labels, chances, sample_weight=weights), rel=1e-4
    )
    if balanced:
        expected = balanced_accuracy_score(labels, chances.argmax(1))
        assert head.validation.accuracy == pytest.approx(expected)


@pytest.mark.parametrize(
    ("share", "balanced", "real_weights", "synthetic_weights"),
    [
        (None, False, [1, 1, 1], [1, 1, 1]),
        (0.8, False, [1, 0.8, 0.8], [0, 0.2 * 10 / 30, 0.2 * 10 / 60]),
        (None, True, [1 / 20, 1 / 40, 1 / 70], [0, 1 / 40, 1 / 70]),
        (0.8, True, [1 / 20, 0.8 / 10, 0.8 / 10], [0, 0.2 / 30, 0.2 / 60]),
    ],
)
def test_synthetic_images_get_their_share(share, balanced, real_weights, synthetic_weights):
    real, labels = blobs([20, 10, 10])
    made, made_labels = blobs([0, 30, 60], gap=0.5, seed=1)
    head = fit_head(
        real,
        labels,
        3,
        synthetic=Samples(made, made_labels),
        real_fraction=share,
        balanced=balanced,
    )
    weights = np.r_[np.take(real_weights, labels), np.take(synthetic_weights, made_labels)]
    assert_as_scikit_learn(head, torch.cat([real, made]), np.r_[labels, made_labels], weights)


def test_copies_of_the_real_images_cannot_lower_the_penalty():
    noise, labels = blobs([30, 30], 100, gap=0)
    head = fit_head(noise, labels, 2, synthetic=Samples(noise.repeat(5, 1), np.tile(labels, 5)))
    assert head.recipe.penalty == fit_head(noise, labels, 2).recipe.penalty >= PENALTIES[2]
    assert head.validation.accuracy < 0.7


def test_groups_keep_near_copies_from_passing_for_skill():
    noise, labels = blobs([20, 20], 100, gap=0)
    groups = np.tile([f"part {number}" for number in range(40)], 4)
    arguments = noise.repeat(4, 1), np.tile(labels, 4), 2
    assert fit_head(*arguments).validation.accuracy > 0.95
    assert fit_head(*arguments, groups=groups).validation.accuracy < 0.7


def test_the_chosen_penalty_is_near_the_best_for_new_images():
    features, labels = blobs([60] * 3, 50, gap=2)
    new, new_labels = blobs([1000] * 3, 50, gap=2, seed=1)

    def loss(penalty):
        logits = fit_head(features, labels, 3, penalty=penalty).logits(new)
        return torch.nn.functional.cross_entropy(logits, torch.tensor(new_labels))

    assert loss(None) < 1.05 * min(map(loss, PENALTIES))


def test_a_class_of_one_image_is_learnt_and_an_absent_one_never_answered():
    features, labels = blobs([20, 0, 1, 20, 0], gap=8)
    head = fit_head(features, labels, 5, balanced=True, seed=2**63)
    assert head.logits(features).argmax(1).tolist() == labels.tolist()
    assert head.logits(100 * torch.randn(500, 10)).softmax(1)[:, [1, 4]].max() < 1e-9
    assert head.validation.logits.isnan().any(1).tolist() == (labels == 2).tolist()
    assert head.validation.logits.argmax(1)[labels != 2].tolist() == labels[labels != 2].tolist()


@pytest.mark.parametrize(
    ("counts", "groups"), [([1, 1], None), ([1], None), ([3, 3], [0] * 6), ([2, 2], [0, 0, 1, 1])]
)
def test_with_nothing_to_hold_out_a_stock_penalty_serves(counts, groups):
    features, labels = blobs(counts, gap=8)
    head = fit_head(features, labels, 2, groups=groups)
    assert (head.recipe.penalty, head.validation) == (UNVALIDATED_PENALTY, None)
    assert head.logits(features).argmax(1).tolist() == labels.tolist()


def test_identical_images_get_the_classes_frequencies():
    head = fit_head(torch.ones(40, 6), np.repeat([0, 1], [30, 10]), 2)
    assert head.logits(torch.ones(1, 6)).softmax(1)[0].tolist() == pytest.approx([0.75, 0.25], 1e-3)


def test_blocks_share_the_norm_equally_and_the_features_are_left_alone():
    features, labels = blobs([20, 20], 30)
    before = features.clone()
    head = fit_head(features, labels, 2, blocks=(3, 27))
    squares = ((features - head.centre) * head.scale).square().mean(0)
    assert [squares[:3].sum(), squares[3:].sum()] == pytest.approx([0.5, 0.5], rel=1e-4)
    assert torch.equal(features, before)


def test_a_large_set_is_validated_on_one_fold(monkeypatch):
    monkeypatch.setattr("gda_lightning.classifier.frozen.head.ONE_FOLD_ABOVE", 100)
    validation = fit_head(*blobs([50, 50], gap=8), 2).validation
    assert validation.logits[:, 0].isfinite().sum() == 20
    assert validation.accuracy == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"penalty": 0}, "above 0"),
        ({"real_fraction": 1.5}, "0 to 1"),
        ({"classes": 1}, "labels must be"),
        ({"labels": np.zeros(3, int)}, "one label each"),
        ({"features": torch.full((4, 2), torch.nan)}, "NaN"),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"features": torch.eye(4), "labels": np.array([0, 0, 1, 1]), "classes": 2}
    with pytest.raises(InputError, match=message):
        fit_head(**good | change)


def pool(counts, offset=0.0, relabel=lambda labels: labels):
    """Samples of the real classes from a generator that saw no real image."""
    features, labels = blobs(counts, 40, gap=3, seed=100)
    return Samples(features + offset, relabel(labels), np.full((len(labels), 1), -1))


def recalls(per_class, synthetic, draws=6):
    """Each of four classes' recall on new images, and the real fractions that were chosen."""
    new, labels = blobs([300] * 4, 40, gap=3, seed=101)
    real = (blobs([per_class] * 4, 40, gap=3, seed=draw) for draw in range(draws))
    heads = [fit_head(*images, 4, synthetic=synthetic) for images in real]
    right = np.mean([head.logits(new).argmax(1).numpy() == labels for head in heads], 0)
    return right.reshape(4, -1).mean(1), [head.recipe.real_fraction for head in heads]


@pytest.mark.parametrize("per_class", [1, 3])
@pytest.mark.parametrize("offset", [0, 20])
@pytest.mark.slow
def test_a_good_pool_lifts_a_few_images_even_if_it_lies_elsewhere(per_class, offset):
    gain = recalls(per_class, pool([100] * 4, offset))[0] - recalls(per_class, None)[0]
    assert gain.mean() > 0.15


@pytest.mark.parametrize("per_class", [2, 5])
@pytest.mark.parametrize("relabel", [lambda x: (x + 1) % 4, np.random.default_rng(0).permutation])
@pytest.mark.slow
def test_a_pool_of_wrong_labels_gets_no_weight(per_class, relabel):
    found, fractions = recalls(per_class, pool([100] * 4, relabel=relabel))
    assert set(fractions) == {1}
    assert found.tolist() == recalls(per_class, None)[0].tolist()


@pytest.mark.parametrize("per_class", [1, 3, 10])
@pytest.mark.slow
def test_the_classes_that_a_pool_lacks_are_not_crowded_out(per_class):
    gain = recalls(per_class, pool([100, 100, 0, 0]))[0] - recalls(per_class, None)[0]
    assert gain[2:].mean() > -0.01


def test_samples_and_views_of_a_held_out_image_do_not_help_to_predict_it():
    noise, labels = blobs([30, 30], 100, gap=0)
    copies = Samples(noise.repeat(3, 1), np.tile(labels, 3), np.tile(np.arange(60), 3)[:, None])
    assert fit_head(noise, labels, 2, views=copies).validation.accuracy < 0.7
    assert fit_head(noise, labels, 2, synthetic=copies).recipe.real_fraction == 1
