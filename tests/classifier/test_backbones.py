import json
import shutil
import socket
import time

import huggingface_hub.file_download
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import normalize

from gda_lightning.classifier.backbones.architectures import describe
from gda_lightning.classifier.backbones.backbone import load_backbone, rebuild_backbone
from gda_lightning.classifier.timm.network import TimmNetwork
from gda_lightning.errors import InputError, RunError
from tests.tiny_models import MEAN, SIDE, SPREAD, TIMM, TRANSFORMERS, edit_json, save_tiny

IMAGES = torch.rand(3, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0)) * 2 - 1
NORMALISED = normalize((IMAGES + 1) / 2, MEAN, SPREAD)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


def own_summary(kind, model):
    if kind in TIMM:
        return model.forward_head(model.forward_features(NORMALISED), pre_logits=True)
    if kind == "vit":
        return model.vit(NORMALISED).last_hidden_state[:, 0]
    tower = getattr(model, "vision_model", model.base_model)
    return tower(NORMALISED).pooler_output.flatten(1)


@pytest.mark.parametrize("kind", [*TRANSFORMERS, *TIMM])
def test_a_backbone_gives_its_librarys_features_and_is_rebuilt_without_its_folder(
    kind, folder, capfd
):
    expected = own_summary(kind, save_tiny(kind, folder))
    capfd.readouterr()
    backbone = load_backbone(str(folder))
    assert capfd.readouterr() == ("", "")
    assert describe(str(folder)).side == backbone.side == SIDE
    features = backbone.train()(IMAGES)
    assert features.shape == (3, sum(backbone.blocks))
    torch.testing.assert_close(features[:, : backbone.blocks[0]], expected)
    assert load_backbone(str(folder), side=48)(IMAGES).shape == features.shape

    grey = IMAGES[:, :1, :9, :]
    torch.testing.assert_close(backbone(grey), backbone(grey.expand(-1, 3, -1, -1)))

    shutil.rmtree(folder)
    rebuilt = rebuild_backbone(json.loads(json.dumps(backbone.description)))
    rebuilt.load_state_dict(backbone.state_dict())
    assert torch.equal(rebuilt(IMAGES), features)


def test_pooled_features_are_of_the_patches_alone_at_three_depths(folder):
    model = save_tiny("dinov2_with_registers", folder)
    expected = []
    for tokens in model(NORMALISED, output_hidden_states=True).hidden_states[2:]:
        patches = torch.nn.functional.layer_norm(tokens[:, -16:], [16])
        expected += [patches.mean(1), patches.std(1, correction=0), patches.amax(1)]
    torch.testing.assert_close(load_backbone(str(folder))(IMAGES)[:, 16:], torch.cat(expected, 1))


def test_weights_stored_under_the_names_of_an_earlier_transformers_still_load(folder):
    save_tiny("vit", folder)
    backbone = load_backbone(str(folder))
    as_on_the_hub = {
        f"model.{key}": x for key, x in load_file(folder / "model.safetensors").items()
    }
    rebuilt = rebuild_backbone(backbone.description)
    rebuilt.load_state_dict(as_on_the_hub)
    assert torch.equal(rebuilt(IMAGES), backbone(IMAGES))


def test_sharded_half_precision_weights_load_as_float32(folder):
    model = save_tiny("dinov2", folder).half()
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="10KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    features = load_backbone(str(folder))(IMAGES)
    torch.testing.assert_close(features[:, :16], own_summary("dinov2", model.float()))


def test_only_the_backbones_own_setting_changes_its_precision(folder):
    save_tiny("dinov2", folder)
    exact, rough = load_backbone(str(folder)), load_backbone(str(folder), bfloat16=True)
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = exact(IMAGES)
    assert torch.equal(under_autocast, exact(IMAGES))
    assert 0 < (rough(IMAGES) - exact(IMAGES)).abs().max() < 0.1
    assert rebuild_backbone(rough.description).in_bfloat16


def test_a_missing_normalisation_is_said_aloud(folder, monkeypatch):
    save_tiny("dinov2", folder)
    (folder / "preprocessor_config.json").unlink()
    said = []
    monkeypatch.setattr(
        "gda_lightning.classifier.backbones.architectures.log.warning", lambda *x: said.append(x)
    )
    assert load_backbone(str(folder)).mean.flatten().tolist() == pytest.approx(
        [0.485, 0.456, 0.406]
    )
    assert "ImageNet's normalisation" in said[0][0]


