"""`gda study`: which classifier is best, and does synthetic data improve it?"""

import logging
import shutil
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from gda_lightning.commands.inspect.inspection import class_picture
from gda_lightning.commands.study.bench import CellBench
from gda_lightning.commands.study.budget import PLAN, Budget, planned_minutes
from gda_lightning.commands.study.config import StudySettings
from gda_lightning.commands.study.costs import Costs
from gda_lightning.commands.study.design import Design, choose_design
from gda_lightning.commands.study.families import usable_arms
from gda_lightning.commands.study.findings import repeating_command
from gda_lightning.commands.study.forecast import forecast
from gda_lightning.commands.study.materials import Materials
from gda_lightning.commands.study.page import PICTURES, write_report
from gda_lightning.commands.study.plan import Plan
from gda_lightning.commands.study.results import StudyResults, study_keys
from gda_lightning.commands.study.runners import Runner
from gda_lightning.commands.study.summary_run import log_study
from gda_lightning.commands.study.tuned import Course, conduct
from gda_lightning.commands.study.tuned_findings import tuned_results
from gda_lightning.data.notes import tell
from gda_lightning.engine.launch import launched_world_size
from gda_lightning.errors import InputError
from gda_lightning.report.confusion_figure import draw_confusion
from gda_lightning.report.lettering import save_picture
from gda_lightning.report.mistakes import draw_mistakes
from gda_lightning.run.plan import choose_metric
from gda_lightning.store import upgrade
from gda_lightning.store.files import read_json, write_csv
from gda_lightning.store.results import RESULTS, Finished, as_json, stored_form, write_results
from gda_lightning.store.run_folder import claimed, read_config, update_config

log = logging.getLogger(__name__)
OUTPUTS = ("report.html", "results.csv", RESULTS, *PICTURES)


def _checked_plan(materials: Materials) -> tuple[Plan, Design, Mapping[str, str]]:
    """With why any model or generator is left out. A mistake stops the study before it starts."""
    usable, unusable = usable_arms(materials)
    design = choose_design(materials, usable)
    plan = Plan(materials, design.m_S, design.folds, usable)
    for arm in plan.arms:
        materials.check_arm(arm)
    return plan, design, unusable


def _describe(materials: Materials, plan: Plan, design: Design) -> None:
    data = materials.images(plan.settings_of(plan.arms[0].baseline))
    log.info("%s", data.describe())
    tell([] if plan.settings.data.is_public else materials.data.notes())
    if design.folds > 1:
        log.info("%d folds cross-validate on %d images.", design.folds, len(design.validation))


def _keep_earlier(out: Path, plan: bytes | None) -> None:
    folder = next(x for number in count(1) if not (x := out / "earlier" / str(number)).exists())
    folder.mkdir(parents=True)
    for name in OUTPUTS:
        if (out / name).exists():
            shutil.move(out / name, folder / name)
    if plan:
        (folder / PLAN).write_bytes(plan)


def _draw(bench: CellBench, course: Course, results: StudyResults, out: Path) -> None:
    """People mend their data by its mistakes, so those are the validation images'."""
    if not (course.choice and course.final and results.deployed):
        return
    own, design, classes = bench.plan.settings_of(course.choice), bench.design, results.classes
    draw_confusion(results.deployed.test, classes, out / "confusion.png")
    save_picture(class_picture(data := bench.materials.images(own)), out / "classes.png")
    images = Design.of_one_split(data, design.halved).validation
    if design.folds > 1:
        images = bench.materials.pooled(own).train
    repeats = range(bench.board.repeats(course.choice))
    probabilities = np.mean([bench.probabilities(course.choice, x) for x in repeats], 0)
    names = None if images.names is None else [*images.names]
    draw_mistakes(images, probabilities, classes, out / "mistakes.png", names, "held-out")


def _is_unchanged(before: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    return all(before[name] == stored[name] for name in ("study", "cells", "failed", "deployed"))


def _is_answered_by_earlier_release(plan: Plan, results: Mapping[str, Any]) -> bool:
    """Today's search might take another course, so such a study is shown and not replayed."""
    out, materials = plan.settings.folder, plan.materials
    stored = read_config(out)
    if not stored or not upgrade.is_from_earlier_release(stored):
        return False
    if stored["inputs"]["data"] != materials.digest:
        return True  # Claiming the folder has said so, and no new trial could be compared.
    pools = {arm: supply for arm in plan.arms if (supply := materials.supply(arm)).pool_size}
    names, identities = {x.generator for x in pools}, {x.identity for x in pools.values()}
    for trial in results["cells"]:
        began_with = read_config(out / trial["run"]) if trial["generator"] in names else None
        if began_with and began_with["inputs"]["generator"] not in identities:
            return False  # The pool's images have changed, which asks a new question.
    return not results["failed"] and upgrade.asked_the_same(
        results["study"], study_keys(plan.study)
    )


def study(settings: StudySettings) -> Finished:
    if launched_world_size() is not None:
        raise InputError("a study starts its own processes. Run it without torchrun or srun.")
    began, materials, out = monotonic(), Materials(settings), settings.folder
    plan, design, unusable = _checked_plan(materials)
    _describe(materials, plan, design)
    for name, why in unusable.items():
        log.warning("The study goes on without %s, as %s", name, why)
    # The shared keys cannot change a study's results, or its folder refuses them.
    request, minutes = repeating_command(plan, settings.shared), planned_minutes(settings)
    if settings.study.dry_run:
        costs = Costs(plan, materials, Budget(None, request, minutes, began))
        return Finished(out, as_json(forecast(costs, design)))
    with claimed(settings, out, {"data": materials.digest}) as finished, Runner(settings) as runner:
        before = upgrade.study_results(read_json(out / RESULTS)) if finished else None
        if before and _is_answered_by_earlier_release(plan, before):
            return Finished(out, before)
        update_config(settings, out)
        earlier_plan = (out / PLAN).read_bytes() if (out / PLAN).exists() else None
        costs = Costs(plan, materials, Budget(out / PLAN, request, minutes, began))
        bench = CellBench(costs, design, choose_metric(settings, materials.data), runner)
        course = conduct(bench)
        results = tuned_results(bench, course, unusable)
        stored = stored_form(results)
        if before:
            if _is_unchanged(before, stored):
                return Finished(out, before)
            _keep_earlier(out, earlier_plan)
        _draw(bench, course, results, out)
        write_csv(out / "results.csv", stored["cells"])
        write_report(stored, out)
        write_results(out / RESULTS, results)
        log_study(stored, settings)
    return Finished(out, stored)
