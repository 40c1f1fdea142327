"""`gda study`: which classifier is best, and does synthetic data improve it?"""

import json
import logging
import shutil
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch

from gda_lightning.commands.inspect.inspection import class_picture
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.config import StudySettings
from gda_lightning.commands.study.costs import PLAN_FILE, Budget, CostModel
from gda_lightning.commands.study.design import Design, choose_design
from gda_lightning.commands.study.evaluator import TrialEvaluator
from gda_lightning.commands.study.findings import study_results
from gda_lightning.commands.study.inputs import StudyInputs, Unusable
from gda_lightning.commands.study.plan import StudyPlan
from gda_lightning.commands.study.protocol import dry_run, run_stages
from gda_lightning.commands.study.report import PICTURES, write_report
from gda_lightning.commands.study.results import Deployed
from gda_lightning.commands.study.runners import TrialRunner
from gda_lightning.commands.train.checks import POOL_SUSPECTS, SUSPECTS
from gda_lightning.config.keys import flatten
from gda_lightning.data.notes import tell
from gda_lightning.engine.launch import launched_world_size
from gda_lightning.engine.reuse import reusing
from gda_lightning.engine.tracking import wandb_run
from gda_lightning.errors import InputError
from gda_lightning.metrics.operating import SPECIFICITY
from gda_lightning.report.cards import Card
from gda_lightning.report.confusion_figure import draw_confusion
from gda_lightning.report.lettering import save_picture
from gda_lightning.report.mistakes import draw_mistakes
from gda_lightning.report.page import REPORT
from gda_lightning.run.operating import negative_label
from gda_lightning.run.plan import choose_metric
from gda_lightning.run.suspects import FixedFeatures
from gda_lightning.store import upgrade
from gda_lightning.store.files import read_json, write_csv
from gda_lightning.store.results import RESULTS, Finished, as_json, stored_form, write_results
from gda_lightning.store.run_folder import claimed, read_config, update_config

log = logging.getLogger(__name__)
FILES_OF_THE_DEPLOYED = (SUSPECTS, POOL_SUSPECTS, "operating.png")
OUTPUTS = (REPORT, "results.csv", RESULTS, SUSPECTS, POOL_SUSPECTS, *PICTURES)
WANDB_SUMMARY = ("verdict", "metric", "recommendation", "validation_gain", "deployed", "cost")
WANDB_TABLES = ("cells", "arms")


@reusing()
def study(settings: StudySettings) -> Finished:
    """Run the trials that are not finished yet, and write the results and the report."""
    if launched_world_size() is not None:
        raise InputError("a study starts its own processes. Run it without torchrun or srun.")
    began, inputs, out = monotonic(), StudyInputs(settings), settings.folder
    plan, design, unusable = _checked_plan(inputs)
    _describe(plan, design, unusable)
    # The request leaves out the shared keys, since the folder refuses any that change results.
    request, minutes = plan.study_command(without=settings.shared), settings.planned_minutes
    if settings.study.dry_run:
        costs = CostModel(plan, Budget(None, request, minutes, began))
        return Finished(out, as_json(dry_run(costs, design)))

    with (
        claimed(settings, out, inputs.digests) as finished,
        TrialRunner(settings) as runner,
    ):
        before = upgrade.study_results(read_json(out / RESULTS)) if finished else None
        if before and _is_answered_by_earlier_release(plan, before):
            return Finished(out, before)
        update_config(settings, out)
        inputs.data.write_groups(out)
        plan_before = (out / PLAN_FILE).read_bytes() if (out / PLAN_FILE).exists() else None
        costs = CostModel(plan, Budget(out / PLAN_FILE, request, minutes, began))
        metric = (
            SPECIFICITY if settings.operating.negative else choose_metric(settings, inputs.data)
        )
        evaluator = TrialEvaluator(costs, design, metric, runner)
        selection = run_stages(evaluator)
        results = study_results(evaluator, selection, unusable)
        stored = stored_form(results)
        if before:
            if _is_unchanged(before, stored):
                return Finished(out, before)
            _move_to_earlier(out, plan_before)
        mistakes = []
        if selection.final and results.deployed:
            mistakes = _show_classifier(evaluator, selection.final.arm, results.deployed, out)
        write_csv(out / "results.csv", stored["cells"], lowercase_switches=False)
        write_report(stored, out, mistakes)
        write_results(out / RESULTS, results)
        if settings.logger == "wandb":
            _log_to_wandb(stored, settings)
    return Finished(out, stored)


def _checked_plan(inputs: StudyInputs) -> tuple[StudyPlan, Design, list[Unusable]]:
    """Plan the study and open what its arms need, so that a mistake stops it before it starts."""
    if inputs.settings.operating.negative:
        negative_label(inputs.settings.operating, inputs.data.classes)
    usable, unusable = inputs.usable_arms()
    design = choose_design(inputs, usable)
    plan = StudyPlan(inputs, design.m_S, design.folds, usable)
    for arm in plan.arms:
        inputs.check_arm(arm)
    return plan, design, unusable


