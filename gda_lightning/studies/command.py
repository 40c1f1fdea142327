"""`gda study`: will synthetic data help, from which generator, and how much?"""

import logging
import shutil
from collections.abc import Sequence
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from gda_lightning.datamodules.pool import Pool
from gda_lightning.datamodules.reading.entries import tell
from gda_lightning.datamodules.splits import Dataset
from gda_lightning.errors import InputError
from gda_lightning.files.results import RESULTS, Finished, as_json, stored_form, write_results
from gda_lightning.files.storage import read_json, write_csv
from gda_lightning.generators.sources import Source
from gda_lightning.keys.fields import flatten
from gda_lightning.report.study_page import write_report
from gda_lightning.settings.run import RunSettings
from gda_lightning.settings.study import StudySettings
from gda_lightning.studies.findings import cell_row, findings
from gda_lightning.studies.forecast import forecast
from gda_lightning.studies.outcomes import by_arm, read_outcomes, validation_is_unusable
from gda_lightning.studies.plan import Arm, Cell, Plan, Supply
from gda_lightning.studies.results import CellName, Cost, Failure, StudyResults
from gda_lightning.studies.runners import Runner
from gda_lightning.studies.verdict import best_first
from gda_lightning.system.launch import launched_world_size
from gda_lightning.workflows.recipe import build_classifier
from gda_lightning.workflows.run import versions
from gda_lightning.workflows.run_folder import claimed
from gda_lightning.workflows.synthesis import check_can_supply

log = logging.getLogger(__name__)
OUTPUTS = ("report.html", "results.csv", RESULTS)
HOW_IT_RUNS = ("workers", "launcher", "slurm", "dry_run")


def _arms_data(own: RunSettings, arm: Arm, data: Dataset) -> Dataset:
    own_data = any(name.partition(".")[0] in ("data", "mS") for name in arm.overrides)
    if not own_data and not own.preferred_side():
        return data
    found = own.load_data()
    pairs = (data.validation, found.validation), (data.test, found.test)
    if not all(
        np.array_equal(theirs.labels, mine.labels) and np.all(theirs.names == mine.names)
        for theirs, mine in pairs
    ):
        raise InputError(
            f"the arm with {arm.overrides} has other validation or test images than the study, so "
            "it cannot be compared. Give all arms the same data, or run it as its own study."
        )
    return found


def _checked_plan(settings: StudySettings, data: Dataset) -> Plan:
    """Open every generator and model now, so that a mistake stops the study before it starts."""

    @cache
    def opened(arm: Arm) -> tuple[RunSettings, Source | None]:
        own = settings.settings_of(arm)
        real = _arms_data(own, arm, data)
        if not arm.m_G:
            build_classifier(own, real)
        return own, own.open_source(real)

    def supply(arm: Arm) -> Supply:
        if (source := opened(arm.without_its_size)[1]) is None:
            return Supply()
        return Supply(
            source.identity, len(source.origin.samples) if isinstance(source.origin, Pool) else None
        )

    plan = Plan(settings, len(data.train), supply)
    for arm in (*plan.arms, *plan.real_only_arms):
        opened(arm.baseline)
        own, source = opened(arm.without_its_size)
        if source:
            check_can_supply(own, source, arm.m_G)
    return plan


def _needs_test_halves(cells: Sequence[Cell]) -> bool:
    finished = (read_json(cell.folder / RESULTS) for cell in cells if cell.finished)
    return any(map(validation_is_unusable, finished))


def _measure(plan: Plan, data: Dataset, runner: Runner) -> StudyResults:
    settings, arms, screening = plan.settings, plan.arms, plan.screening()
    metric = settings.metric_for(data)
    failures = runner.run(screening, "Screening")
    if screening:
        screened = read_outcomes(screening, _needs_test_halves(screening), metric)
        arms = best_first(by_arm(screened, "validation"))[: plan.study.confirm]
    failures |= runner.run(cells := plan.cells(arms), "Study")

    halved = _needs_test_halves(everything := [*screening, *cells])
    found = findings(plan, outcomes := read_outcomes(cells, halved, metric), metric)
    screening_rows = [cell_row(x, metric) for x in read_outcomes(screening, halved, metric)]
    rows, full_grid = screening_rows + found.cells, sum(map(plan.steps_of, plan.cells(plan.arms)))
    keys = {name: x for name, x in plan.study.as_plain().items() if name not in HOW_IT_RUNS}
    if keys["arms"] == [{}]:  # So that a study stored without this key has the same results.
        del keys["arms"]
    return StudyResults(
        data=data.name,
        classes=data.classes,
        m_S=plan.m_S,
        metric=metric,
        study=keys,
        arms_tried=len(plan.arms),
        test_halved=halved,
        images={split: len(x) for split, x in outcomes[0].right.items()} if outcomes else None,
        findings=found,
        screening=screening_rows,
        failed=[
            Failure(CellName.of(x), failures[x.folder].error) for x in everything if not x.finished
        ],
        cost=Cost(sum(x.steps for x in rows), full_grid, round(sum(x.seconds for x in rows), 2)),
        command=plan.command("study", settings.given_keys() | dict(flatten(keys, "study."))),
        versions=versions(),
    )


def _keep_earlier(out: Path) -> None:
    folder = next(x for number in count(1) if not (x := out / "earlier" / str(number)).exists())
    folder.mkdir(parents=True)
    for name in OUTPUTS:
        if (out / name).exists():
            shutil.move(out / name, folder / name)


def study(settings: StudySettings) -> Finished:
    if launched_world_size() is not None:
        raise InputError("a study starts its own processes. Run it without torchrun or srun.")
    data, out = settings.load_data(), settings.folder
    plan = _checked_plan(settings, data)
    first = plan.cells(plan.arms)[0]
    log.info("%s", _arms_data(first.settings, first.arm, data).describe())
    tell([] if settings.data.is_public else data.notes())
    if settings.study.dry_run:
        return Finished(out, as_json(forecast(plan)))
    with claimed(settings, out, {"data": data.digest()}) as finished, Runner(settings) as runner:
        stored = stored_form(results := _measure(plan, data, runner))
        if finished:
            before = read_json(out / RESULTS)
            if all(before[name] == stored[name] for name in ("study", "cells", "failed")):
                return Finished(out, before)
            _keep_earlier(out)
        write_csv(out / "results.csv", stored["cells"])
        write_report(stored, out)
        write_results(out / RESULTS, results)
    return Finished(out, stored)
