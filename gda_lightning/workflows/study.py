"""`gda study`: will synthetic data help, from which generator, and how much?"""

import logging
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from gda_lightning.datamodules.pool import Pool
from gda_lightning.datamodules.splits import Dataset
from gda_lightning.errors import InputError
from gda_lightning.files.storage import FORMAT, read_json, write_csv, write_json
from gda_lightning.report.study_page import write_report
from gda_lightning.settings import Config
from gda_lightning.settings.overrides import flatten
from gda_lightning.settings.study import cell_config, cell_keys
from gda_lightning.studies.findings import cell_name, cell_row, findings
from gda_lightning.studies.forecast import forecast
from gda_lightning.studies.outcomes import correctness, read_outcomes, validation_is_unusable
from gda_lightning.studies.plan import Cell, Plan, command
from gda_lightning.studies.runners import run_cells
from gda_lightning.studies.verdict import best_first
from gda_lightning.system.launch import launched_world_size
from gda_lightning.workflows.recipe import build_classifier, read_data
from gda_lightning.workflows.run import Run
from gda_lightning.workflows.run_folder import RESULTS, claimed
from gda_lightning.workflows.sources import open_source
from gda_lightning.workflows.synthesis import check_can_supply

log = logging.getLogger(__name__)
OUTPUTS = ("report.html", "results.csv", RESULTS)
HOW_IT_RUNS = ("workers", "launcher", "slurm", "dry_run")


def _checked_plan(config: Config, data: Dataset) -> Plan:
    """Open every generator and model now, so that a mistake stops the study before it starts."""
    plan, study = Plan(config, len(data.train)), config["study"]
    for name in study["generators"]:
        cell = cell_config(config, cell_keys(config, name, 1, study["models"][0], "none"))
        source = open_source(cell, data)
        assert source is not None
        plan.identities[name] = source.identity
        if isinstance(source.origin, Pool):
            plan.pool_sizes[name] = len(source.origin.samples)
        check_can_supply(cell, source, max(plan.sizes(name)))
    for model in study["models"]:
        build_classifier(cell_config(config, cell_keys(config, "none", 0, model, "none")), data)
    return plan


def _needs_test_halves(cells: Sequence[Cell]) -> bool:
    finished = (read_json(cell.folder / RESULTS) for cell in cells if cell.finished)
    return any(map(validation_is_unusable, finished))


def _command(config: Config, settings: Config) -> str:
    keys = dict(config["shared"])
    for group in ("generator", "model"):
        for name, given in config[f"{group}s"].items():
            keys |= {key.replace(".", f".{name}.", 1): value for key, value in given.items()}
    return command("study", keys | dict(flatten(settings, "study.")), config["config_dir"])


def _measure(plan: Plan, data: Dataset) -> dict[str, Any]:
    config, arms, screening = plan.config, plan.arms, plan.screening()
    failures = run_cells(screening, config, "Screening") if screening else {}
    if screening:
        screened = read_outcomes(screening, _needs_test_halves(screening))
        arms = best_first(correctness(screened, "validation"))[: plan.study["confirm"]]
    cells = plan.cells(arms)
    failures |= run_cells(cells, config, "Study")

    everything = [*screening, *cells]
    halved = _needs_test_halves(everything)
    outcomes = read_outcomes(cells, halved)
    found = findings(plan, outcomes)
    found["screening"] = [cell_row(outcome) for outcome in read_outcomes(screening, halved)]
    rows = found["screening"] + found["cells"]
    settings = {key: value for key, value in plan.study.items() if key not in HOW_IT_RUNS}
    return {
        "format": FORMAT,
        "data": data.name,
        "classes": data.classes,
        "m_S": plan.m_S,
        "study": settings,
        "arms_tried": len(plan.arms),
        "test_halved": halved,
        "images": {split: len(x) for split, x in outcomes[0].right.items()} if outcomes else None,
        **found,
        "failed": [
            {**cell_name(cell), "error": failures[cell.folder]}
            for cell in everything
            if not cell.finished
        ],
        "cost": {
            "steps": sum(row["steps"] for row in rows),
            "full_grid_steps": sum(map(plan.steps_of, plan.cells(plan.arms))),
            "seconds": round(sum(row["seconds"] for row in rows), 2),
        },
        "command": _command(config, settings),
        "versions": Run.versions(),
    }


def _keep_earlier(out: Path) -> None:
    folder = next(x for number in count(1) if not (x := out / "earlier" / str(number)).exists())
    folder.mkdir(parents=True)
    for name in OUTPUTS:
        if (out / name).exists():
            shutil.move(out / name, folder / name)


def study(config: Config) -> dict[str, Any]:
    if launched_world_size() is not None:
        raise InputError("a study starts its own processes. Run it without torchrun or srun.")
    data, out = read_data(config), Path(config["out"])
    log.info("%s", data.describe())
    plan = _checked_plan(config, data)
    if config["study"]["dry_run"]:
        return forecast(plan, data)
    with claimed("study", config, {"data": data.digest()}) as finished:
        results = _measure(plan, data)
        if finished and read_json(out / RESULTS) == results:
            return results
        if finished:
            _keep_earlier(out)
        write_csv(out / "results.csv", results["cells"])
        write_report(results, out)
        write_json(out / RESULTS, results)
    return results
