"""Which of a table's columns hold the image, the label, the split and the group."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from gda_lightning.data.notes import Note, quoted
from gda_lightning.data.sources.formats import has_image_suffix
from gda_lightning.data.sources.labels import MISSING
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.tables import Table
from gda_lightning.data.sources.words import (
    UNLABELLED,
    is_group_heading,
    plain_split,
    split_in,
    words,
)
from gda_lightning.errors import InputError, nearest

# For each role, headings that surely mean it, and then those that often do.
PATH = r"(image|img|file)?(path|file|filename)|(image|img)(name)?"
PATH_OR_ID = r"(image|img|file|photo|picture|pic)?(id|idcode|name|index|url|path|file|filename)?"
LABEL = r"(class)?label(name)?|class(name)?|category|target"
LABEL_OR_KIN = (
    r"(class|label|category|target)(id|idx|index|name|num|number)|y|gt|groundtruth|tag|choice"
    r"|diagnosi|dx|specie|breed|finding(label)?|finelabel|classe|clase|klasse|etiqueta"
)
NEVER_LABEL = rf"{PATH_OR_ID}|width|height|.*(date|time|timestamp)"
SPLIT = r"split|set|subset|partition"
SPLIT_FLAG = r"(?:is|for|in)_(\w+?)(?:_image|_img|_set)?"
MARKS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}
SAMPLED = 40  # cells of a column, to see whether they name images


class Labels(NamedTuple):
    source: str  # for messages
    values: list[str]
    columns: list[str]
    guessed: bool = False


def _word(heading: str) -> str:
    return re.sub(r"[\W_]|(?<!s)s$", "", heading.lower().strip())


def _headed(headings: Collection[str], pattern: str) -> list[str]:
    return [x for x in headings if _word(x) and re.fullmatch(pattern, _word(x))]


def column_named(headings: Collection[str], name: str | None) -> str | None:
    if name is None or name in headings:
        return name
    return next((x for x in headings if x.casefold() == name.casefold()), None)


def is_header(row: list[str], options: ReadOptions) -> bool:
    image = column_named(row, options.image) or _headed(row, f"{PATH}|{PATH_OR_ID}")
    label = column_named(row, options.label) or _headed(row, f"{LABEL}|{LABEL_OR_KIN}")
    return bool(image and label) and not any(map(has_image_suffix, row))


def _only(table: Table, found: list[str], role: str, key: str) -> str:
    if len(best := [x for x in found if _word(x) == role] or found) > 1:
        names = " and ".join(repr(x.strip()) for x in best)
        raise InputError(f"{table.name}: both {names} could hold the {role}. Set data.{key}.")
    return best[0]


def image_column(table: Table, options: ReadOptions, exists: Callable[[str], bool]) -> str:
    if options.image:
        if column := column_named(table.columns, options.image):
            return column
        raise InputError(
            f"{table.name} has no column '{options.image}' for data.image. "
            f"Did you mean '{nearest(options.image, table.columns or ['path'])}'?"
        )

    def share(column: str, test: Callable[[str], bool]) -> float:
        cells = table.columns[column]
        sample = set(cells[:: max(1, len(cells) // SAMPLED)])
        return sum(map(test, sample - {""})) / max(1, min(len(cells), SAMPLED))

    if len(sure := _headed(table.columns, PATH)) == 1:
        return sure[0]
    others = [x for x in table.columns if not re.search(r"(?i)mask|seg|^$|unnamed", x)]
    with_suffix = [x for x in others if share(x, has_image_suffix) > 0.5]
    for found in (sure, with_suffix, _headed(others, PATH_OR_ID), others):
        if there := [x for x in found if share(x, exists) > 0.5]:
            if found is not sure and len(named := _headed(there, "(image|img|file).*")) == 1:
                return named[0]
            return _only(table, there, "path", "image")
    if found := sure or with_suffix or _headed(others, PATH_OR_ID):
        return _only(table, found, "path", "image")
    raise InputError(
        f"{table.name} needs the columns 'path' and 'label', and none of its own "
        f"({quoted(table.columns, 8)}) names images that are there. Set data.image."
    )


def _flag_split(heading: str) -> str | None:
    match = re.fullmatch(SPLIT_FLAG, "_".join(words(heading)))
    return plain_split(match[1] if match else heading)


@lru_cache(256)
def _mark(cell: str) -> float | None:
    """1 or 0, however a spreadsheet spells them. None for anything else."""
    try:
        value = MARKS[cell.lower()] if cell.lower() in MARKS else float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if value in (0, 1) else None


def _is_binary(cells: list[str]) -> bool:
    return any(cells) and None not in map(_mark, set(cells))


def split_column(table: Table, options: ReadOptions) -> str | None:
    if options.split not in (None, "none"):
        return column_named(table.columns, options.split)
    free = [x for x in table.columns if x not in (options.label, options.group, options.image)]
    found = _headed(free, SPLIT)
    if not found:
        for column in set(free) - set(_headed(free, LABEL)):
            values = set(table.columns[column]) - {""}
            if len(values) < 10 and {"train"} <= {split_in(x)[0] for x in values}:
                if 2 * sum(bool(split_in(x)[0]) for x in values) > len(values):
                    found.append(column)
            elif _flag_split(column) not in (None, UNLABELLED) and _is_binary(list(values)):
                found += [column] * (column.lower() != "train" or len(free) < 4)
    if options.split == "none":
        return min(found, default=None)
    return _only(table, sorted(found), "split", "split") if found else None


def splits_in(table: Table, column: str) -> list[str | None]:
    cells = table.columns[column]
    if (flag := _flag_split(column)) and _is_binary(cells):
        other = "test" if flag == "train" else "train"
        return [flag if _mark(cell) else other for cell in cells]
    for row, cell in enumerate(cells):
        if not split_in(cell)[0]:
            said = f": the split '{cell}' is not train, val or test" if cell else " has no split"
            raise InputError(
                f"{table.where(row)}{said}. Mend the column '{column}', name another with "
                "data.split, or split afresh with data.split=none."
            )
    return [split_in(cell)[0] for cell in cells]


def split_notes(table: Table, column: str | None, options: ReadOptions) -> list[Note]:
    """A yes-or-no column such as `valid` may mean something else."""
    if options.split or not (column and _flag_split(column) and _is_binary(table.columns[column])):
        return []
    text = f"The column '{column}' is read as the split. If it is none, use data.split=none."
    return [Note(text, warning=True)]


def several_labels(where: str, labels: str) -> InputError:
    return InputError(
        f"{where} gives one image several labels: {labels}. Multi-label sets are not supported: "
        "keep one label for each image, or name one yes-or-no column with data.label."
    )


def _one_hot(table: Table, columns: list[str]) -> Labels:
    values = []
    for row, cells in enumerate(zip(*(table.columns[x] for x in columns), strict=True)):
        marked = [x.strip() for x, cell in zip(columns, cells, strict=True) if _mark(cell)]
        if len(marked) > 1:
            raise several_labels(table.where(row), quoted(marked))
        values.append("".join(marked))
    return Labels(f"the one-hot columns {quoted(columns)}", values, columns)


def _is_one_hot(table: Table, columns: list[str]) -> bool:
    rows = set(zip(*(table.columns[x] for x in columns), strict=True))
    return len(columns) > 2 and all(sum(bool(_mark(cell)) for cell in row) == 1 for row in rows)


def _check_marks(table: Table, columns: list[str]) -> None:
    """One stray cell must not take a whole class out of the one-hot columns."""
    for column in columns:
        marks = list(map(_mark, cells := table.columns[column]))
        if {0, 1} <= set(marks) and 0 < 4 * marks.count(None) <= len(marks):
            row = marks.index(None)
            raise InputError(
                f"{table.where(row)}: '{cells[row]}' in the column '{column}' is not 0 or 1. "
                "Mend it, or name the classes' columns with data.label=a,b,c."
            )


def _says_the_same(table: Table, columns: list[str]) -> bool:
    """As a class's number and its name do."""
    rows = set(zip(*(table.columns[x] for x in columns), strict=True))
    return len(rows) > 1 and all(len(set(table.columns[x])) == len(rows) for x in columns)


