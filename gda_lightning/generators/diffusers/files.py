"""Finds and loads a latent diffusers pipeline, without running code or opening a pickle."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from gda_lightning.classifier.backbones.libraries import UNTRUSTED_ENTRIES, blamed_on
from gda_lightning.classifier.backbones.model_files import ModelFiles
from gda_lightning.errors import InputError, RunError
from gda_lightning.store.files import content_digest, digest

KEY, INDEX = "generator.source", "model_index.json"
READ_SUFFIXES = (".safetensors", ".json", ".txt", ".model")
Parts = dict[str, str]  # Each part's library, by the name of its folder.


def _index(source: str) -> dict[str, Any]:
    import huggingface_hub as hub

    if Path(source).is_file():
        raise InputError(
            f"{KEY}={source} is one file, and a pipeline's folder is needed. diffusers makes one: "
            "StableDiffusionPipeline.from_single_file(FILE).save_pretrained(FOLDER)."
        )
    try:
        return ModelFiles(Path(source) if Path(source).is_dir() else source, KEY).json(INDEX) or {}
    except RunError:  # Release 0.1 fetched a U-Net without the index, and that still runs offline.
        configs = (
            hub.try_to_load_from_cache(source, x) for x in ("config.json", "unet/config.json")
        )
        if any(isinstance(x, str) for x in configs):
            return {}
        raise


def latent_parts(source: str) -> Parts:
    """Empty for a pipeline on pixels, which is a U-Net and its scheduler alone."""
    index = _index(source)
    if isinstance(kind := index.get("_class_name"), list):
        raise _needs_code(source, f"its class is {kind}")
    named = {name: x for name, x in index.items() if isinstance(x, list) and len(x) == 2 and x[0]}
    if named.keys() <= {"unet", "scheduler"}:
        return {}
    if "vae" not in named or not any(name.startswith("text_encoder") for name in named):
        raise InputError(
            f"{source} is a {kind}, which is neither a U-Net on pixels nor a "
            "text-to-image pipeline with a vae. Sample it yourself, and use generator=pool."
        )
    for name, (library, _) in named.items():
        # The safety checker is the one part that names a module within diffusers.
        if library not in ("diffusers", "transformers", "stable_diffusion"):
            raise _needs_code(source, f"its {name} is from {library}")
    return {name: library for name, (library, _) in named.items()}


def _needs_code(source: Path | str, evidence: str) -> InputError:
    return InputError(
        f"{source} asks for code or files beyond diffusers and transformers ({evidence}), and "
        "those are never loaded. Sample it yourself, and use generator=pool."
    )


def local_folder(source: str) -> Path:
    """The folder itself, or the hub's copy. One that is at hand is not checked for updates."""
    import huggingface_hub as hub
    from diffusers import DiffusionPipeline

    if Path(source).is_dir():
        return Path(source)
    name, _, revision = source.partition("@")
    commit = Path(hub.try_to_load_from_cache(name, INDEX, revision=revision or None)).parent.name
    with blamed_on(f"the safetensors files of {KEY}={source} could not be downloaded"):
        return Path(DiffusionPipeline.download(name, revision=commit, use_safetensors=True))


def files_digest(source: str, folder: Path, parts: Parts) -> str:
    if not Path(source).is_dir():
        return folder.name  # The hub's commit.
    files = [folder / INDEX, *sorted(x for name in parts for x in folder.glob(f"{name}/*"))]
    return digest([content_digest(file) for file in files if file.suffix in READ_SUFFIXES])


def _check_is_data(folder: Path, parts: Parts) -> None:
    for name, library in parts.items():
        if (folder / name / f"{library}.py").exists():  # diffusers prefers it to the library.
            raise _needs_code(folder, f"{name}/{library}.py")
        for file in folder.glob(f"{name}/*config.json"):
            for entry, value in (ModelFiles(file.parent, KEY).json(file.name) or {}).items():
                harmless = value in (None, True, False, "eager", "sdpa")
                if not harmless and any(word in entry for word in UNTRUSTED_ENTRIES):
                    raise _needs_code(folder, f"{entry} in {name}/{file.name}")
        is_a_network = (folder / name / "config.json").exists()
        if is_a_network and not any(folder.glob(f"{name}/*.safetensors")):
            raise InputError(
                f"{folder / name} has no safetensors file. Only those are read, because the other "
                "formats can run code."
            )


@contextmanager
def _without_loading_bars() -> Iterator[None]:
    import diffusers
    import transformers

    shown = [x.utils.logging for x in (diffusers, transformers)]
    shown = [x for x in shown if x.is_progress_bar_enabled()]
    for library in shown:
        library.disable_progress_bar()
    try:
        yield
    finally:
        for library in shown:
            library.enable_progress_bar()


def load_pipeline(folder: Path, parts: Parts, dtype: torch.dtype, safety_checker: bool) -> Any:
    from diffusers import AutoPipelineForText2Image

    _check_is_data(folder, parts)
    # Such as Stable Diffusion 3's largest text encoder, which many leave out.
    absent = [name for name, part in _index(str(folder)).items() if part == [None, None]]
    options: dict[str, Any] = {"dtype": dtype, "use_safetensors": True, **dict.fromkeys(absent)}
    if "safety_checker" in parts and not safety_checker:
        options["safety_checker"] = None
    if all(".fp16" in file.name for file in folder.glob("vae/*.safetensors")):
        options["variant"] = "fp16"
    with (
        blamed_on(f"{folder} cannot be loaded as a text-to-image pipeline"),
        _without_loading_bars(),
    ):
        return AutoPipelineForText2Image.from_pretrained(str(folder), **options)
