"""What a reader finds before it decodes anything, and what it has to say about it."""

from dataclasses import dataclass, field

from gda_lightning.data.notes import LeftOut, Note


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
    mask: str | None = None
    columns: dict[str, str] = field(default_factory=dict)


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
