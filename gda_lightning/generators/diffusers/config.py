"""The settings of `generator=diffusers`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gda_lightning.config import FROM_FILE, Settings, key, rules
from gda_lightning.data.config import DataSettings
from gda_lightning.engine.hardware import check_batch_size
from gda_lightning.errors import InputError
from gda_lightning.generators.config import GeneratorSettings, Strength, strength_key

if TYPE_CHECKING:
    from gda_lightning.data.splits import Dataset
    from gda_lightning.generators.sources import Source


def _existing_file(name: str, value: Any) -> Path:
    path = rules.existing_path(name, value)
    if path.is_dir():
        raise InputError(f"{name}={value} is a folder. Give the file itself.")
    return path


class Sampling(Settings):
    steps: int | None = key(
        None,
        rules.optional(rules.count(1)),
        "The number of sampling steps from pure noise. null is 50, or 4 for a distilled model.",
    )


class Lora(Settings):
    weights: Path | None = key(
        None,
        rules.optional(_existing_file),
        "A safetensors file of LoRA weights to merge in.",
        verbatim=True,
    )
    scale: float = key(1.0, rules.positive, "The scale at which those weights are merged.")
    steps: int = key(0, rules.count(), "Steps of LoRA training on the mS images. 0 trains nothing.")
    rank: int = key(16, rules.count(1), "The rank of the trained adapter.")
    lr: float = key(
        1e-4, rules.positive, "AdamW's learning rate. It decays to 0 over the second half."
    )
    batch_size: int = key(8, rules.count(1), "The batch size, over all processes.")


class DiffusersSettings(GeneratorSettings):
    """A Hugging Face pipeline, in latent or pixel space. It needs the `diffusers` extra."""

    built_in_names = ("diffusers",)
    adds_information = True
    keeps_its_own_size = True

    source: str = key(FROM_FILE, rules.text, "The pipeline's hub name or folder.", verbatim=True)
    prompt: str = key(
        "a photo of a {class}",
        rules.text,
        "The prompt, in which {class} stands for the class's name.",
        verbatim=True,
    )
    prompts: Path | None = key(
        None,
        rules.optional(_existing_file),
        "A YAML file that gives classes prompts of their own.",
        verbatim=True,
    )
    negative_prompt: str | None = key(
        None, rules.optional(rules.text), "What guidance steers away from.", verbatim=True
    )
    guidance: float | None = key(
        None, rules.optional(rules.number()), "The guidance scale. null is the model's default."
    )
    strength: Strength = strength_key()
    resolution: int | None = key(
        None,
        rules.optional(rules.count(8, multiple=8)),
        "The resolution that the model samples at. null is the model's default.",
    )
    dtype: str = key(
        "float32", rules.one_of("float32", "bfloat16"), "bfloat16 halves the weights' memory."
    )
    safety_checker: bool = key(
        True, rules.switch, "Run the pipeline's safety checker, and resample what it blanks."
    )
    allow_bin: bool = key(
        False,
        rules.switch,
        "Let a pixel-space U-Net that has no safetensors file load its .bin weights.",
        affects_results=False,
    )
    lora: Lora
    sampling: Sampling

    def resolved_for(self, data: DataSettings, world_size: int, may_be_released: bool) -> Self:
        if self.lora.steps:
            check_batch_size(self.lora.batch_size, world_size, "generator.lora.batch_size")
        if Path(self.source).expanduser().exists() or self.source.startswith(("/", ".", "~")):
            return replace(self, source=str(rules.existing_path("generator.source", self.source)))
        return self

    def open(self, real: "Dataset", data: DataSettings, cache: Path, seed: int) -> "Source":
        from gda_lightning.generators.diffusers.source import open_pipeline

        return open_pipeline(self, real, seed)
