"""Times training and evaluation against the plain loop, and judges the speed goals."""

import logging
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from speed import comparisons, training
from speed.bench import Bench, quietly

from checks.parts import Check, status

GOALS = {
    "times_the_plain_loop": (operator.ge, 3),
    "times_the_experts_loop": (operator.ge, 1),
    "minutes_for_the_paper_run": (operator.lt, 30),
}


@contextmanager
def compile_failures() -> Iterator[list[str]]:
    """Yield a list that afterwards holds the reasons for which compiling fell back."""
    logger, handler = logging.getLogger("gda_lightning.engine.compiling"), BufferingHandler(1000)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    reasons: list[str] = []
    try:
        yield reasons
    finally:
        logger.removeHandler(handler)
        reasons += [record.getMessage() for record in handler.buffer]


def run(check: Check) -> dict:
    bench = Bench(check.folder, check.accelerator, quick=True, smoke_test=not check.on_gpu)
    with quietly(), compile_failures() as failures:
        peers = training.against_peers(bench)[0] if check.on_gpu else {}
        plain = peers.get(training.PLAIN) or comparisons.training(bench)
        found = {"train": plain, "eval": comparisons.evaluation(bench)}
    if failures:  # The figures would be those of another path than the one that they stand for.
        return {"status": status(False), "reason": failures[0]}
    if not check.on_gpu:
        return {"status": status(True)}
    return {
        "status": status(True),
        "times_the_plain_loop": round(plain["ratio"]["median"], 2),
        "times_the_experts_loop": round(min(x["ratio"]["median"] for x in peers.values()), 2),
        "minutes_for_the_paper_run": round(comparisons.paper_minutes(found), 1),
        "images_a_second": found | peers,
    }


def judged(part: dict) -> dict:
    found = {}
    for name, (reaches, goal) in GOALS.items():
        value = part.get(name)
        verdict = "unmeasured" if value is None else "met" if reaches(value, goal) else "missed"
        found[name] = {"goal": goal, "measured": value, "status": verdict}
    return found
