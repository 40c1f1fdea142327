"""Checks that arguments lie where a theorem holds. Each raises a ValueError, also for NaN."""

import math
from collections.abc import Callable


def _require(holds: Callable[[float], bool], needed: str, values: dict[str, float]) -> None:
    for name, value in values.items():
        if not (math.isfinite(value) and holds(value)):
            raise ValueError(f"{name} must be {needed}; got {value}.")


def whole(minimum: int, **values: float) -> None:
    _require(lambda x: x >= minimum and x == int(x), f"a whole number, {minimum} or more", values)


def positive(**values: float) -> None:
    _require(lambda x: x > 0, "finite and above 0", values)


def not_negative(**values: float) -> None:
    _require(lambda x: x >= 0, "finite, and 0 or more", values)


def in_unit_range(**values: float) -> None:
    _require(lambda x: 0 <= x <= 1, "in 0..1", values)


def failure_probability(delta: float) -> None:
    _require(lambda x: 0 < x < 1, "strictly between 0 and 1", {"delta": delta})


def sample_sizes(m_S: int, m_G: int) -> None:
    whole(1, m_S=m_S)
    whole(0, m_G=m_G)
