"""The settings along which a baseline is tuned."""

import math
from collections.abc import Callable, Collection

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.search import Axis
from gda_lightning.commands.train.config import RunSettings
from gda_lightning.config.command import Overrides

# Rate times decay times steps. Weights then forget their start, however short the run.
USUAL_FORGETTING = 0.3
LIMITS = {"optim.weight_decay": (1e-5, 0.5), "optim.lr": (1e-3, 3.0), "model.penalty": (1e-8, 10.0)}
MILD: Overrides = {"augment.strength": 0.5}
# Zoom and colour decide some classes, and cells or parts have no up and down.
GENTLE: Overrides = {"augment.zoom": False, "augment.colour": False}
TURNED: Overrides = {"augment.quarter_turns": True, "augment.vertical_flip": True}


def rung(origin: float, steps: int) -> float:
    """Half a decade a step, in round numbers: 0.005, 0.015, 0.05."""
    return float(f"{origin * 10 ** (steps // 2) * (3 if steps % 2 else 1):.3g}")


def _place(origin: float, value: float) -> int:
    return round(2 * math.log10(value / origin))


def first_decay(own: RunSettings, steps: int) -> float:
    """Short runs from scratch need more than the presets give, which suit long ones."""
    preset = own.optim.weight_decay or LIMITS["optim.weight_decay"][0]
    if own.model.saw_outside_data:
        return preset
    wanted = min(USUAL_FORGETTING / (own.optim.lr * steps), 0.05)
    return rung(preset, max(0, _place(preset, wanted)))


def ladder(name: str, origin: float) -> Axis:
    def neighbours(arm: Arm) -> list[Arm]:
        place, (low, high) = _place(origin, arm.overrides[name]), LIMITS[name]
        values = rung(origin, place + 1), rung(origin, place - 1)
        return [arm.but({name: value}) for value in values if low <= value <= high]

    return neighbours


def penalties(usual: Callable[[Arm], float]) -> Axis:
    """A head chooses its own penalty by log loss. The metric may prefer another."""

    def neighbours(arm: Arm) -> list[Arm]:
        name, (low, high) = "model.penalty", LIMITS["model.penalty"]
        own = float(f"{usual(arm.without([name])):.1g}")
        values = (float(f"{arm.overrides.get(name, own) * factor:.1g}") for factor in (10, 0.1))
        return [arm.but({name: x}) for x in values if low <= x <= high and x != own]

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
