"""The prompts of each class, and the choice among them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from gda_lightning.errors import InputError, unknown_choice

PLACEHOLDER = "{class}"
Prompts = list[list[str]]  # For each class.


def _read(file: Path, classes: Sequence[str]) -> dict[str, list[str]]:
    try:
        # This loader makes text of everything, so classes such as 007 and no keep their names.
        content = yaml.load(file.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{file} must hold lines such as `{classes[0]}: a close-up photo`.")
    found = {name: x if isinstance(x, list) else [x] for name, x in content.items()}
    for name, prompts in found.items():
        if name not in classes:
            raise unknown_choice(f"class in {file}:", name, classes)
        if not prompts or not all(x and isinstance(x, str) for x in prompts):
            raise InputError(
                f"{file} must give {name} a prompt or a list of them. Put a prompt in quotes if "
                "it holds a colon or starts with a brace."
            )
    return found


def class_prompts(template: str, file: Path | None, classes: Sequence[str]) -> Prompts:
    """Those that the file gives, and the template for the other classes.

    >>> class_prompts("a photo of a {class}", None, ["cat", "sea_lion"])
    [['a photo of a cat'], ['a photo of a sea lion']]
    """

    def filled(prompt: str, name: str) -> str:
        if unknown := set(re.findall(r"\{\w*\}", prompt)) - {PLACEHOLDER}:
            raise InputError(
                f"the prompt '{prompt}' has {min(unknown)}, but only {PLACEHOLDER} is filled in."
            )
        return prompt.replace(PLACEHOLDER, name.replace("_", " "))

    own = _read(file, classes) if file else {}
    return [[filled(prompt, name) for prompt in own.get(name, [template])] for name in classes]


def check_distinct(prompts: Prompts, classes: Sequence[str], tokenizers: Sequence[Any]) -> None:
    """As the model reads them: it cuts long prompts short, and may ignore case."""
    owners: dict[str, str] = {}
    for name, own in zip(classes, prompts, strict=True):
        for prompt in own:
            tokens = str([tokenize(prompt, truncation=True).input_ids for tokenize in tokenizers])
            if (other := owners.setdefault(tokens, name)) != name:
                raise InputError(
                    f"the model reads the same prompt for {other} and {name}, so their images "
                    f"would be alike: '{prompt}'. Put {PLACEHOLDER} early in generator.prompt, or "
                    "give each class its own in generator.prompts."
                )


def chosen(prompts: Prompts, labels: Tensor, uniform: Tensor) -> list[str]:
    pairs = zip(labels.tolist(), uniform.tolist(), strict=True)
    return [prompts[label][int(share * len(prompts[label]))] for label, share in pairs]
