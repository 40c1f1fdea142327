"""Finds and loads a latent diffusers pipeline, without running its code or opening a pickle."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from gda_lightning.classifier.backbones.libraries import UNTRUSTED_ENTRIES, blamed_on
from gda_lightning.classifier.backbones.model_files import ModelFiles
from gda_lightning.engine.memory import memory_advice
from gda_lightning.errors import InputError, RunError
from gda_lightning.store.files import content_digest, digest

SOURCE_KEY = "generator.source"
DTYPE_ADVICE = "generator.dtype=bfloat16 halves the weights' memory."
INDEX_FILE = "model_index.json"
VARIANTS = (None, "fp16")  # Some repositories and caches hold only the second kind of weights.
LOADED_SUFFIXES = (".safetensors", ".json", ".txt", ".model")
# The safety checker is the one component that names a module inside diffusers.
TRUSTED_LIBRARIES = ("diffusers", "transformers", "stable_diffusion")

Components = dict[str, str]  # It maps each component's folder to the library that loads it.


def _read_index(source: str) -> dict[str, Any]:
    """Read a pipeline's model_index.json. The result is empty for a bare U-Net, which has none."""
    import huggingface_hub as hub

    if Path(source).is_file():
        raise InputError(
            f"{SOURCE_KEY}={source} is one file, and a pipeline's folder is needed. diffusers "
            "makes one: StableDiffusionPipeline.from_single_file(FILE).save_pretrained(FOLDER)."
        )
    location = Path(source) if Path(source).is_dir() else source
    try:
        return ModelFiles(location, SOURCE_KEY).json(INDEX_FILE) or {}
    except RunError:
        # The hub cannot be reached, but a U-Net that was downloaded before needs no index.
        for name in ("config.json", "unet/config.json"):
            if isinstance(hub.try_to_load_from_cache(source, name), str):
                return {}
        raise


def latent_components(source: str) -> Components:
    """List a latent pipeline's components. The result is empty for a pixel-space pipeline."""
    index = _read_index(source)
    class_name = index.get("_class_name")
    if isinstance(class_name, list):
        raise _custom_code_error(source, f"its class is {class_name}")
    # The index gives a component as [library, class], and an absent one as [null, null].
    components = {
        name: entry[0]
        for name, entry in index.items()
        if isinstance(entry, list) and len(entry) == 2 and entry[0]
    }
    if components.keys() <= {"unet", "scheduler"}:
        return {}
    if "vae" not in components or not any(name.startswith("text_encoder") for name in components):
        raise InputError(
            f"{source} is a {class_name}, which is neither a pixel-space U-Net nor a "
            "text-to-image pipeline with a VAE. Sample it yourself, and use generator=pool."
        )
    for name, library in components.items():
        if library not in TRUSTED_LIBRARIES:
            raise _custom_code_error(source, f"its {name} is from {library}")
    return components


def _custom_code_error(source: Path | str, evidence: str) -> InputError:
    return InputError(
        f"{source} asks for code or files beyond diffusers and transformers ({evidence}), and "
        "those are never loaded. Sample it yourself, and use generator=pool."
    )


def _stored_variant(folder: Path) -> str | None:
    """Return "fp16" if any of the pipeline's networks has no other weights."""
    networks = {file.parent for file in folder.glob("*/*.safetensors")}
    names = ([file.name for file in network.glob("*.safetensors")] for network in networks)
    return "fp16" if any(all(".fp16" in name for name in each) for each in names) else None


def _lacks_weights(folder: Path, components: Components) -> list[Path]:
    networks = [folder / name for name in components if (folder / name / "config.json").exists()]
    return [network for network in networks if not any(network.glob("*.safetensors"))]


