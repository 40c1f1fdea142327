"""What reading the data has to tell the user."""

import logging
from collections import defaultdict
from collections.abc import Iterable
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
