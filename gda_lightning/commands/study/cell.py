"""Runs one cell, wherever that is, and turns any failure into its reason."""

import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.train.summary import summary
from gda_lightning.config.command import Overrides
from gda_lightning.engine.console import log, show_messages
from gda_lightning.errors import InputError, RunError
from gda_lightning.run.config import RunSettings
from gda_lightning.run.launch import on_each_rank
from gda_lightning.store.results import RESULTS


@dataclass(frozen=True)
class Cell:
    """One arm at one seed and fold: an ordinary run of `gda train`, with these keys."""

    arm: Arm
    keys: Overrides
    settings: RunSettings

    @property
    def folder(self) -> Path:
        return self.settings.folder

    @property
    def finished(self) -> bool:
        return (self.folder / RESULTS).exists()


def run_cell(settings: RunSettings) -> str | None:
    """None, or why the cell failed."""
    show_messages()
    try:
        finished = on_each_rank("gda_lightning.commands.train.command:train", settings)
        log.info("%s", "\n".join(summary(finished.results, finished.folder)))
    except (InputError, RunError) as error:
        return str(error)
    except Exception as error:  # Whatever it is, the other cells should still run.
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


def run_cell_into_its_log(settings: RunSettings) -> str | None:
    settings.folder.mkdir(parents=True, exist_ok=True)
    with (settings.folder / "log.txt").open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(file.fileno(), stream.fileno())
    return run_cell(settings)
