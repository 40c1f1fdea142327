"""Runs one cell, wherever that is, and turns any failure into its reason."""

import os
import sys
import traceback

from gda_lightning.commands.train.config import RunSettings
from gda_lightning.commands.train.launch import train
from gda_lightning.commands.train.summary import summary
from gda_lightning.engine.console import log, show_messages
from gda_lightning.errors import InputError, RunError


def run_cell(settings: RunSettings) -> str | None:
    """None, or why the cell failed."""
    show_messages()
    try:
        finished = train(settings)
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
