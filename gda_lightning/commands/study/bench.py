"""Runs a tuned study's cells within its time, and scores them out of fold."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.cell import Cell
from gda_lightning.commands.study.costs import Costs
from gda_lightning.commands.study.design import Design
from gda_lightning.commands.study.outcomes import Outcome, probabilities_of, read_outcomes
from gda_lightning.commands.study.runners import Runner, unfinished
from gda_lightning.commands.study.scoreboard import Scoreboard
from gda_lightning.metrics.scores import image_scores
from gda_lightning.store.files import digest

SECONDS_TO_START_AND_REPORT = 15
REFIT_COST = 1.5  # as a multiple of the slowest cell so far


class CellBench:
    """The `Bench` whose runs are cells. `outcomes` has those of each arm's whole repeats."""

    def __init__(self, costs: Costs, design: Design, metric: str, runner: Runner) -> None:
        self.plan, self.materials, self.budget = costs.plan, costs.materials, costs.budget
        self.costs, self.design, self.metric, self.runner = costs, design, metric, runner
        self.board = Scoreboard(design.held_out("validation", metric), cache(design.fold_of))
        self.outcomes: dict[Arm, list[Outcome]] = {}
        self.failed: dict[Path, tuple[Cell, str | None]] = {}
        self.stage, self._stages, self._deadline = "", 0, math.inf

    def begin(self, stage: str, share: float) -> None:
        def deadline() -> float:
            kept = SECONDS_TO_START_AND_REPORT + REFIT_COST * max(
                [0, *self.costs.measured.values()]
            )
            return round(self.budget.spent + share * (self.budget.left - kept), 1)

        self.stage, self._stages = stage, self._stages + 1
        if self.budget.minutes is not None:
            self._deadline = self.budget.remembered(
                "decisions", f"{self._stages}. {stage}: until", deadline
            )

    def _pending(self, cells: Sequence[Cell]) -> list[Cell]:
        return unfinished([cell for cell in cells if cell.folder not in self.failed])

    def lacking_cells(self, arms: Sequence[Arm], repeats: int) -> list[Cell]:
        folds = self.design.folds
        return [
            cell
            for arm in arms
            for cell in self.plan.cells_of(arm, repeats)[self.board.repeats(arm) * folds :]
        ]

    def affordable(self, arms: Sequence[Arm], repeats: int) -> list[Arm]:
        def decide() -> dict[str, list[str]]:
            chosen, cells = [], list[Cell]()
            for arm in arms:
                more = self._pending(self.lacking_cells([arm], repeats))
                needed = self.costs.wall_seconds(cells + more) if more else -math.inf
                if self.budget.spent + needed <= self._deadline:
                    chosen.append(arm.words)
                    cells += more
            return {"yes": chosen, "no": [arm.words for arm in arms if arm.words not in chosen]}

        if self.budget.minutes is None or not arms:
            return list(arms)
        name = f"{self._stages}. {self.stage}: {repeats} repeat(s), {digest(arms)[:6]}"
        allowed = self.budget.remembered("decisions", name, decide)["yes"]
        return [arm for arm in arms if arm.words in allowed]

    def run_cells(self, cells: Sequence[Cell]) -> list[Outcome]:
        """The outcomes of those that finished."""
        self.materials.check_before(cells)
        if pending := self._pending(cells):
            attempts = self.runner.run(pending, self.stage)
            self.materials.check_after(pending)
            self.costs.learn(pending, attempts)
            self.failed |= {x.folder: (x, attempts[x.folder].error) for x in unfinished(pending)}
            self.budget.save()
        self.costs.note_features([cell for cell in cells if cell.finished])
        return read_outcomes(cells, self.design.halved, self.metric)

    def run(self, arms: Sequence[Arm], repeats: int, beside: Sequence[Cell] = ()) -> None:
        outcomes = self.run_cells([*beside, *self.lacking_cells(arms, repeats)])
        found = {outcome.cell.folder: outcome for outcome in outcomes}
        for arm in arms:
            cells, folds = self.lacking_cells([arm], repeats), self.design.folds
            for start in range(0, len(cells), folds):
                if not all(cell.folder in found for cell in cells[start : start + folds]):
                    break
                own = [found[cell.folder].of(cell) for cell in cells[start : start + folds]]
                self.outcomes.setdefault(arm, []).extend(own)
                scores = self._scores(arm, self.board.repeats(arm))
                self.board.scores.setdefault(arm, []).append(scores)

    def probabilities(self, arm: Arm, repeat: int) -> np.ndarray:
        """For each validation image, from the run that held it out."""
        folds, fold_of = self.design.folds, self.board.fold_of(repeat)
        found = np.empty((len(fold_of), len(self.materials.data.classes)), np.float32)
        for fold, outcome in enumerate(self.outcomes[arm][repeat * folds :][:folds]):
            found[fold_of == fold] = probabilities_of(outcome, "validation", self.design.halved)
        return found

    def _scores(self, arm: Arm, repeat: int) -> np.ndarray:
        probabilities, labels = self.probabilities(arm, repeat), self.design.validation.labels
        return image_scores(self.metric, probabilities, labels)

    def runs_of(self, arm: Arm) -> list[dict[str, Any]]:
        """Return the results of the arm's finished trials."""
        return [outcome.results for outcome in self.outcomes.get(arm, ())]
