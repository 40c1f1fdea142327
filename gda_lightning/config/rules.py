"""Rules for single values. Each takes a key and its value, and returns the value to use."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from gda_lightning.errors import InputError, unknown_choice

Rule = Callable[[str, Any], Any]

COUNT_PATTERN = re.compile(
    r"([+-]?\d[\d_]{0,30}(?:\.\d{0,30})?(?:[eE][+-]?\d{1,2})?)([kKmM]?)", re.ASCII
)
SUFFIXES = {"": 1, "k": 10**3, "m": 10**6}
MAX_COUNT = 2**63 - 1
MAX_NUMBER = 1e300


def count(least: int = 0, multiple: int = 1) -> Rule:
    """Accept a whole number of at least `least`, also when it is written as 1e6, 100k or 1M."""

    def check(key: str, value: Any) -> int:
        match = COUNT_PATTERN.fullmatch(str(value))
        if not match:
            raise InputError(f"{key}={value} is not a count. Write it like 3000, 1e6, 100k or 1M.")
        exact = Decimal(match[1].replace("_", "")) * SUFFIXES[match[2].lower()]
        valid = max(least, multiple * round(min(exact, Decimal(MAX_COUNT)) / multiple))
        if exact != valid:
            kind = "a whole number" if multiple == 1 else f"a multiple of {multiple}"
            fault = "is too large" if exact > MAX_COUNT else f"must be {kind}, {least} or more"
            raise InputError(f"{key}={value} {fault}. The nearest valid choice is {key}={valid}.")
        return valid

    return check


def number(low: float = 0, high: float = math.inf, strict: bool = False) -> Rule:
    """Accept a finite number from `low` to `high`. `strict` excludes both ends."""

    def check(key: str, value: Any) -> float:
        if isinstance(value, str) and re.fullmatch(r"[+-]?\d+(\.\d*)?[eE][+-]?\d+", value):
            value = float(value)  # YAML 1.1 reads 5e-4 as text.
        if (
            isinstance(value, bool)
            or not isinstance(value, int | float)
            or not abs(value) < MAX_NUMBER
        ):
            raise InputError(f"{key}={value} is not a finite number.")
        if strict and not low < value < high:
            below = f" and below {high}" if high < math.inf else ""
            raise InputError(f"{key}={value} must be above {low}{below}.")
        if not low <= value <= high:
            span = f"in {low}..{high}" if high < math.inf else f"{low} or more"
            closest = min(max(value, low), high)
            raise InputError(
                f"{key}={value} must be {span}. The nearest valid choice is {key}={closest}."
            )
        return float(value)

    return check


share = number(0, 1)
probability = number(0, 1, strict=True)
positive = number(strict=True)


def one_of(*choices: Any) -> Rule:
    """Accept only these values."""

    def check(key: str, value: Any) -> Any:
        if value not in choices:
            raise unknown_choice(key, value, map(str, choices))
        return value

    return check


def switch(key: str, value: Any) -> bool:
    """Accept true or false."""
    if not isinstance(value, bool):
        raise InputError(f"{key}={value} must be true or false.")
    return value


def switch_or_auto(key: str, value: Any) -> bool | str:
    if value != "auto" and not isinstance(value, bool):
        raise InputError(f"{key}={value} must be auto, true or false.")
    return value


def text(key: str, value: Any) -> str:
    if value is None or isinstance(value, list | dict) or value == "":
        raise InputError(f"{key} needs one name or path; got {value!r}.")
    return str(value)


def anything(key: str, value: Any) -> Any:
    return value


def optional(rule: Rule) -> Rule:
    """Accept null, or what `rule` accepts."""
    return lambda key, value: None if value is None else rule(key, value)


def or_auto(rule: Rule) -> Rule:
    """Accept auto, or what `rule` accepts."""

    def check(key: str, value: Any) -> Any:
        try:
            return value if value == "auto" else rule(key, value)
        except InputError as error:
            raise InputError(f"{error} It can also be auto.") from None

    return check


def list_of(rule: Rule, may_be_empty: bool = False) -> Rule:
    """Accept a list whose items `rule` accepts. A single value stands for a list of one."""

    def check(key: str, value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, list | tuple) else [value]
        if not items and not may_be_empty:
            raise InputError(f"{key} needs at least one value.")
        return tuple(rule(key, item) for item in items)

    return check


def span_of_shares(key: str, value: Any) -> tuple[float, float]:
    """Accept a range [lowest,highest] of fractions. A single number stands for both ends."""
    ends = list_of(share)(key, value)
    if len(ends) > 2 or ends[0] > ends[-1]:
        raise InputError(f"{key}={value} must be a number or [lowest,highest], such as [0.3,1].")
    return ends[0], ends[-1]


def any_path(key: str, value: Any) -> Path:
    return Path(text(key, value)).expanduser().absolute()


def existing_path(key: str, value: Any) -> Path:
    path = any_path(key, value)
    if not path.exists():
        raise InputError(f"{key}={value} does not exist.")
    return path


def folder(key: str, value: Any) -> Path:
    """Accept a folder that exists or can be made."""
    path = any_path(key, value)
    existing = next(part for part in (path, *path.parents) if part.exists())
    if not existing.is_dir():
        raise InputError(f"{key}={value} must be a folder, but {existing} is a file.")
    return path


RULES_BY_TYPE: dict[Any, Rule] = {
    bool: switch,
    str: text,
    Path: any_path,
    int: count(-MAX_COUNT),
    float: number(-math.inf),
}


def rule_for(annotation: Any, by_type: dict[Any, Rule] = RULES_BY_TYPE) -> Rule:
    """Return the rule for a type annotation. `Annotated[float, positive]` names its own rule."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return next(filter(callable, parts[1:]), None) or rule_for(parts[0], by_type)
    if origin is Literal:
        return one_of(*parts)
    if origin in (Union, UnionType) and parts[1:] == (type(None),):
        return optional(rule_for(parts[0], by_type))
    if origin is tuple and parts[1:] == (...,):
        return list_of(rule_for(parts[0], by_type), may_be_empty=True)
    return by_type.get(annotation, anything)
