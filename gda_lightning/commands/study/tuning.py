"""The settings along which a baseline is tuned."""

from collections.abc import Callable, Collection, Sequence

from gda_lightning.classifier.learner import Results, Tunable
from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.search import Axis
from gda_lightning.config.command import Overrides

MILD: Overrides = {"augment.strength": 0.5}
# Zoom and colour decide some classes, and cells or parts have no up and down.
GENTLE: Overrides = {"augment.zoom": False, "augment.colour": False}
TURNED: Overrides = {"augment.quarter_turns": True, "augment.vertical_flip": True}


def along(tunable: Tunable, runs_of: Callable[[Arm], Sequence[Results]]) -> Axis:
    """Return the axis of one of a learner's keys. `runs_of` gives an arm's finished trials."""

    def neighbours(arm: Arm) -> list[Arm]:
        key, chosen = tunable.key, {}
        if tunable.chosen_by_runs:
            chosen = {key: tunable.chosen_by_runs(runs_of(arm.without([key])))}
        values = tunable.neighbours((chosen | arm.overrides)[key])
        return [arm.but({key: value}) for value in values if value != chosen.get(key)]

    return neighbours


def augmentations(names: Collection[str], fixed: Collection[str], may_turn: bool) -> Axis:
    """Each of `names`, and two forms of `strong`. If that leads, each of its changes on and off."""
    changes = [x for x in (MILD, GENTLE, TURNED)[: 2 + may_turn] if not x.keys() & set(fixed)]

    def neighbours(arm: Arm) -> list[Arm]:
        plain = arm.without([name for x in changes for name in x])
        if arm.augment == "strong":
            return [arm.without(x) if x.keys() & arm.overrides else arm.but(x) for x in changes]
        found = []
        if "strong" in names:  # First, as they win most often and the time may not reach all.
            for together in (changes[:1], changes[1:]):
                keys = {name: value for x in together for name, value in x.items()}
                found.append(plain.but({"augment": "strong", **keys}))
        return found + [plain._replace(augment=name) for name in names]

    return neighbours
