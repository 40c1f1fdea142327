"""Times training and evaluation against the plain loop, and judges the two speed goals."""

import operator

from speed import comparisons
from speed.bench import Bench, quietly

from checks.parts import Check

GOALS = {"times_the_plain_loop": (operator.ge, 3), "minutes_for_the_paper_run": (operator.lt, 30)}


def run(check: Check) -> dict:
    bench = Bench(check.folder, check.accelerator, quick=True, smoke_test=not check.on_gpu)
    with quietly():
        found = {"train": comparisons.training(bench), "eval": comparisons.evaluation(bench)}
    figures = {
        "times_the_plain_loop": round(found["train"]["ratio"]["median"], 2),
        "minutes_for_the_paper_run": round(comparisons.paper_minutes(found), 1),
        "images_a_second": found,
    }
    return {"status": "passed", **(figures if check.on_gpu else {})}


def judged(part: dict) -> dict:
    found = {}
    for name, (reaches, goal) in GOALS.items():
        value = part.get(name)
        verdict = "unmeasured" if value is None else "met" if reaches(value, goal) else "missed"
        found[name] = {"goal": goal, "measured": value, "status": verdict}
    return found