def _describe(plan: StudyPlan, design: Design, unusable: list[Unusable]) -> None:
    log.info("%s", plan.inputs.images(plan.settings_of(plan.arms[0].baseline)).describe())
    if not plan.settings.data.is_public:
        tell(plan.inputs.data.notes())
    if design.folds > 1:
        log.info("%d folds cross-validate on %d images.", design.folds, len(design.validation))
    for choice in unusable:
        log.warning("The study goes on without %s, as %s", choice.as_typed, choice.why)


def _is_answered_by_earlier_release(plan: StudyPlan, results: Mapping[str, Any]) -> bool:
    """Say whether an earlier release finished this very study.

    Today's search might run other trials, so such a study is shown and not replayed.
    """
    out, inputs = plan.settings.folder, plan.inputs
    stored = read_config(out)
    if not stored or not upgrade.is_from_earlier_release(stored):
        return False
    if stored["inputs"]["data"] != inputs.digests["data"]:
        return True  # Claiming the folder has said so, and no new trial could be compared.
    is_newly_grouped = inputs.data.train.groups is not None and not stored["data"].get("group")
    if is_newly_grouped and results["study"].get("folds", 1) > 1:
        upgrade.report_other_images(out, stored, finished=True)  # Its folds split those groups.
        return True
    pool_arms = [arm for arm in plan.arms if inputs.supply(arm).pool_size]
    pools = {arm.generator for arm in pool_arms}
    identities = {inputs.supply(arm).identity for arm in pool_arms}
    for trial in results["cells"]:
        began_with = read_config(out / trial["run"]) if trial["generator"] in pools else None
        if began_with and began_with["inputs"]["generator"] not in identities:
            return False  # The pool's images have changed, which asks a new question.
    if results["failed"]:
        return False
    is_open = "generator" in plan.settings.left_open
    return upgrade.asked_the_same(results["study"], plan.study.comparison_keys(), is_open)


def _is_unchanged(before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    return all(before[name] == now[name] for name in ("study", "cells", "failed", "deployed"))


def _move_to_earlier(out: Path, plan_before: bytes | None) -> None:
    """Keep the outputs of a study that is being widened, in the next folder under earlier/."""
    folders = (out / "earlier" / str(number) for number in count(1))
    folder = next(x for x in folders if not x.exists())
    folder.mkdir(parents=True)
    for name in OUTPUTS:
        if (out / name).exists():
            shutil.move(out / name, folder / name)
    if plan_before:
        (folder / PLAN_FILE).write_bytes(plan_before)


def _show_classifier(
    evaluator: TrialEvaluator, arm: Arm, deployed: Deployed, out: Path
) -> list[Card]:
    """Put the chosen classifier's pictures and lists beside the report. Return its mistakes."""
    for name in FILES_OF_THE_DEPLOYED:
        if (file := out / deployed.trial.run / name).exists():
            shutil.copyfile(file, out / name)
    settings, design = evaluator.plan.settings_of(arm), evaluator.design
    data = evaluator.inputs.images(settings)
    draw_confusion(deployed.test, data.classes, out / "confusion.png")
    save_picture(class_picture(data), out / "classes.png")
    # People correct their labels by the mistakes, so those must not be the test images'.
    if design.folds > 1:
        images = evaluator.inputs.images_of_all_folds(settings)
    else:
        images = Design.of_one_split(data, design.test_halved).validation
    repeats = [evaluator.predicted(arm, x) for x in range(evaluator.board.repeats(arm))]
    probabilities = np.mean([repeat.probabilities for repeat in repeats], 0)
    votes = np.sum([x.labels[:, None] == np.arange(len(data.classes)) for x in repeats], 0)
    predictions = (votes + probabilities).argmax(1)  # The probabilities only break ties.
    draw_mistakes(
        images, probabilities, predictions, data.classes, out / "mistakes.png", "held-out"
    )
    learner, train = evaluator.inputs.learner(settings), images if design.folds > 1 else data.train
    features = FixedFeatures.of(learner, data, settings.quality.features, torch.device("cpu"))
    return features.cards(images, probabilities, predictions, replace(data, train=train))


def _log_to_wandb(results: Mapping[str, Any], settings: StudySettings) -> None:
    """Log the study's tables, pictures and verdict as one more run in its trials' group."""

    def table_entry(value: Any) -> Any:
        # A column must keep to one type, which mappings with different keys would not.
        return json.dumps(value) if isinstance(value, dict | list) else value

    config = settings.as_plain()
    keys = config["wandb"] | {"group": settings.wandb_group}
    with wandb_run(settings.folder, keys, config=config, job_type="study") as run:
        import wandb

        logged = {file.stem: wandb.Image(str(file)) for file in settings.folder.glob("*.png")}
        for name in WANDB_TABLES:
            columns = list(dict.fromkeys(column for row in results[name] for column in row))
            rows = [[table_entry(row.get(column)) for column in columns] for row in results[name]]
            logged[name] = wandb.Table(columns, rows)
        run.log(logged)
        figures = flatten({name: results[name] for name in WANDB_SUMMARY})
        run.summary.update(
            {name.replace(".", "/"): x for name, x in figures if isinstance(x, str | int | float)}
        )
