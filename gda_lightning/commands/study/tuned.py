"""The course of a study: find the best real-only classifier, try to beat it, refit the winner."""

import math
from dataclasses import dataclass, replace
from statistics import fmean

from gda_lightning.commands.study import more_labels
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.bench import CellBench
from gda_lightning.commands.study.cell import Cell
from gda_lightning.commands.study.families import families
from gda_lightning.commands.study.plan import Plan
from gda_lightning.commands.study.search import NO_TIME, Rules, Search

FEWER_LABELS_REPEATS = 2


@dataclass(frozen=True)
class Course:
    """What a tuned study did. `final` is the refit of `choice`, and `shares` has its baseline's."""

    search: Search
    choice: Arm | None = None
    final: Cell | None = None
    shares: dict[float, Arm] | None = None


def _rules(plan: Plan) -> Rules:
    study, yields = plan.study, not isinstance(plan.study.minutes, float | int)
    return Rules(
        study.alpha,
        first_repeats=1 if plan.folds > 1 else min(2, plan.repeats),
        most_repeats=plan.repeats,
        runs_listed_models=yields and not {"model", "generator"} <= {*plan.settings.left_open},
        runs_all_arms=yields and "generator" not in plan.settings.left_open,
        runs_all_repeats=yields and isinstance(study.seeds, int),
        drops_arms=study.search != "full",
    )


def _final_cell(bench: CellBench, arm: Arm) -> Cell:
    """On all images but the test ones, or on the mS images if the user set their number."""
    plan, own = bench.plan, bench.plan.settings_of(arm)
    keys = plan.keys_of(arm) | {"seed": plan.settings.seed}
    if own.mS is None or plan.folds > 1:
        keys["data.folds"] = 1
        found = [x.results["temperature"] for x in bench.outcomes.get(arm, ())]
        if own.temperature is None and found and not bench.design.halved:
            keys["temperature"] = float(f"{math.exp(fmean(map(math.log, found))):.3g}")
    return plan.placed(arm, keys, replace(plan.settings.cell_settings(keys), brief=False), "final")


def _explore(search: Search, tries_variants: bool) -> None:
    search.find_baseline()
    if not search.rivals:
        return
    search.try_arms(search.proposed_arms())
    if tries_variants:
        search.try_variants()
    search.repeat()
    search.meet_rivals()


def conduct(bench: CellBench) -> Course:
    plan, board = bench.plan, bench.board
    search = Search(bench, _rules(plan), families(plan, bench.runs_of))
    if plan.study.is_grid:
        search.run_fixed_arms()
    else:
        _explore(search, tries_variants=plan.study.search == "auto")
    if not search.rivals or not plan.study.verdict:
        return Course(search)

    verdict, baseline = search.verdict(), search.rivals[0]
    choice = verdict.choice if verdict else baseline
    if plan.study.is_grid:  # It trains nothing but its list, so it hands over one of its trials.
        return Course(search, choice, plan.cells_of(choice, 1)[0])
    final = _final_cell(bench, choice)
    whole = plan.settings_of(baseline).data.share or 1
    shares = {x: baseline.but({"data.share": whole * x}) for x in more_labels.SHARES}
    bench.begin("Fewer labels, and the refit", 1)
    first = search.rules.first_repeats
    chosen = bench.affordable(list(shares.values()), first)
    if not chosen:
        search.left_out[shares[min(shares)]] = NO_TIME
    bench.run(chosen, first, beside=[final])
    repeats = min(FEWER_LABELS_REPEATS * first, board.repeats(baseline))
    if bench.affordable(chosen, repeats) == chosen:
        bench.run(chosen, repeats)
    return Course(search, choice, final, shares)
