"""What a reader finds before it decodes anything, and what it has to say about it."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gda_lightning.engine.console import log
from gda_lightning.errors import InputError

NOT_AN_IMAGE = "not an image"
NO_LABEL = "no label"
MOST_NAMED = 50  # unreadable files in one message


class Note(NamedTuple):
    text: str
    warning: bool = False


class LeftOut(NamedTuple):
    name: str
    reason: str


@dataclass(slots=True)
class Entry:
    """One image.

    Attributes:
        file: Where its bytes are, which for an archive or a Parquet file is in the cache.
        name: What the user knows it as.
        place: Its path below `data.path`, with forward slashes. Patterns are matched on it.
    """

    file: str
    name: str
    place: str
    label: str | None = None
    split: str | None = None
    group: str | None = None


@dataclass
class Listing:
    """A data set's images, not yet decoded.

    Attributes:
        columns: Those of the tables that were read.
        closed: Folders that could not be listed, and links that lead nowhere.
        tabled: Whether a table gave labels.
        doubt: Why the labels cannot be trusted. The images can still be classified.
    """

    layout: str
    entries: list[Entry]
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    closed: list[LeftOut] = field(default_factory=list)
    tabled: bool = False
    doubt: str | None = None


def some(items: Iterable[object], most: int = 3) -> str:
    """The first few, for a message."""
    texts = list(map(str, items))
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def quoted(items: Iterable[str], most: int = 3) -> str:
    return some((f"'{item}'" for item in items), most)


def by_reason(left_out: Iterable[LeftOut]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, reason in left_out:
        names[reason].append(name)
    return dict(names)


def left_out_notes(left_out: Iterable[LeftOut]) -> list[Note]:
    return [
        Note(f"{len(names):,} left out ({reason}): {some(names)}.", reason != NOT_AN_IMAGE)
        for reason, names in by_reason(left_out).items()
    ]


def unreadable_error(failures: list[LeftOut]) -> InputError:
    lines = "".join(f"\n  {name}: {why}" for name, why in failures[:MOST_NAMED])
    more = "\n  and more" * (len(failures) > MOST_NAMED)
    return InputError(
        f"{len(failures):,} file(s) cannot be read:{lines}{more}\n"
        "Mend them, or leave them out with data.skip_unreadable=true."
    )


def tell(notes: Iterable[Note]) -> None:
    for note in notes:
        log.log(logging.WARNING if note.warning else logging.INFO, "%s", note.text)
