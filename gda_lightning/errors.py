"""The two errors that are told to the user without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """A mistake in the settings or the files given. The command exits with status 2."""


class RunError(RuntimeError):
    """Valid work that could not be finished. The command exits with status 1."""


def nearest(given: str, choices: Iterable[str]) -> str:
    by_lowercase = {choice.lower(): choice for choice in choices}
    return by_lowercase[difflib.get_close_matches(given.lower(), by_lowercase, 1, cutoff=0)[0]]


def unknown_choice(what: str, given: object, choices: Iterable[str]) -> InputError:
    choices = list(choices)
    return InputError(
        f"unknown {what} '{given}'. Did you mean '{nearest(str(given), choices)}'? "
        f"Choices: {', '.join(choices)}."
    )


def import_extra(name: str, needed_for: str) -> ModuleType:
    """Import an optional dependency, which the extra of the same name installs."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f'{needed_for} needs {name}: run pip install ".[{name}]" in the checkout.'
        ) from error
