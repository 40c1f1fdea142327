"""Pretrained models by name, from a loopback copy of the Hugging Face hub and from its cache."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import huggingface_hub
import pytest
import torch
import transformers

from gda_lightning.classifier.backbones.backbone import load_backbone
from gda_lightning.commands.table import COMMANDS
from gda_lightning.errors import InputError
from gda_lightning.run.inputs import open_source
from tests import tiny_pipelines

COMMIT, REPOSITORY = "1" * 40, Path("repository")


class Hub(BaseHTTPRequestHandler):
    """It serves the folder REPOSITORY as owner/model, and owner/gated to nobody."""

    def answer(self):
        path = unquote(urlparse(self.path).path)
        files = {x.relative_to(REPOSITORY).as_posix(): x for x in REPOSITORY.rglob("*.*")}
        if "gated" in path:
            return 401, b"", "GatedRepo"
        if "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": x.stat().st_size, "oid": tag(x.read_bytes())}
                for name, x in files.items()
            ]
            return 200, json.dumps(tree).encode(), None
        if path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            model = {"id": "owner/model", "sha": COMMIT, "siblings": siblings}
            return 200, json.dumps(model).encode(), None
        name = path.split("/", 5)[5]
        return (
            (200, files[name].read_bytes(), None) if name in files else (404, b"", "EntryNotFound")
        )

    def do_GET(self):
        status, body, error = self.answer()
        self.send_response(status)
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{tag(body)}"', "Content-Length": len(body)}
        for name, value in (headers | ({"X-Error-Code": error} if error else {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def tag(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def go_offline(monkeypatch, tmp_path):
    """Serve the hub, and return a function that cuts the connection."""
    constants = huggingface_hub.constants
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        server.shutdown()


def test_a_gated_model_names_its_licence(go_offline):
    with pytest.raises(InputError, match="Accept its licence"):
        load_backbone("owner/gated")


@pytest.mark.parametrize("cached_by", ["us", "hf download"])
def test_a_sharded_backbone_with_only_a_processor_config_loads_offline(cached_by, go_offline):
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.ViTModel(transformers.ViTConfig(**sizes, image_size=8, patch_size=4))
    model.save_pretrained(REPOSITORY, max_shard_size="100KB")
    images = {"image_mean": [0.1] * 3, "image_std": [0.2] * 3, "size": 8}
    (REPOSITORY / "processor_config.json").write_text(json.dumps({"image_processor": images}))
    assert len(list(REPOSITORY.glob("*.safetensors"))) > 1
    (load_backbone if cached_by == "us" else huggingface_hub.snapshot_download)("owner/model")
    go_offline()
    backbone = load_backbone("owner/model")
    assert backbone.architecture.mean == pytest.approx([0.1] * 3)
    assert torch.equal(backbone.model.embeddings.cls_token, model.embeddings.cls_token)


@pytest.mark.parametrize("only_in", ["the repository", "the cache"])
def test_a_pipeline_of_fp16_files_opens_by_name(only_in, go_offline, digits):
    pipeline = tiny_pipelines.stable_diffusion()
    if only_in == "the cache":
        pipeline.save_pretrained(REPOSITORY)
    pipeline.to(torch.float16).save_pretrained(REPOSITORY, variant="fp16")
    if only_in == "the cache":
        type(pipeline).download("owner/model", variant="fp16")
        go_offline()
    keys = {"data": "digits", "generator": "diffusers", "generator.source": "owner/model"}
    denoiser = open_source(COMMANDS["sample"].read(keys, None), digits).origin.denoiser
    assert torch.equal(denoiser.conv_in.weight, pipeline.unet.conv_in.weight.float())
