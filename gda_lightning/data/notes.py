"""What reading the data has to tell the user: notes, warnings and the files that were left out."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from string import Formatter
from typing import Any, NamedTuple

from gda_lightning.engine.console import log
from gda_lightning.errors import InputError, counted

NOT_AN_IMAGE = "not an image"
NO_LABEL = "no label"
MAX_FAILURES_LISTED = 50


def some(items: Iterable[object], most: int = 3) -> str:
    """List the first few items for a message, and count the rest."""
    texts = list(map(str, items))
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def quoted(items: Iterable[str], most: int = 3) -> str:
    return some((f"'{item}'" for item in items), most)


class _SentenceFormatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list):
            return quoted(value, int(format_spec or 3))
        if isinstance(value, int) and len(format_spec) > 1:
            return counted(value, format_spec)
        return format(value, format_spec)


@dataclass(frozen=True)
class Note:
    """A fact about the data. Code looks at `kind` and `fields`, and only people read `text`.

    In the sentence, a list is written as its first few items, and `{count:image}` as "2 images".

    >>> remark("frames", "Read {count:frame} of {files}.", count=1, files=["a.gif"]).text
    "Read 1 frame of 'a.gif'."
    """

    sentence: str
    warning: bool = False
    kind: str = "other"
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def text(self) -> str:
        if not self.fields:
            return self.sentence
        return _SentenceFormatter().format(self.sentence, **self.fields)


def remark(kind: str, sentence: str, **fields: Any) -> Note:
    return Note(sentence, False, kind, fields)


def warning(kind: str, sentence: str, **fields: Any) -> Note:
    return Note(sentence, True, kind, fields)


def tell(notes: Iterable[Note]) -> None:
    for note in notes:
        log.log(logging.WARNING if note.warning else logging.INFO, "%s", note.text)


class LeftOut(NamedTuple):
    name: str
    reason: str


def by_reason(left_out: Iterable[LeftOut]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name, reason in left_out:
        names[reason].append(name)
    return dict(names)


def left_out_notes(left_out: Iterable[LeftOut]) -> list[Note]:
    """Make one note for each reason. Leaving out anything that may be an image is a warning."""
    return [
        Note(
            "{count:,} left out ({reason}): {examples}.",
            warning=reason != NOT_AN_IMAGE,
            kind="left_out",
            fields={"count": len(names), "reason": reason, "examples": some(names)},
        )
        for reason, names in by_reason(left_out).items()
    ]


def unreadable_error(failures: list[LeftOut], skip_key: str) -> InputError:
    lines = [f"{counted(len(failures), 'file')} cannot be read:"]
    lines += [f"  {name}: {reason}" for name, reason in failures[:MAX_FAILURES_LISTED]]
    if len(failures) > MAX_FAILURES_LISTED:
        lines.append("  and more")
    return InputError("\n".join([*lines, f"Repair them, or leave them out with {skip_key}=true."]))