def labels_in(table: Table, options: ReadOptions, taken: Collection[str | None]) -> Labels | None:
    """`taken` are the columns that have another role."""

    def of(column: str, guessed: bool = False) -> Labels:
        return Labels(f"the column '{column}'", table.columns[column], [column], guessed)

    if options.label:
        if column := column_named(table.columns, options.label):
            return of(column)
        named = [column_named(table.columns, x.strip()) or "" for x in options.label.split(",")]
        binary = all(named) and all(_is_binary(table.columns[x]) for x in named)
        return _one_hot(table, named) if binary else None
    free = [x for x in table.columns if x not in taken and x.strip()]
    binary_columns = [x for x in free if _is_binary(table.columns[x])]
    for found in (_headed(free, LABEL), _headed(free, LABEL_OR_KIN)):
        if len(found) > 1 and _says_the_same(table, found) and "label" not in map(_word, found):
            return of(min(found, key=lambda x: table.columns[x][0].isdecimal()))
        # In one-hot columns, a class may be called `target`.
        marks = set(found) <= set(binary_columns) and "label" not in map(_word, found)
        if found and not (marks and _is_one_hot(table, binary_columns)):
            return of(_only(table, found, "label", "label"))
    if free and all(x.isdecimal() for x in table.columns):  # no header
        first, *rest = free
        numbers = all(re.fullmatch(r"[-\d.]*", table.columns[x][0]) for x in rest)
        if not rest or (numbers and not table.columns[first][0].isdecimal()):
            return of(first, guessed=True)
    if len(binary_columns) > 1:
        _check_marks(table, [x for x in free if x not in binary_columns])
        return _one_hot(table, binary_columns)._replace(guessed=len(binary_columns) < len(free))
    others = [x for x in free if not is_group_heading(x) and not _headed([x], PATH_OR_ID)]
    possible = possible_labels(table, taken)
    return of(possible[0], guessed=True) if len(possible) == 1 == len(others) else None


