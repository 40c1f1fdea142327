"""The table of commands, and the steps that take each from typed keys to its summary."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from gda_lightning.errors import InputError, RunError, counted, file_faults_as_input

if TYPE_CHECKING:
    from gda_lightning.config.command import CommandSettings, Config

Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Command:
    """A folder in `commands`, with `config.py`, `command.py` and `summary.py`.

    They are imported only when they are needed, so that help and mistakes stay quick.

    Attributes:
        on_each_device: Whether it runs in one process per device.
        settings_class: Where its keys are, if it has no `config.py` of its own.
    """

    verb: str
    purpose: str
    on_each_device: bool = False
    settings_class: str | None = None

    def _name_in(self, module: str, name: str) -> str:
        return f"gda_lightning.commands.{self.verb}.{module}:{name}"

    @property
    def kind(self) -> "type[CommandSettings]":
        own = self._name_in("config", f"{self.verb.title()}Settings")
        return resolve_name(self.settings_class or own)

    @file_faults_as_input()
    def check(self, given: Mapping[str, Any], config_dir: Folder = None) -> "Config[Any]":
        """Raise any mistake in the keys. This reads no images."""
        from gda_lightning.config.command import Config
        from gda_lightning.store.upgrade import removed_keys

        kept = {name: x for name, x in given.items() if name not in removed_keys(given)}
        config = Config(self.kind, kept, Path(config_dir) if config_dir else None)
        _ = config.settings
        return config

    @file_faults_as_input()
    def read(self, given: Mapping[str, Any], config_dir: Folder = None) -> "CommandSettings":
        """Return the final settings, whose defaults suit the images and any stored folder."""
        from gda_lightning.store.upgrade import removed_keys

        config = self.check(given, config_dir)
        if stored := _stored_by_earlier_release(config):
            return stored.settings
        for name, value in removed_keys(given).items():
            raise InputError(f"{name}={value} no longer exists. Leave it out.")
        return _sized(config).settings

    @file_faults_as_input()
    def run(self, given: Mapping[str, Any], config_dir: Folder = None) -> dict[str, Any]:
        """Do the work unless it is done. Returns results.json, with the folder as `out`."""
        from gda_lightning.engine.console import log
        from gda_lightning.engine.memory import memory_advice
        from gda_lightning.store.run_folder import warn_of_earlier_faults

        settings, function = self.read(given, config_dir), self._name_in("command", self.verb)
        if line := settings.opening_line(given):
            log.info("%s", line)
        with memory_advice("The command stopped", "End the other programs that use it."):
            if self.on_each_device:
                finished = resolve_name("gda_lightning.run.launch:on_each_rank")(function, settings)
            else:
                finished = resolve_name(function)(settings)
        out, here = finished.folder, Path.cwd()
        place = out.relative_to(here) if out.is_relative_to(here) else out
        summary = resolve_name(self._name_in("summary", "summary"))
        log.info("%s", "\n".join(summary(finished.results, place)))
        warn_of_earlier_faults(out)
        if failed := finished.results.get("failed"):
            trials = counted(len(failed), "trial")
            raise RunError(f"{trials} failed. The same command tries again.")
        return {**finished.results, "out": str(out)}

    def __call__(
        self, overrides: Sequence[str], config_dir: Folder, keywords: Mapping[str, Any]
    ) -> dict[str, Any]:
        from gda_lightning.config.overrides import parse
        from gda_lightning.engine.console import show_messages

        show_messages()
        return self.run(parse(overrides, self.kind.all_keys(), keywords), config_dir)


def _sized(config: "Config[Any]") -> "Config[Any]":
    if not config.settings.is_sized_to_images:
        return config
    from gda_lightning.run.sizing import sized

    return sized(config)


def _stored_by_earlier_release(config: "Config[Any]") -> "Config[Any] | None":
    """Find a folder that the same command made in an earlier release, under its defaults."""
    from gda_lightning.store import upgrade
    from gda_lightning.store.run_folder import changed_keys, read_config

    settings = config.settings
    # Other defaults give a default folder another digest, and perhaps another mG.
    pattern = re.sub(r"-mG\d+-", "-mG*-", settings.folder.name[:-6]) + "?" * 6
    for folder in [settings.out] if settings.out else sorted(Path("runs").glob(pattern)):
        stored = read_config(folder)
        if not stored or not upgrade.is_from_earlier_release(stored):
            continue
        given = {**config.given, "out": str(folder)}
        earlier = _sized(replace(config, given=given, defaults=upgrade.defaults_of(stored)))
        earlier = replace(earlier, sized=upgrade.sized_as_in(stored, earlier.sized))
        if not changed_keys(stored, earlier.settings):
            return earlier
    return None


COMMANDS = {
    command.verb: command
    for command in (
        Command(
            "inspect",
            "say what was read from your images, and show them as the network will see them",
        ),
        Command(
            "train",
            "fit or fetch a generator, sample mG images, and train a classifier on both",
            on_each_device=True,
            settings_class="gda_lightning.run.config:RunSettings",
        ),
        Command(
            "sample",
            "write mG labelled images to out/samples.npz, with pictures and quality figures",
            on_each_device=True,
        ),
        Command("study", "find the best classifier, and whether synthetic images improve it"),
        Command("certify", "bound a classifier's true error by PAC-Bayes or by stability"),
        Command(
            "predict", "label images with a finished run's classifier, into out/predictions.csv"
        ),
        Command("export", "write a finished run's classifier to out/model.onnx"),
        Command(
            "simulate", "run the binary Gaussian mixture study, by default the paper's Figure 1"
        ),
    )
}
