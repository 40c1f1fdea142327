"""The table of commands, which the CLI and the Python API both read."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from gda_lightning.errors import RunError, file_faults_as_input

if TYPE_CHECKING:
    from gda_lightning.config.command import CommandSettings

Folder = str | os.PathLike[str] | None


class Command(NamedTuple):
    """Its parts are named and not imported, so that help loads nothing that it does not need."""

    purpose: str
    settings_class: str
    function: str
    summary: str

    @property
    def kind(self) -> "type[CommandSettings]":
        return resolve_name(f"gda_lightning.commands.{self.settings_class}")

    @file_faults_as_input()
    def read(self, given: Mapping[str, Any], config_dir: Folder = None) -> "CommandSettings":
        from gda_lightning.commands.continuing import read_or_continue

        return read_or_continue(self.kind, given, Path(config_dir) if config_dir else None)

    @file_faults_as_input()
    def run(self, given: Mapping[str, Any], settings: "CommandSettings") -> dict[str, Any]:
        """Do the work unless it is done. Returns results.json, and the folder as `out`."""
        from gda_lightning.engine.console import log
        from gda_lightning.engine.memory import memory_advice
        from gda_lightning.store.upgrade import warn_of_wrong_levels

        if line := settings.opening_line(given):
            log.info("%s", line)
        with memory_advice("The command stopped", "End the other programs that use it."):
            finished = resolve_name(f"gda_lightning.commands.{self.function}")(settings)
        out, here = finished.folder, Path.cwd()
        place = out.relative_to(here) if out.is_relative_to(here) else out
        summary = resolve_name(f"gda_lightning.commands.{self.summary}")
        log.info("%s", "\n".join(summary(finished.results, place)))
        warn_of_wrong_levels(finished.folder)
        if failed := finished.results.get("failed"):
            raise RunError(f"{len(failed)} cell(s) failed. The same command tries them again.")
        return {**finished.results, "out": str(finished.folder)}

    def __call__(
        self, overrides: Sequence[str], config_dir: Folder, keywords: Mapping[str, Any]
    ) -> dict[str, Any]:
        from gda_lightning.config.overrides import parse
        from gda_lightning.engine.console import show_messages

        show_messages()
        given = parse(overrides, self.kind.all_keys(), keywords)
        return self.run(given, self.read(given, config_dir))


COMMANDS = {
    "inspect": Command(
        "say what was read from your images, and show them as the network will see them",
        *("train.config:InspectSettings", "inspect.command:inspect", "inspect.summary:summary"),
    ),
    "train": Command(
        "fit or fetch a generator, sample mG images, and train a classifier on both",
        *("train.config:RunSettings", "train.launch:train", "train.summary:summary"),
    ),
    "sample": Command(
        "write mG labelled images to out/samples.npz, with pictures and quality figures",
        *("train.config:SampleSettings", "train.launch:sample", "sample.summary:summary"),
    ),
    "study": Command(
        "find the best classifier, and whether synthetic images improve it",
        *("study.config:StudySettings", "study.command:study", "study.text:study_lines"),
    ),
    "certify": Command(
        "limit a classifier's true error by PAC-Bayes or by stability",
        *("certify.config:CertifySettings", "train.launch:certify", "certify.summary:summary"),
    ),
    "predict": Command(
        "label images with a finished run's classifier, into out/predictions.csv",
        *("predict.config:PredictSettings", "predict.command:predict", "predict.summary:summary"),
    ),
    "export": Command(
        "write a finished run's classifier to out/model.onnx",
        *("export.config:ExportSettings", "export.command:export", "export.summary:summary"),
    ),
    "simulate": Command(
        "run the binary Gaussian mixture study, by default the paper's Figure 1",
        *(
            "simulate.config:SimulateSettings",
            "simulate.command:simulate",
            "simulate.summary:summary",
        ),
    ),
}
