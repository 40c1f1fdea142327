"""A dry run: the cells that a study would run, and what they would cost on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.bench import CellBench
from gda_lightning.commands.study.cell import Cell
from gda_lightning.commands.study.costs import Costs
from gda_lightning.commands.study.design import Design
from gda_lightning.commands.study.outcomes import Outcome
from gda_lightning.commands.study.results import CellName, LeftOut
from gda_lightning.commands.study.runners import Runner, unfinished
from gda_lightning.commands.study.timing import can_be_timed
from gda_lightning.commands.study.tuned import conduct
from gda_lightning.store.results import INLINE

SUPPOSED_GAIN = 0.5  # So large that each arm stays in the race.


@dataclass(frozen=True)
class PlannedCell:
    cell: CellName = field(metadata=INLINE)
    steps: int
    finished: bool


@dataclass(frozen=True)
class Forecast:
    cells: list[PlannedCell]
    workers: int
    estimated_seconds: float | None  # None if the cells run on GPUs, and none is here.
    estimated_bytes: int
    protocol: str
    left_out: list[LeftOut]
    dry_run: bool = True


class _DryBench(CellBench):
    """Charges each cell's forecast. All baselines tie, and all synthetic arms beat them."""

    def __init__(self, costs: Costs, design: Design) -> None:
        super().__init__(costs, design, "accuracy", Runner(costs.plan.settings))
        self.cells: list[Cell] = []
        self.seconds = 0.0

    def run_cells(self, cells: Sequence[Cell]) -> list[Outcome]:
        self.cells += cells
        self.seconds += (seconds := self.costs.wall_seconds(unfinished(cells)))
        self.budget.spent_elsewhere += seconds
        self.costs.note_features(cells)
        return []

    def run(self, arms: Sequence[Arm], repeats: int, beside: Sequence[Cell] = ()) -> None:
        self.run_cells([*beside, *self.lacking_cells(arms, repeats)])
        for arm in arms:
            scores = np.full(len(self.design.validation), SUPPOSED_GAIN * bool(arm.m_G))
            self.board.scores[arm] = [scores] * max(repeats, self.board.repeats(arm))


def forecast(costs: Costs, design: Design) -> Forecast:
    plan, bench = costs.plan, _DryBench(costs, design)
    left_out = [LeftOut(arm.words, why) for arm, why in conduct(bench).search.left_out.items()]
    pending = unfinished(bench.cells)
    return Forecast(
        [PlannedCell(CellName.of(x), plan.steps_of(x), x.finished) for x in bench.cells],
        workers=max(1, min(costs.workers, len(pending))),
        estimated_seconds=bench.seconds if can_be_timed(plan.settings) else None,
        estimated_bytes=sum(map(costs.bytes, pending)),
        protocol=plan.study.protocol,
        left_out=left_out,
    )
