"""The parts of the EDM and StyleGAN2-ADA recipes, against closed forms."""

import math

import pytest
import torch
import torch.nn.functional as F

from gda_lightning.generators.edm.samplers import Churn, heun, multistep, noise_levels
from gda_lightning.generators.edm.training import denoising_loss, labelled_augment
from gda_lightning.generators.stylegan2_ada.network import ProjectionDiscriminator
from gda_lightning.generators.stylegan2_ada.training import ADAController, discriminator_augment
from gda_lightning.generators.transforms import rotation, scaling, translation, warp

SPREAD = 0.5


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def ideal_denoiser(x, sigma, *_):
    """For data drawn from N(0, SPREAD^2)."""
    sigma = sigma.view(-1, 1, 1, 1) if torch.is_tensor(sigma) else sigma
    return x * SPREAD**2 / (SPREAD**2 + sigma**2)


ideal_denoiser.sigma_data = SPREAD


@pytest.mark.parametrize("solver", [heun, multistep])
def test_solvers_reach_the_exact_flow_at_second_order(solver):
    exact = 80 * SPREAD / math.hypot(80, SPREAD)
    coarse, fine = (
        abs(solver(ideal_denoiser, torch.ones(1), noise_levels(steps)).item() - exact)
        for steps in (100, 200)
    )
    assert fine < 1e-3
    assert coarse / fine == pytest.approx(4, abs=0.5)


def test_churn_changes_the_samples_and_keeps_their_law():
    latents, levels = torch.randn(20_000), noise_levels(100)
    churn = Churn(20, 0.05, 50, 1, lambda: torch.randn(20_000))
    stirred = heun(ideal_denoiser, latents, levels, churn)
    assert stirred.std().item() == pytest.approx(SPREAD, rel=0.02)
    assert torch.corrcoef(torch.stack([stirred, latents]))[0, 1] < 0.5


def test_the_loss_weighs_every_noise_level_to_one_per_pixel():
    clean = SPREAD * torch.randn(20_000, 1, 2, 2)
    assert denoising_loss(ideal_denoiser, clean, None, None).item() == pytest.approx(4, rel=0.02)


def test_warps_by_whole_pixels_move_the_pixels():
    image, one = torch.rand(1, 3, 12, 12), torch.ones(1)
    shifted = F.pad(image, (2, 0, 0, 0), mode="reflect")[..., :12]
    for maps, expected in (
        (scaling(one, one), image),
        (translation(2 * one, 0 * one), shifted),
    ):
        torch.testing.assert_close(warp(image, maps), expected, atol=1e-4, rtol=0)
    smooth = F.interpolate(image[..., :3, :3], 12, mode="bicubic")
    turned = warp(smooth, rotation(one * math.pi / 2))
    torch.testing.assert_close(turned, smooth.rot90(-1, (2, 3)), atol=0.03, rtol=0)


def test_ada_changes_nothing_at_0_and_every_image_at_1():
    images = torch.rand(50, 3, 8, 8)
    same, changed = (discriminator_augment(images, torch.tensor(p)) for p in (0.0, 1.0))
    torch.testing.assert_close(same, images, atol=1e-4, rtol=0)
    assert (changed - images).abs().mean((1, 2, 3)).min() > 0.05


def test_r1_gets_true_second_derivatives_through_augmentation_and_discriminator():
    critic = ProjectionDiscriminator(8, 1, 2, channel_max=2, clamp=None).double()

    def score(images):
        torch.manual_seed(1)
        return critic(discriminator_augment(images, torch.tensor(0.8)), torch.tensor([0, 1]))

    images = torch.rand(2, 1, 8, 8, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(score, images, fast_mode=True)
    assert torch.autograd.gradgradcheck(score, images, fast_mode=True)


def test_augmentation_labels_are_zero_exactly_for_untouched_images():
    images = torch.rand(400, 1, 8, 8)
    augmented, labels = labelled_augment(images, 0.12)
    untouched = (augmented - images).abs().amax((1, 2, 3)) < 1e-4
    assert labels.shape == (400, 9)
    assert 50 < untouched.sum() < 200
    assert torch.equal(untouched, (labels == 0).all(1))


def test_the_ada_probability_follows_overfitting_within_its_limits():
    controller = ADAController(target=0.6, images=1000, limit=0.85)

    def after(steps, sign):
        for step in range(steps):
            controller.observe(torch.tensor(sign), step, batch_size=10)
        return controller.p.item()

    found = [after(20, 0.7), after(8, 0.5), after(200, 1.0), after(200, 0.0)]
    assert found == pytest.approx([0.2, 0.12, 0.85, 0])
