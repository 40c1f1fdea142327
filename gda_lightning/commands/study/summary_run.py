"""A study's own W&B run, beside those of its cells."""

import json
import os
from collections.abc import Mapping
from typing import Any

from gda_lightning.commands.study.config import StudySettings
from gda_lightning.config.keys import flatten
from gda_lightning.engine.tracking import wandb_run

SUMMARISED = ("verdict", "metric", "recommendation", "validation_gain", "deployed", "cost")
TABLES = ("cells", "arms")


def wandb_group(settings: StudySettings) -> str:
    return settings.wandb.group or os.environ.get("WANDB_RUN_GROUP") or settings.folder.name


def _entry(value: Any) -> Any:
    """A table's column must keep to one type, which mappings with other keys would not."""
    return json.dumps(value) if isinstance(value, dict | list) else value


def log_study(results: Mapping[str, Any], settings: StudySettings) -> None:
    """`results` is the study's results.json. Its figures must be in its folder already."""
    if settings.logger != "wandb":
        return
    config = settings.as_plain()
    keys = config["wandb"] | {"group": wandb_group(settings)}
    with wandb_run(settings.folder, keys, config=config, job_type="study") as run:
        import wandb

        logged = {file.stem: wandb.Image(str(file)) for file in settings.folder.glob("*.png")}
        for name in TABLES:
            columns = list(dict.fromkeys(column for row in results[name] for column in row))
            rows = [[_entry(row.get(column)) for column in columns] for row in results[name]]
            logged[name] = wandb.Table(columns, rows)
        run.log(logged)
        found = flatten({name: results.get(name) for name in SUMMARISED})
        run.summary.update(
            {name.replace(".", "/"): x for name, x in found if isinstance(x, str | int | float)}
        )
