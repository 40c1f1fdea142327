"""Keeps what a study's trials would each work out again, for as long as the study runs.

Outside a study nothing is kept, because a user's files may change between two calls.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
RESULTS_KEPT = 4  # For each function.
_caches: list[dict[Callable[..., Any], Callable[..., Any]]] = []


def start_reusing() -> None:
    """Keep results for the rest of this process's life, as a study's worker does."""
    if not _caches:
        _caches.append({})


@contextmanager
def reusing() -> Iterator[None]:
    _caches.append({})
    try:
        yield
    finally:
        _caches.pop()


def reused(function: Function) -> Function:
    """Mark a function of hashable arguments, whose callers never change its result."""

    @wraps(function)
    def perhaps_cached(*arguments: Any) -> Any:
        if not _caches:
            return function(*arguments)
        return _caches[-1].setdefault(function, lru_cache(RESULTS_KEPT)(function))(*arguments)

    return cast(Function, perhaps_cached)
