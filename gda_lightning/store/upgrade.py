"""Finds stored runs that an earlier release got wrong. They still open, with a warning."""

import logging
from contextlib import suppress
from pathlib import Path

import yaml

log = logging.getLogger(__name__)
USUAL_LEVELS = 1000


def warn_of_wrong_levels(folder: Path) -> None:
    """If the run in `folder`, or a cell of that study, sampled diffusers at wrong noise levels."""
    for file in (folder / "config.yaml", *folder.glob("cells/*/config.yaml")):
        # The folder may be a user's, whose config.yaml holds anything.
        with suppress(OSError, yaml.YAMLError, KeyError, TypeError, ZeroDivisionError):
            if b"name: diffusers" not in (content := file.read_bytes()):
                continue
            generator = yaml.safe_load(content)["generator"]
            is_from_release_1 = "lora" not in generator
            if is_from_release_1 and USUAL_LEVELS % (steps := generator["sampling"]["steps"]):
                log.warning(
                    "%s was begun by release 0.1, whose diffusers sampler stepped to wrong noise "
                    "levels at generator.sampling.steps=%s. The images that it drew then, and any "
                    "results from them, are faulty. Run it again with another out=.",
                    *(folder, steps),
                )
                return
