"""The two errors that are told to the user without a traceback."""

import difflib
import errno
import importlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

PATH_FAULTS = (
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.ELOOP,
    errno.EEXIST,
)


class InputError(ValueError):
    """A mistake in the settings or the files given. The command exits with status 2."""


class RunError(RuntimeError):
    """Valid work that could not be finished. The command exits with status 1."""


@contextmanager
def file_faults_as_input() -> Iterator[None]:
    """Turn a missing or forbidden path into an `InputError`, since the user must mend it."""
    try:
        yield
    except OSError as error:
        if error.errno not in PATH_FAULTS or not error.filename:
            raise
        raise InputError(
            f"{error.filename} cannot be used: {error.strerror}. Check the path and its "
            "permissions. If it lies in the cache, set cache= to a folder that you can write."
        ) from error


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Write a count with its noun, for a message.

    >>> counted(1, "image"), counted(2000, "image"), counted(2, "class", "classes")
    ('1 image', '2,000 images', '2 classes')
    """
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def nearest(given: str, choices: Iterable[str]) -> str:
    by_lowercase = {choice.lower(): choice for choice in choices}
    return by_lowercase[difflib.get_close_matches(given.lower(), by_lowercase, 1, cutoff=0)[0]]


def unknown_choice(what: str, given: object, choices: Iterable[str]) -> InputError:
    choices = list(choices)
    return InputError(
        f"unknown {what} '{given}'. Did you mean '{nearest(str(given), choices)}'? "
        f"Choices: {', '.join(choices)}."
    )


def unknown_key(key: str, known: Collection[str]) -> InputError:
    if inside := [name for name in known if name.startswith(f"{key}.")]:
        return InputError(f"'{key}' is a section. Set its keys, such as {inside[0]}.")
    same_ending = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
    same_section = [name for name in known if name.startswith(key.partition(".")[0] + ".")]
    closest = nearest(key, same_section or same_ending or known)
    return InputError(f"unknown key '{key}'. Did you mean '{closest}'?")


def import_extra(name: str, needed_for: str, extra: str | None = None) -> ModuleType:
    """Import an optional dependency. Its extra has the module's name, unless one is given."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f'{needed_for} needs {name}: run pip install ".[{extra or name}]" in the checkout.'
        ) from error
