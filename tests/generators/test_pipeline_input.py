"""What `generator=diffusers` refuses, and that it runs nothing from a pipeline's files."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from diffusers import AutoPipelineForText2Image, DDPMPipeline
from safetensors.torch import load_file, save_file

from gda_lightning.commands.table import COMMANDS
from gda_lightning.errors import InputError
from gda_lightning.generators.diffusers.prompts import class_prompts
from gda_lightning.run.inputs import open_source
from tests import tiny_pipelines
from tests.generators.test_own_generators import save_pipeline

PLANTED = "open('ran', 'w')"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    tiny_pipelines.stable_diffusion().save_pretrained(folder := tmp_path_factory.mktemp("saved"))
    return folder


@pytest.fixture
def latent(saved):
    return Path(shutil.copytree(saved, "pipeline"))


@pytest.fixture
def opened(digits):
    def opened(**given):
        keys = {f"generator.{x.replace('__', '.')}": y for x, y in given.items()}
        keys = {"data": "digits", "generator": "diffusers", "generator.source": "pipeline"} | keys
        source = open_source(COMMANDS["sample"].read(keys, None), digits)
        source.origin.load()
        return source

    return opened


def change(file, **entries):
    file.write_text(json.dumps(json.loads(file.read_text()) | entries))


@pytest.mark.parametrize(
    ("file", "entries"),
    [
        ("model_index.json", {"unet": ["planted", "UNet"]}),
        ("model_index.json", {"_class_name": ["planted", "Pipeline"]}),
        ("text_encoder/config.json", {"auto_map": {"AutoModel": "planted.Model"}}),
        ("text_encoder/config.json", {"_attn_implementation": "someone/kernel"}),
        ("unet/diffusers.py", None),
    ],
)
def test_code_in_a_pipeline_is_never_run(file, entries, latent, opened):
    for folder in (".", "unet", "text_encoder"):
        (latent / folder / "planted.py").write_text(PLANTED)
    change(latent / file, **entries) if entries else (latent / file).write_text(PLANTED)
    with pytest.raises(InputError, match="never loaded"):
        opened()
    assert not Path("ran").exists()


def test_only_safetensors_are_read(latent, opened):
    weights = latent / "unet" / "diffusion_pytorch_model.safetensors"
    torch.save(load_file(weights), pickled := weights.with_suffix(".bin"))
    with pytest.raises(InputError, match="cannot be read as safetensors"):
        opened(lora__weights=pickled)
    weights.unlink()
    with pytest.raises(InputError, match="unet has no safetensors"):
        opened()

    save_pipeline()
    DDPMPipeline.from_pretrained("pipeline").save_pretrained("old", safe_serialization=False)
    shutil.rmtree("pipeline")
    with pytest.raises(InputError, match=r"allow_bin=true"):
        opened(source="old")
    assert not opened(source="old", allow_bin=True).origin.conditional


def test_a_folder_of_fp16_files_is_read(saved, opened):
    pipeline = AutoPipelineForText2Image.from_pretrained(saved, dtype=torch.float16)
    pipeline.save_pretrained("pipeline", variant="fp16")
    assert torch.equal(opened().origin.unet.conv_in.weight, pipeline.unet.conv_in.weight.float())


def test_latents_are_not_taken_for_pixels(opened):
    """An unconditional latent model's U-Net has three channels too."""
    save_pipeline()
    change(Path("pipeline/model_index.json"), vqvae=["diffusers", "VQModel"])
    with pytest.raises(InputError, match="neither a pixel-space U-Net"):
        opened()


def test_lora_weights_for_other_layers_are_refused(latent, opened):
    layer = "unet.down_blocks.{}.attentions.0.transformer_blocks.0.attn1.to_q.lora_{}.weight"
    shapes = {"A": (2, 16), "B": (16, 2)}
    weights = {layer.format(n, x): torch.ones(shapes[x]) for n in (0, 5) for x in shapes}
    save_file(weights, "lora.safetensors")
    with pytest.raises(InputError, match="only 64 of its 128 weights"):
        opened(lora__weights="lora.safetensors")


def test_lora_weights_in_kohyas_format_are_scaled_and_merged(latent, opened):
    name = "lora_unet_down_blocks_0_attentions_0_transformer_blocks_0_attn1_to_q"
    weights = {"lora_down.weight": torch.ones(2, 16), "lora_up.weight": torch.ones(16, 2)}
    weights["alpha"] = torch.tensor(1.0)
    save_file({f"{name}.{x}": y for x, y in weights.items()}, "lora.safetensors")
    plain, merged = (
        opened(**keys).origin.unet.down_blocks[0].attentions[0].transformer_blocks[0].attn1.to_q
        for keys in ({}, {"lora__weights": "lora.safetensors", "lora__scale": 0.25})
    )
    torch.testing.assert_close(merged.weight, plain.weight + 0.25)  # Alpha over rank halves B A.


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"prompt": "a digit"}, "same prompt for 0 and 1"),
        ({"prompt": "a" * 30 + " {class}"}, "same prompt for 0 and 1"),
        ({"prompt": "a digit", "strength": [0.2, 1]}, "nothing would give a sample its label"),
        ({"prompt": "a digit", "strength": 0.2, "sampling__steps": 1}, "starts from pure noise"),
        ({"prompt": "a digit", "strength": 0.95, "sampling__steps": 10}, "starts from pure noise"),
        ({"strength": [0.3, 1], "sampling__steps": 4}, "0.3 would run as 0.5"),
        ({"guidance": 0.5}, "would be ignored"),
        ({"prompt": "a {name}"}, r"has \{name\}, but only \{class\}"),
        ({"negative_prompt": "blurred", "guidance": 1}, "only if generator.guidance is above 1"),
        ({"source": "pipeline/model_index.json"}, "from_single_file"),
    ],
)
def test_keys_that_would_mislead_are_refused(keys, told, latent, opened):
    with pytest.raises(InputError, match=told):
        opened(**keys)


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"prompt": "a {class}"}, "generator.prompt is for text-to-image"),
        ({"strength": 1}, "takes no label"),
        ({"sampling__steps": 1001}, "steps=1000 or fewer"),
        ({"lora__steps": 1}, "needs a network with attention"),
    ],
)
def test_a_pixel_space_pipeline_refuses_what_it_cannot_do(keys, told, opened):
    save_pipeline()
    with pytest.raises(InputError, match=told):
        opened(**keys)


def test_a_file_of_prompts_keeps_names_that_yaml_would_convert():
    file, classes = Path("prompts.yaml"), ["007", "no", "other_kind"]
    file.write_text("007: an agent, {class}\nno: [yes, 'a: b']", encoding="utf-8-sig")
    expected = [["an agent, 007"], ["yes", "a: b"], ["one other kind"]]
    assert class_prompts("one {class}", file, classes) == expected
    for text, told in (("othr_kind: x", "Did you mean 'other_kind'"), ("no: {class}", "quotes")):
        file.write_text(text)
        with pytest.raises(InputError, match=told):
            class_prompts("{class}", file, classes)
