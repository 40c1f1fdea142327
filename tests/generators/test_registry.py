"""A built-in generator is one folder and one YAML file."""

import shutil
import textwrap
from pathlib import Path

import pytest

from tests.helpers import ROOT

CONFIG = """
    from gda_lightning.config import FROM_FILE, key, rules
    from gda_lightning.generators.config import FittedSettings

    class FlatSettings(FittedSettings):
        built_in_names = ("flat",)
        grey: float = key(FROM_FILE, rules.number(-1, 1), "The value of every pixel.")

        @classmethod
        def generator_class(cls):
            from gda_lightning.generators.flat.generator import Flat

            return Flat
"""
GENERATOR = """
    import torch
    from gda_lightning.generators import Generator

    class Flat(Generator):
        kind = "flat"

        def __init__(self, task, grey):
            super().__init__(task)
            self.grey = grey

        def draw(self, labels, noise):
            return torch.full((len(labels), 1, 8, 8), self.grey)
"""
SAMPLE_AND_RELOAD = """
import gda_lightning
from gda_lightning.generators import load_generator

gda_lightning.sample("data=digits", "generator=flat", "generator.grey=1", "mG=10", "out=run")
assert (load_generator("run/generator.safetensors").sample(3).images == 255).all()
"""
LIST_WITHOUT_TORCH = """
import sys
from gda_lightning.generators.config import GeneratorSettings

print(*GeneratorSettings.built_in())
assert not {"torch", "pytorch_lightning"} & sys.modules.keys()
"""


def test_every_yaml_file_has_settings_that_load_without_torch(python):
    finished = python("-c", LIST_WITHOUT_TORCH)
    assert finished.returncode == 0, finished.stderr
    yaml_files = {file.stem for file in (ROOT / "configs" / "generator").glob("*.yaml")}
    assert set(finished.stdout.split()) == yaml_files | {"_target_"}


@pytest.mark.slow
def test_a_new_folder_and_yaml_file_can_be_chosen_saved_and_loaded(python):
    package = Path(shutil.copytree(ROOT / "gda_lightning", "copy/gda_lightning"))
    folder = package / "generators" / "flat"
    folder.mkdir()
    for name, code in {"__init__": "", "config": CONFIG, "generator": GENERATOR}.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(code))
    (package / "configs/generator/flat.yaml").write_text("name: flat\nsource: train\ngrey: 0\n")
    finished = python("-c", SAMPLE_AND_RELOAD, PYTHONPATH=str(package.parent.absolute()))
    assert finished.returncode == 0, finished.stderr
