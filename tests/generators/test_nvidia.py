"""NVIDIA's network files. The vectors may not be redistributed, so their tests can skip."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from gda_lightning.data.images import to_pixels
from gda_lightning.errors import InputError, RunError
from gda_lightning.generators import Task, load_generator, nvidia
from gda_lightning.generators.edm.generator import EDM
from gda_lightning.generators.edm.samplers import noise_levels
from gda_lightning.generators.nvidia_pickle import read_pickle, weights_of
from gda_lightning.generators.stylegan2_ada.generator import StyleGAN2ADA
from gda_lightning.generators.stylegan2_ada.network import ProjectionDiscriminator, constant_noise
from tests.helpers import ROOT, random_images
from tests.stand_ins import write_nvidia_pickle

VECTORS = ROOT.parent / "shared" / "vectors" / "generators"
needs_vectors = pytest.mark.skipif(not VECTORS.is_dir(), reason="the generator vectors are absent")
LAYOUTS = ["stylegan2_ada", "stylegan2_ada_converted"]


def vectors(name):
    with np.load(VECTORS / f"{name}.npz") as arrays:
        return {key: torch.from_numpy(array) for key, array in arrays.items()}


def assert_matches(found, expected):
    torch.testing.assert_close(found.double(), expected.double(), atol=1e-4, rtol=0)


def discriminator(arguments):
    mapping = arguments["mapping_kwargs"]
    return ProjectionDiscriminator(
        *(arguments[key] for key in ("img_resolution", "img_channels", "c_dim")),
        *(arguments[key] for key in ("channel_base", "channel_max", "conv_clamp")),
        mapping_layers=mapping.get("num_layers", 8),
        mapping_rate=mapping.get("lr_multiplier", 0.01),
        group=arguments["epilogue_kwargs"]["mbstd_group_size"],
    )


@needs_vectors
@pytest.mark.parametrize("name", LAYOUTS)
def test_stylegan_matches_its_vectors_before_and_after_conversion(name):
    given, imported = vectors(name), load_generator(VECTORS / f"{name}.pkl")
    imported.save("converted.safetensors")
    for generator in (imported, load_generator("converted.safetensors")):
        for key, psi in (("psi1", 1), ("psi07", 0.7)):
            images = generator.render(given["z"], given["labels"], truncation=psi, noise="const")
            assert_matches(images, given[f"img_{key}"])
    assert_matches(imported.network.styles(given["z"], given["labels"], 0.7), given["w_psi07"])
    assert_matches(
        imported.network.synthesise(given["ws_mixed"], constant_noise), given["img_mixed"]
    )
    assert torch.equal(to_pixels(given["img_psi1"]), given["img_psi1_uint8"])


@needs_vectors
@pytest.mark.parametrize("name", LAYOUTS)
def test_the_discriminator_matches_its_vectors(name):
    given, record = vectors(name), read_pickle(VECTORS / f"{name}.pkl")["D"]
    critic = discriminator(record.state["_init_kwargs"])
    critic.load_state_dict(weights_of(record))
    assert_matches(critic(given["d_img"], given["labels"]), given["d_logits"][:, 0])


@needs_vectors
def test_edm_matches_its_vectors():
    given = vectors("edm")
    load_generator(VECTORS / "edm.pkl").save("converted.safetensors")
    generator = load_generator("converted.safetensors")
    inputs = given["x"], given["sigma"], given["labels"]
    assert_matches(generator.denoiser(*inputs), given["denoised"])
    assert_matches(generator.denoiser(*inputs, given["augment_labels"]), given["denoised_augment"])
    assert_matches(torch.tensor(noise_levels(18)), given["sample_sigmas"])
    assert_matches(generator.render(given["latents"], given["sample_labels"]), given["sample"])


@needs_vectors
def test_full_size_networks_have_the_released_shapes():
    released = json.loads((VECTORS / "released_shapes.json").read_text())
    with torch.device("meta"):
        task, settings = nvidia.edm_settings(released["edm"]["ema"]["init_kwargs"])
        denoiser = EDM(task, **settings).denoiser
        pairs = [(denoiser, released["edm"]["ema"]), (EDM(task).denoiser, released["edm"]["ema"])]
        for layout in released["stylegan2_ada"].values():
            task, settings = nvidia.stylegan_settings(layout["G_ema"]["init_kwargs"])
            pairs.append((StyleGAN2ADA(task, **settings).network, layout["G_ema"]))
            pairs.append((discriminator(layout["D"]["init_kwargs"]), layout["D"]))
    for network, expected in pairs:
        shapes = {key: list(value.shape) for key, value in network.state_dict().items()}
        assert shapes == expected["state_dict"]
        assert sum(x.numel() for x in network.parameters()) == expected["num_parameters"]
    norms = [x for x in denoiser.modules() if isinstance(x, torch.nn.GroupNorm)]
    groups = {str(norm.num_channels): norm.num_groups for norm in norms}
    assert groups == released["edm"]["ema"]["group_norm_groups"]


def write_stylegan(path, side=16, classes=3, **synthesis):
    task = Task((side, side, 3), (1,) * classes)
    generator = StyleGAN2ADA(task, latent=5, style=7, mapping_layers=3, channel_max=6, clamp=None)
    arguments = {"z_dim": 5, "w_dim": 7, "c_dim": classes, "img_resolution": side}
    arguments |= {"img_channels": 3, "mapping_kwargs": {"num_layers": 3}}
    arguments["synthesis_kwargs"] = {"channel_max": 6, **synthesis}
    write_nvidia_pickle(Path(path), "G_ema", generator.network, "Generator", arguments)
    return generator


def test_a_stylegan_of_other_sizes_imports():
    inputs = torch.randn(3, 5), [0, 1, 2]
    expected = write_stylegan("other.pkl").render(*inputs)
    assert_matches(load_generator("other.pkl").render(*inputs), expected)


def test_an_edm_of_other_sizes_imports():
    layout = {"width": 12, "multipliers": [1, 3], "blocks": 2, "attention": [8], "augment": 0}
    generator = EDM(Task((8, 8, 1), (1,) * 4), **layout)
    for parameter in generator.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    arguments = {"model_type": "SongUNet", "img_resolution": 8, "img_channels": 1, "label_dim": 4}
    arguments |= {"model_channels": 12, "channel_mult": [1, 3], "num_blocks": 2}
    arguments["attn_resolutions"] = [8]
    write_nvidia_pickle(Path("other.pkl"), "ema", generator.denoiser, "EDMPrecond", arguments)
    inputs = torch.randn(2, 1, 8, 8), [0, 3]
    assert_matches(load_generator("other.pkl").render(*inputs), generator.render(*inputs))


def test_an_unsupported_option_is_named():
    write_stylegan("other.pkl", architecture="resnet")
    with pytest.raises(InputError, match="architecture='resnet'"):
        load_generator("other.pkl")


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("in_storage", [False, True])
def test_a_pickle_that_names_anything_else_is_refused_with_that_name(in_storage):
    planted = Calls(open, "planted", "w")
    if in_storage:
        planted = Calls(torch.storage._load_from_bytes, pickle.dumps(planted))
    Path("bad.pkl").write_bytes(pickle.dumps({"G_ema": planted}))
    with pytest.raises(InputError, match=r"io\.open"):
        load_generator("bad.pkl")
    assert not Path("planted").exists()


def test_a_pickle_cannot_claim_a_huge_table():
    Path("bad.pkl").write_bytes(b"\x80\x04}r\x00\x00\x00\x10.")
    with pytest.raises(InputError, match="more objects"):
        load_generator("bad.pkl")


@pytest.mark.slow
def test_released_weights_are_fetched_with_their_licence_and_converted_once(
    server, sample, monkeypatch, capsys
):
    licence = nvidia.RELEASED_WEIGHTS["stylegan2_ada"][1]
    monkeypatch.setitem(nvidia.RELEASED_WEIGHTS, "stylegan2_ada", (f"{server.url}/g.pkl", licence))
    images = random_images(100, (32, 32, 3))
    np.savez("set.npz", image=images.images, label=images.labels)
    keys = {"data": "files", "generator": "stylegan2_ada", "mG": 20, "cache": "cache"}
    keys |= {"data.path": "set.npz", "generator.source": "released"}

    (server.folder / "g.pkl").write_text("<html>Access denied</html>")
    with pytest.raises(RunError, match="could not download"):
        sample(**keys)
    write_stylegan(server.folder / "g.pkl", 32, 10)
    sample(**keys)
    assert "non-commercial" in capsys.readouterr().out
    server.requests.clear()
    monkeypatch.setattr(nvidia, "_convert", pytest.fail)
    assert sample(**keys, seed=1)["m_G"] == 20
    assert not server.requests