def possible_labels(table: Table, taken: Collection[str | None]) -> list[str]:
    """Columns whose values repeat, and that are named as nothing else."""
    return [
        column
        for column, cells in table.columns.items()
        if column not in taken
        and not (is_group_heading(column) or _headed([column], NEVER_LABEL))
        and 1 < len(set(cells)) <= len(cells) / 2
    ]


def _from_lists(table: Table, first_rows: dict[str, int]) -> dict[str, str]:
    """The one label in each cell such as `['cat']`, or the one-hot `[0, 1, 0]`."""
    lists = {
        cell: [item.strip(" '\"") for item in cell[1:-1].split(",")]
        for cell in first_rows
        if cell.startswith("[") and cell.endswith("]")
    }
    lengths = set(map(len, lists.values()))
    if len(lengths) == 1 and lengths != {1} and all(map(_is_binary, lists.values())):
        lists = {
            cell: [str(place) for place, item in enumerate(items) if _mark(item)]
            for cell, items in lists.items()
        }
    for cell, items in lists.items():
        if len(items) > 1:
            raise several_labels(table.where(first_rows[cell]), cell)
    return {cell: "".join(items) for cell, items in lists.items()}


def _check_single(table: Table, first_rows: dict[str, int]) -> None:
    """`cat dog` is several labels if `cat` and `dog` are labels too. `hot dog` is one."""
    labels = first_rows.keys() - {""}
    tokens = {x: set(re.findall(r"[^|;,+/&\s]+", x)) for x in labels}
    pieces = {x: set(re.split(r"\s*[|;,]\s*", x)) for x in labels}
    uses = Counter(piece for found in pieces.values() for piece in found)
    # Tags combine freely: more labels than words, and of many lengths.
    tags = len(labels) > len(set().union(*tokens.values())) and (
        len(set(map(len, tokens.values()))) > 2
    )
    for label in sorted(labels, key=first_rows.__getitem__):
        shared = [uses[piece] > 1 for piece in pieces[label]]
        listed = len(shared) > 1 and (any(shared) if re.search("[|;]", label) else all(shared))
        listed |= len(shared) > 1 and bool(pieces[label] & labels)
        numbers = bool(re.fullmatch(r"\d+(\s+\d+)+", label)) and any(map(str.isdecimal, labels))
        if len(tokens[label]) > 1 and (tags or listed or numbers or tokens[label] <= labels):
            raise several_labels(table.where(first_rows[label]), f"'{label}'")


def cleaned(table: Table, values: list[str], options: ReadOptions) -> list[str]:
    """One spelling for each class, and the empty text where there is no label."""
    first_rows = {label: row for row, label in reversed(list(enumerate(values)))}
    unlisted = _from_lists(table, first_rows)
    spelt, spellings = {}, dict[str, str]()
    for label, row in sorted(first_rows.items(), key=lambda pair: pair[1]):
        where, text = table.where(row), unlisted.get(label, label)
        text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", text))
        first = spellings.setdefault(text.casefold(), text)
        if len(text) > 1 and first != text and not all(map(MISSING.fullmatch, (first, text))):
            raise InputError(f"{where}: is '{text}' the class '{first}'? Spell them alike.")
        spelt[label] = text
    _check_single(table, {spelt[label]: row for label, row in first_rows.items()})
    return [spelt[label] for label in values]


def group_hints(table: Table, labels: list[str], taken: Collection[str | None]) -> list[Note]:
    return [
        Note(
            f"The column '{column}' looks like a group, and is not used. If images that share a "
            f"value must not lie in two splits, use data.group={column}.",
            warning=True,
        )
        for column, cells in table.columns.items()
        if column not in taken
        and is_group_heading(column)
        and not _headed([column], f"{LABEL_OR_KIN}|.*(age|sex|gender|date)")
        and 1 < len(values := set(cells) - {""}) < sum(map(bool, cells))
        and not len(values) == len(set(labels)) == len(set(zip(cells, labels, strict=False)))
    ]
