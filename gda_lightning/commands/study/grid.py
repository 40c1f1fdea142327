"""The grid protocol: the listed arms as they are, each against its own untuned baseline."""

from collections.abc import Sequence
from pathlib import Path

from gda_lightning.commands.study.design import Design
from gda_lightning.commands.study.findings import cell_row, cost_of, findings, repeating_command
from gda_lightning.commands.study.materials import Materials
from gda_lightning.commands.study.outcomes import by_arm, read_outcomes, validation_is_unusable
from gda_lightning.commands.study.plan import Cell, Plan
from gda_lightning.commands.study.results import CellName, Failure, StudyResults, study_keys
from gda_lightning.commands.study.runners import Attempt, Runner
from gda_lightning.commands.study.verdict import best_first
from gda_lightning.commands.train.run import versions
from gda_lightning.store.files import read_json
from gda_lightning.store.results import RESULTS


def _needs_test_halves(cells: Sequence[Cell]) -> bool:
    finished = (read_json(cell.folder / RESULTS) for cell in cells if cell.finished)
    return any(map(validation_is_unusable, finished))


def measure_grid(plan: Plan, materials: Materials, runner: Runner) -> StudyResults:
    data, arms, screening = materials.data, plan.arms, plan.screening(plan.arms)
    metric, attempts = plan.settings.metric_for(data), dict[Path, Attempt]()

    def run(cells: Sequence[Cell], stage: str) -> None:
        materials.check_before(cells)
        attempts.update(runner.run(cells, stage))
        materials.check_after(cells)

    if screening:
        run(screening, "Screening")
        screened = read_outcomes(screening, _needs_test_halves(screening), metric)
        arms = best_first(by_arm(screened, "validation"))[: plan.study.confirm]
    run(cells := plan.cells(arms), "Study")

    halved = _needs_test_halves(everything := [*screening, *cells])
    outcomes = read_outcomes(cells, halved, metric)
    found = findings(plan, outcomes, metric, Design.of_one_split(data, halved))
    screened = read_outcomes(screening, halved, metric)
    return StudyResults(
        data=data.name,
        classes=data.classes,
        m_S=plan.m_S,
        metric=metric,
        study=study_keys(plan.study),
        arms_tried=len(plan.arms),
        test_halved=halved,
        images={split: len(x) for split, x in outcomes[0].right.items()} if outcomes else None,
        findings=found,
        screening=[cell_row(x, metric) for x in screened],
        failed=[
            Failure(CellName.of(x), attempts[x.folder].error) for x in everything if not x.finished
        ],
        cost=cost_of(screened + outcomes, plan, plan.cells(plan.arms)),
        command=repeating_command(plan),
        versions=versions(),
    )
