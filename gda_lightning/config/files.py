"""Finds and reads the YAML config files, ours and the user's, and has Hydra compose them."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from gda_lightning.config.command import Overrides
from gda_lightning.config.components import import_target
from gda_lightning.errors import InputError, unknown_choice

Tree = dict[str, Any]  # Nested values, as a YAML file holds them.
CONFIGS = Path(str(files("gda_lightning.configs")))
# Hydra's groups for its own logging and launching are unused here, and take a third of its time.
UNUSED_HYDRA_GROUPS = (
    "help",
    "hydra_help",
    "job_logging",
    "hydra_logging",
    "launcher",
    "sweeper",
    "output",
    "env",
)


def choices(group: str, config_dir: Path | None = None) -> dict[str, Path]:
    """Return the file of each choice in a group. Ours win over the user's, as in Hydra."""
    folders = filter(None, (config_dir, CONFIGS))
    return dict(sorted({x.stem: x for at in folders for x in (at / group).glob("*.yaml")}.items()))


def file_of(group: str, choice: Any, config_dir: Path | None) -> Path:
    known = choices(group, config_dir)
    if str(choice) not in known:
        raise unknown_choice(group, choice, known)
    return known[str(choice)]


def read_file(file: Path) -> Tree:
    try:
        content = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{file} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{file} must hold keys and values.")
    return content


def import_own_models(config_dir: Path | None) -> None:
    """Import the user's model classes, which a stored classifier names but may not import."""
    for file in choices("model", config_dir).values() if config_dir else ():
        if target := read_file(file).get("_target_"):
            import_target(target)


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Set the caller's Hydra aside. It is a singleton, and the caller may be a Hydra program."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


@cache
def _composed(overrides: tuple[str, ...], own_files: tuple[tuple[Path, bytes], ...]) -> Any:
    """The user's files may change between calls, so their contents are part of the cache's key."""
    unused = [f"~hydra/{group}" for group in UNUSED_HYDRA_GROUPS]
    with _own_hydra():
        return OmegaConf.to_container(hydra.compose("train", [*overrides, *unused]))


def compose_files(groups: Overrides, config_dir: Path | None) -> Tree:
    """Compose train.yaml with the chosen file of each group."""
    overrides = [f"{x}={file_of(x, groups[x], config_dir).stem}" for x in sorted(groups)]
    own_files = []
    if config_dir:
        folder = str(config_dir.resolve()).replace("'", "\\'")
        overrides.append(f"hydra.searchpath=['file://{folder}']")
        own_files = sorted([*config_dir.glob("*.yaml"), *config_dir.glob("*/*.yaml")])
    contents = tuple((file, file.read_bytes()) for file in own_files)
    return copy.deepcopy(_composed(tuple(overrides), contents))
