"""Runs the trials of a study's arms within its time, and scores them out of fold."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.costs import CostModel
from gda_lightning.commands.study.design import Design
from gda_lightning.commands.study.runners import TrialRunner
from gda_lightning.commands.study.scoreboard import Evidence, Scoreboard
from gda_lightning.commands.study.trial import (
    Outcome,
    Predicted,
    Trial,
    chosen_real_fraction,
    judged_scores,
    read_outcome,
    read_predicted,
    unfinished,
)
from gda_lightning.data.groups import group_numbers
from gda_lightning.metrics.intervals import HeldOut
from gda_lightning.metrics.operating import SPECIFICITY
from gda_lightning.run.operating import negative_label
from gda_lightning.store.files import digest

SECONDS_TO_START_AND_REPORT = 15
REFIT_COST = 1.5  # The refit takes about this many times as long as the slowest trial.


class TrialEvaluator:
    """The `Evaluator` that really trains.

    Attributes:
        test_board: The test scores, which the search is not given.
        outcomes: Each arm's finished trials, in whole repeats, by repeat and then by fold.
        failed: Each trial that failed, with its error, by its folder.
    """

    def __init__(self, costs: CostModel, design: Design, metric: str, runner: TrialRunner) -> None:
        self.plan, self.inputs, self.budget = costs.plan, costs.plan.inputs, costs.budget
        self.costs, self.design, self.metric, self.runner = costs, design, metric, runner
        self.board = Scoreboard(self.held_out("validation"), cache(design.fold_of))
        self.test_board = Scoreboard.without_folds(self.held_out("test"))
        self.outcomes: dict[Arm, list[Outcome]] = {}
        self.failed: dict[Path, tuple[Trial, str | None]] = {}
        self._stage = ""
        self._stage_number = 0
        self._deadline = math.inf

    def held_out(self, split: str) -> HeldOut:
        images = getattr(self.design, split)
        labels = images.labels
        if self.metric == SPECIFICITY:  # That metric knows only two kinds of image.
            labels = labels != negative_label(
                self.plan.settings.operating, self.inputs.data.classes
            )
        return HeldOut.of(labels.astype(np.int64), group_numbers(images), self.metric)

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.board, self.test_board if self.test_board.scores else None)

    def _decision_name(self, question: str) -> str:
        # A stopped study finds its decisions in plan.json by these names, so they must not change.
        return f"{self._stage_number}. {self._stage}: {question}"

    def begin_stage(self, stage: str, time_fraction: float) -> None:
        def deadline() -> float:
            slowest = max(self.costs.measured.values(), default=0)
            available = (
                self.budget.seconds_left - SECONDS_TO_START_AND_REPORT - REFIT_COST * slowest
            )
            return round(self.budget.seconds_spent + time_fraction * available, 1)

        self._stage = stage
        self._stage_number += 1
        if self.budget.minutes is not None:
            name = self._decision_name("until")
            self._deadline = self.budget.remembered("decisions", name, deadline)

    def _pending(self, trials: Sequence[Trial]) -> list[Trial]:
        return unfinished([trial for trial in trials if trial.folder not in self.failed])

    def unscored_trials(self, arms: Sequence[Arm], repeats: int) -> list[Trial]:
        """Return the trials that these arms still need to reach so many repeats."""
        folds = self.design.folds
        return [
            trial
            for arm in arms
            for trial in self.plan.trials_of(arm, repeats)[self.board.repeats(arm) * folds :]
        ]

    def affordable(self, arms: Sequence[Arm], repeats: int) -> list[Arm]:
        def decide() -> dict[str, list[str]]:
            decision: dict[str, list[str]] = {"yes": [], "no": []}
            trials: list[Trial] = []
            for arm in arms:
                more = self._pending(self.unscored_trials([arm], repeats))
                needed = self.costs.wall_seconds(trials + more) if more else -math.inf
                if self.budget.seconds_spent + needed <= self._deadline:
                    decision["yes"].append(arm.as_typed)
                    trials += more
                else:
                    decision["no"].append(arm.as_typed)
            return decision

        if self.budget.minutes is None or not arms:
            return list(arms)
        name = self._decision_name(f"{repeats} repeat(s), {digest(arms)[:6]}")
        allowed = self.budget.remembered("decisions", name, decide)["yes"]
        return [arm for arm in arms if arm.as_typed in allowed]

    def run_trials(self, trials: Sequence[Trial]) -> list[Outcome]:
        """Run the trials that are not finished yet, and return the outcomes of all that are."""
        self.inputs.check_before(trials)
        if pending := self._pending(trials):
            attempts = self.runner.run(pending, self._stage)
            self.inputs.check_after(pending)
            self.costs.record(pending, attempts)
            self.failed |= {x.folder: (x, attempts[x.folder].error) for x in unfinished(pending)}
            self.budget.save()
        finished = [trial for trial in trials if trial.finished]
        self.costs.record_cached_features(finished)
        return [self.outcome_of(trial) for trial in finished]

    def outcome_of(self, trial: Trial) -> Outcome:
        return read_outcome(trial, self.design.test_halved, self.metric)

    def run(self, arms: Sequence[Arm], repeats: int, alongside: Sequence[Trial] = ()) -> None:
        """Bring each arm to so many repeats. The trials in `alongside` run too, unscored."""
        outcomes = self.run_trials([*alongside, *self.unscored_trials(arms, repeats)])
        by_folder = {outcome.trial.folder: outcome for outcome in outcomes}
        for arm in arms:
            trials, folds = self.unscored_trials([arm], repeats), self.design.folds
            for start in range(0, len(trials), folds):
                one_repeat = trials[start : start + folds]
                if not all(trial.folder in by_folder for trial in one_repeat):
                    break
                # Two arms may share a folder, so each outcome is given this arm's trial.
                self._add_repeat(arm, [replace(by_folder[x.folder], trial=x) for x in one_repeat])

    def _add_repeat(self, arm: Arm, outcomes: Sequence[Outcome]) -> None:
        self.outcomes.setdefault(arm, []).extend(outcomes)
        predicted, labels = (
            self.predicted(arm, self.board.repeats(arm)),
            self.design.validation.labels,
        )
        classes = self.inputs.data.classes
        scores = judged_scores(self.metric, self.plan.settings, classes, predicted, labels)
        self.board.scores.setdefault(arm, []).append(scores)
        self.test_board.scores.setdefault(arm, []).extend(1.0 * x.scores["test"] for x in outcomes)
        if chosen_real_fraction(outcomes[0].results) is not None:
            self.board.self_weighted.add(arm)

    def predicted(self, arm: Arm, repeat: int) -> Predicted:
        """Return each validation image's prediction, from the trial that held it out."""
        folds, fold_of = self.design.folds, self.board.fold_of(repeat)
        probabilities = np.empty((len(fold_of), len(self.inputs.data.classes)), np.float32)
        labels = np.empty(len(fold_of), np.int64)
        for fold, outcome in enumerate(self.outcomes[arm][repeat * folds : (repeat + 1) * folds]):
            held_out = read_predicted(outcome, "validation", self.design.test_halved)
            probabilities[fold_of == fold], labels[fold_of == fold] = held_out
        return Predicted(probabilities, labels)

    def results_of(self, arm: Arm) -> list[dict[str, Any]]:
        """Return the results of the arm's finished trials."""
        return [outcome.results for outcome in self.outcomes.get(arm, ())]
