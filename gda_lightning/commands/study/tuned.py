"""The tuned protocol: find the best real-only classifier, try to beat it, and refit the winner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from gda_lightning.commands.study import more_labels
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.bench import CellBench
from gda_lightning.commands.study.families import families
from gda_lightning.commands.study.outcomes import Outcome
from gda_lightning.commands.study.plan import Cell, Plan
from gda_lightning.commands.study.search import NO_TIME, Rules, Search

FEWER_LABELS_REPEATS = 2


@dataclass(frozen=True)
class Course:
    """What a tuned study did. `final` is the refit of `choice`, and `shares` has its baseline's."""

    search: Search
    screening: list[Outcome]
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


def _screened(
    bench: CellBench, search: Search, proposed: Sequence[tuple[int, list[Arm]]]
) -> tuple[Sequence[tuple[int, list[Arm]]], list[Outcome]]:
    """With `study.search=adaptive`, the best on a short schedule, and that schedule's outcomes."""
    if not (cells := bench.plan.screening([options[0] for _, options in proposed])):
        return proposed, []
    bench.begin("Screening", 0)
    outcomes = bench.run_cells(cells)

    def score(entry: tuple[int, list[Arm]]) -> float:
        own = [x.scores["validation"].mean() for x in outcomes if x.cell.arm == entry[1][0]]
        return fmean(own or [-math.inf])

    best = sorted(proposed, key=score, reverse=True)[: bench.plan.study.confirm]
    search.screened_out = len(proposed) - len(best)
    return best, outcomes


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


def conduct(bench: CellBench) -> Course:
    plan, board = bench.plan, bench.board
    search = Search(bench, _rules(plan), families(plan, bench.materials, bench.usual_penalty))
    search.find_baseline()
    if not search.rivals:
        return Course(search, [])
    proposed, screening = _screened(bench, search, search.proposed_arms())
    search.try_arms(proposed)
    if plan.study.search == "auto":
        search.try_variants()
    search.repeat()
    search.meet_rivals()

    verdict, baseline = search.verdict(), search.rivals[0]
    final = _final_cell(bench, choice := verdict.choice if verdict else baseline)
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
    return Course(search, screening, choice, final, shares)