def local_folder(source: str, components: Components) -> Path:
    """Return the pipeline's folder, and download it if needed. A cached copy is never updated."""
    import huggingface_hub as hub
    from diffusers import DiffusionPipeline

    if Path(source).is_dir():
        return Path(source)
    name, _, revision = source.partition("@")
    # The index is in the hub's cache by now, in a folder that is named after its commit.
    index = hub.try_to_load_from_cache(name, INDEX_FILE, revision=revision or None)
    folder = Path(index).parent

    def download(variant: str | None) -> None:
        with blamed_on(f"the safetensors files of {SOURCE_KEY}={source} could not be downloaded"):
            DiffusionPipeline.download(
                name, revision=folder.name, use_safetensors=True, variant=variant
            )

    variant = _stored_variant(folder)
    try:
        download(variant)
    except InputError as error:
        try:
            download("fp16")
        except InputError:
            raise error from None
    if not variant and _lacks_weights(folder, components):
        with suppress(InputError):  # Loading says which network has no safetensors file.
            download("fp16")
    return folder


def pipeline_digest(source: str, folder: Path, components: Components) -> str:
    """Identify the pipeline's files: by their content, or by their commit on the hub."""
    if not Path(source).is_dir():
        return folder.name
    files = sorted(file for name in components for file in folder.glob(f"{name}/*"))
    loaded = [file for file in (folder / INDEX_FILE, *files) if file.suffix in LOADED_SUFFIXES]
    return digest([content_digest(file) for file in loaded])


def _check_runs_no_code(folder: Path, components: Components) -> None:
    for name, library in components.items():
        if (folder / name / f"{library}.py").exists():  # diffusers would import this file.
            raise _custom_code_error(folder, f"{name}/{library}.py")
        for file in folder.glob(f"{name}/*config.json"):
            config = ModelFiles(file.parent, SOURCE_KEY).json(file.name) or {}
            for entry, value in config.items():
                harmless = value in (None, True, False, "eager", "sdpa")
                if not harmless and any(word in entry for word in UNTRUSTED_ENTRIES):
                    raise _custom_code_error(folder, f"{entry} in {name}/{file.name}")
    for network in _lacks_weights(folder, components):
        raise InputError(
            f"{network} has no safetensors file. Only those are read, because the other formats "
            "can run code."
        )


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    import diffusers
    import transformers

    switches = diffusers.utils.logging, transformers.utils.logging
    enabled = [switch for switch in switches if switch.is_progress_bar_enabled()]
    for switch in enabled:
        switch.disable_progress_bar()
    try:
        yield
    finally:
        for switch in enabled:
            switch.enable_progress_bar()


def _empty_networks(folder: Path) -> dict[str, Any]:
    """Build each network from its config alone, on the meta device."""
    networks = {}
    for name, entry in _read_index(str(folder)).items():
        if isinstance(entry, list) and entry[0] and (folder / name / "config.json").exists():
            library = (
                entry[0] if entry[0] != "stable_diffusion" else f"diffusers.pipelines.{entry[0]}"
            )
            kind = getattr(import_module(library), entry[1])
            with torch.device("meta"):
                if library == "diffusers":
                    networks[name] = kind.from_config(kind.load_config(folder / name))
                else:
                    networks[name] = kind(kind.config_class.from_pretrained(folder / name))
    return networks


def load_pipeline(
    folder: Path,
    components: Components,
    dtype: torch.dtype,
    safety_checker: bool,
    with_weights: bool = True,
) -> Any:
    """Load a text-to-image pipeline from safetensors files, after checking that it runs no code."""
    from diffusers import AutoPipelineForText2Image

    _check_runs_no_code(folder, components)
    with (
        blamed_on(f"{folder} cannot be loaded as a text-to-image pipeline"),
        memory_advice("Loading the pipeline", DTYPE_ADVICE),
        _without_progress_bars(),
    ):
        options = {} if with_weights else _empty_networks(folder)
        for name, entry in _read_index(str(folder)).items():
            # Many copies of Stable Diffusion 3, for instance, leave out its largest text encoder.
            if entry == [None, None]:
                options[name] = None
        if "safety_checker" in components and not safety_checker:
            options["safety_checker"] = None
        options |= {"dtype": dtype, "use_safetensors": True, "variant": _stored_variant(folder)}
        return AutoPipelineForText2Image.from_pretrained(str(folder), **options)
