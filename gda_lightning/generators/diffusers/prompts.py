"""Reads and checks each class's prompts, and picks one for each sample."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from gda_lightning.errors import InputError, unknown_choice

PLACEHOLDER = "{class}"
Prompts = list[list[str]]  # Each class has a list of prompts.


def _read_prompt_file(file: Path, classes: Sequence[str]) -> dict[str, list[str]]:
    try:
        # BaseLoader reads every value as a string, so classes such as 007 and no keep their names.
        content = yaml.load(file.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{file} must hold lines such as `{classes[0]}: a close-up photo`.")
    found = {name: value if isinstance(value, list) else [value] for name, value in content.items()}
    for name, prompts in found.items():
        if name not in classes:
            raise unknown_choice(f"class in {file}:", name, classes)
        if not prompts or not all(prompt and isinstance(prompt, str) for prompt in prompts):
            raise InputError(
                f"{file} must give {name} a prompt or a list of them. Put a prompt in quotes if "
                "it holds a colon or starts with a brace."
            )
    return found


def class_prompts(template: str, file: Path | None, classes: Sequence[str]) -> Prompts:
    """Return each class's prompts: those in the file, or else the filled-in template.

    >>> class_prompts("a photo of a {class}", None, ["cat", "sea_lion"])
    [['a photo of a cat'], ['a photo of a sea lion']]
    """

    def filled(prompt: str, name: str) -> str:
        unknown = set(re.findall(r"\{\w*\}", prompt)) - {PLACEHOLDER}
        if unknown:
            raise InputError(
                f"the prompt '{prompt}' has {min(unknown)}, but only {PLACEHOLDER} is filled in."
            )
        return prompt.replace(PLACEHOLDER, name.replace("_", " "))

    in_file = _read_prompt_file(file, classes) if file else {}
    return [[filled(prompt, name) for prompt in in_file.get(name, [template])] for name in classes]


def check_distinct(prompts: Prompts, classes: Sequence[str], tokenizers: Sequence[Any]) -> None:
    """Refuse classes whose prompts have the same tokens, after truncation and case folding."""
    class_by_tokens: dict[str, str] = {}
    for name, alternatives in zip(classes, prompts, strict=True):
        for prompt in alternatives:
            tokens = str([tokenize(prompt, truncation=True).input_ids for tokenize in tokenizers])
            other = class_by_tokens.setdefault(tokens, name)
            if other != name:
                raise InputError(
                    f"the model reads the same prompt for {other} and {name}, so their images "
                    f"would be alike: '{prompt}'. Put {PLACEHOLDER} early in generator.prompt, or "
                    "give each class its own in generator.prompts."
                )


def pick_prompts(prompts: Prompts, labels: Tensor, uniform: Tensor) -> list[str]:
    """Pick one of its class's prompts for each label, by a uniform random number."""
    pairs = zip(labels.tolist(), uniform.tolist(), strict=True)
    return [prompts[label][int(draw * len(prompts[label]))] for label, draw in pairs]