@pytest.mark.parametrize("kind", ["dinov2", "resnet10t"])
def test_incomplete_damaged_and_pickled_weights_are_refused(kind, folder):
    save_tiny(kind, folder)
    file = folder / "model.safetensors"
    weights = {key: x.clone() for key, x in load_file(file).items()}
    lost = next(key for key in weights if key.endswith("weight"))
    save_file({key: x for key, x in weights.items() if key != lost}, file)
    with pytest.raises(InputError, match=r"(?i)missing"):
        load_backbone(str(folder))
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        load_backbone(str(folder))
    file.unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="Only safetensors"):
        load_backbone(str(folder))


def test_a_config_cannot_have_code_run_or_other_files_loaded(folder, tmp_path):
    save_tiny("dinov2", folder)
    expected = load_backbone(str(folder))(IMAGES)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own_code = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    edit_json(folder / "config.json", auto_map=own_code, attn_implementation="someone/kernel")
    assert torch.equal(load_backbone(str(folder))(IMAGES), expected)
    edit_json(folder / "config.json", model_type="own")
    with pytest.raises(InputError, match="own code is never run"):
        load_backbone(str(folder))
    assert not (tmp_path / "ran").exists()

    torch.save(save_tiny("resnet10t", other := tmp_path / "timm").state_dict(), "other.pth")
    edit_json(
        other / "config.json", model_args=TIMM["resnet10t"] | {"checkpoint_path": "other.pth"}
    )
    with pytest.raises(InputError, match="checkpoint_path"):
        load_backbone(str(other))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "not JSON"),
        ("[]", "JSON object"),
        ("{}", "neither timm's nor transformers'"),
        ('{"architecture": "resnet18"}', "incomplete"),
        ('{"model_type": "bert"}', "no image backbone"),
    ],
)
def test_a_wrong_config_is_named(config, message, folder):
    folder.mkdir()
    (folder / "config.json").write_text(config)
    with pytest.raises(InputError, match=message):
        load_backbone(str(folder))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18.a1_in1", r"Did you mean 'resnet18\.a1_in1k'"),
        ("./absent", "must be a folder"),
        ("models/absent/too", "no folder or model name"),
    ],
)
def test_a_wrong_name_is_refused_without_the_hub(name, message):
    with pytest.raises(InputError, match=message):
        describe(name)


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    def point(url):
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (huggingface_hub.constants, huggingface_hub.file_download):
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert huggingface_hub.hf_hub_url("owner/tiny", "config.json").startswith(url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)

    return point


def test_a_model_is_fetched_once_and_a_misspelt_one_is_refused(server, hub_at):
    hub_at(server.url)
    model = save_tiny("resnet10t", server.folder / "owner/tiny/resolve/main")
    assert describe("owner/tiny").side == SIDE
    assert not any("safetensors" in request for request in server.requests)
    features = load_backbone("hf-hub:owner/tiny")(IMAGES)
    torch.testing.assert_close(features[:, :16], own_summary("resnet10t", model))
    server.requests.clear()
    load_backbone("owner/tiny")
    assert not server.requests
    with pytest.raises(InputError, match="Check the spelling"):
        load_backbone("owner/tinny")


def test_an_unreachable_hub_fails_at_once_and_names_the_folder_route(hub_at):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        hub_at(f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        started = time.monotonic()
        with pytest.raises(RunError, match=r"hf download owner/tiny .*model\.name=FOLDER"):
            load_backbone("owner/tiny")
    assert time.monotonic() - started < 10  # The hub's own retries take over 20 seconds.


def test_a_timm_network_by_name_is_what_timm_builds():
    torch.manual_seed(0)
    network = TimmNetwork("test_resnet.r160_in1k", 3, False, 64)
    torch.manual_seed(0)
    plain = timm.create_model("test_resnet.r160_in1k", num_classes=3)
    torch.testing.assert_close(network.model.state_dict(), plain.state_dict())
    assert network.mean.flatten().tolist() == pytest.approx(plain.pretrained_cfg["mean"])


@pytest.mark.parametrize("kind", TIMM)
def test_a_timm_network_comes_from_a_folder_and_is_rebuilt_without_it(kind, folder):
    expected = own_summary(kind, save_tiny(kind, folder))
    network = TimmNetwork(str(folder), 3, True, None).eval()
    torch.testing.assert_close(network(IMAGES), network.classifier(expected))
    shutil.rmtree(folder)
    rebuilt = TimmNetwork(str(folder), 3, False, None, description=network.description).eval()
    rebuilt.load_state_dict(network.state_dict())
    assert torch.equal(rebuilt(IMAGES), network(IMAGES))
