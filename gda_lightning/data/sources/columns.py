"""Decides which of a table's columns hold the image, the split and the label, and reads them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from gda_lightning.data.notes import quoted
from gda_lightning.data.sources.formats import has_image_suffix
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.tables import BrokenTable, Table
from gda_lightning.data.sources.words import (
    EVERYDAY_SPLIT_WORDS,
    MAX_NAME_LENGTH,
    MISSING_VALUE,
    UNLABELLED,
    is_group_heading,
    plain_split,
    split_in,
    words,
)
from gda_lightning.errors import InputError, nearest

# These patterns match a heading in lowercase, without punctuation and without a plural s.
PATH = r"(image|img|file)?(path|file|filename)|(image|img)(name)?"
PATH_OR_ID = r"(image|img|file|photo|picture|pic)?(id|idcode|name|index|url|path|file|filename)?"
LABEL = r"(class)?label(name)?|class(name)?|category|target"
LIKELY_LABEL = (
    r"(class|label|category|target)(id|idx|index|name|num|number)|y|gt|groundtruth|tag|choice"
    r"|diagnosi|dx|specie|breed|finding(label)?|finelabel|classe|clase|klasse|etiqueta"
)
NEVER_LABEL = rf"{PATH_OR_ID}|width|height|.*(date|time|timestamp)"
SPLIT = r"split|set|subset|partition"
MASK = r"(mask|seg|segmentation)(path|file|filename|name)?"

SPLIT_FLAG = r"(?:is|for|in)_(\w+?)(?:_image|_img|_set)?"
FLAG_WORDS = {"true": True, "yes": True, "false": False, "no": False, "": False}
CELLS_SAMPLED = 40


class Labels(NamedTuple):
    """A table's labels, and the one column or the one-hot columns that they came from."""

    values: list[str]
    columns: list[str]
    is_guessed: bool = False


def _simplified(heading: str) -> str:
    return re.sub(r"[\W_]|(?<!s)s$", "", heading[:MAX_NAME_LENGTH].lower().strip())


def _matching(headings: Collection[str], pattern: str) -> list[str]:
    return [x for x in headings if _simplified(x) and re.fullmatch(pattern, _simplified(x))]


def column_named(headings: Collection[str], name: str | None) -> str | None:
    """Find a heading as the user typed it, in any letter case."""
    if name is None or name in headings:
        return name
    return next((heading for heading in headings if heading.casefold() == name.casefold()), None)


def is_header(row: list[str], options: ReadOptions) -> bool:
    image = column_named(row, options.image) or _matching(row, f"{PATH}|{PATH_OR_ID}")
    label = column_named(row, options.label) or _matching(row, f"{LABEL}|{LIKELY_LABEL}")
    return bool(image and label) and not any(map(has_image_suffix, row))


def _only_one(table: Table, candidates: list[str], role: str, key: str) -> str:
    best = [heading for heading in candidates if _simplified(heading) == role] or candidates
    if len(best) > 1:
        names = " and ".join(repr(heading.strip()) for heading in best)
        raise InputError(f"{table.name}: both {names} could hold the {role}. Set {key}.")
    return best[0]


def image_column(table: Table, options: ReadOptions, exists: Callable[[str], bool]) -> str:
    key = options.key("image")
    if options.image:
        if column := column_named(table.columns, options.image):
            return column
        raise InputError(
            f"{table.name} has no column '{options.image}' for {key}. "
            f"Did you mean '{nearest(options.image, table.columns or ['path'])}'?"
        )

    def most_cells(column: str, test: Callable[[str], bool]) -> bool:
        cells = table.columns[column]
        sample = set(cells[:: max(1, len(cells) // CELLS_SAMPLED)]) - {""}
        return 2 * sum(map(test, sample)) > max(1, min(len(cells), CELLS_SAMPLED))

    named_as_path = _matching(table.columns, PATH)
    if len(named_as_path) == 1:
        return named_as_path[0]
    others = [x for x in table.columns if not re.search(r"(?i)mask|seg|^$|unnamed", x)]
    with_suffix = [column for column in others if most_cells(column, has_image_suffix)]
    named_as_id = _matching(others, PATH_OR_ID)
    for candidates in (named_as_path, with_suffix, named_as_id, others):
        if existing := [column for column in candidates if most_cells(column, exists)]:
            about_images = _matching(existing, "(image|img|file).*")
            if candidates is not named_as_path and len(about_images) == 1:
                return about_images[0]
            return _only_one(table, existing, "path", key)
    if candidates := named_as_path or with_suffix or named_as_id:
        return _only_one(table, candidates, "path", key)
    raise InputError(
        f"{table.name} needs the columns 'path' and 'label', and none of its own "
        f"({quoted(table.columns, 8)}) names images that are there. Set {key}."
    )


def mask_column(table: Table) -> str | None:
    """Find the column of the masks' paths. A yes-or-no column called `mask` is none."""
    columns = _matching(table.columns, MASK)
    return next((x for x in columns if any(map(has_image_suffix, table.columns[x]))), None)


@lru_cache(256)
def _as_flag(cell: str) -> bool | None:
    """Read yes or no, however a spreadsheet spells them. Anything else gives None."""
    if cell.lower() in FLAG_WORDS:
        return FLAG_WORDS[cell.lower()]
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return bool(value) if value in (0, 1) else None


def _are_flags(cells: Collection[str]) -> bool:
    return any(cells) and all(_as_flag(cell) is not None for cell in set(cells))


def _flagged_split(heading: str) -> str | None:
    """Return the split that a yes-or-no column such as `is_test` would mark."""
    match = re.fullmatch(SPLIT_FLAG, "_".join(words(heading)))
    return plain_split(match[1] if match else heading)


def _names_splits(cells: list[str]) -> bool:
    values = set(cells) - {""}
    splits = [split_in(value)[0] for value in values] if len(values) < 10 else []
    return "train" in splits and 2 * sum(map(bool, splits)) > len(splits)


def _check_split_flag(table: Table, column: str, options: ReadOptions) -> None:
    """Refuse a flag that may be about something else, as `valid` may be about quality."""
    marked = sum(map(bool, map(_as_flag, table.columns[column])))
    holds_out_most = _flagged_split(column) != "train" and 2 * marked > len(table.columns[column])
    if holds_out_most or column.lower() in EVERYDAY_SPLIT_WORDS:
        key = options.key("split")
        raise BrokenTable(
            f"{table.name}: the column '{column}' may or may not mark the {_flagged_split(column)} "
            f"images. If it does, use {key}={column}. If not, {key}=folder keeps only the splits "
            f"that folders and tables are named after, and {key}=none splits all images afresh."
        )


def split_column(table: Table, options: ReadOptions) -> str | None:
    """Find the column of the splits. With `split=none`, it only tells files of one name apart."""
    if options.split not in (None, "none"):
        return column_named(table.columns, options.split)
    with_a_role = [options.image, options.group, *(options.label or "").split(",")]
    free = [column for column in table.columns if column not in with_a_role]
    unnamed = [column for column in free if not _matching([column], LABEL)]
    candidates = _matching(free, SPLIT) or [x for x in unnamed if _names_splits(table.columns[x])]
    if options.split == "none":
        return min(candidates, default=None)
    if not candidates:
        for column in unnamed:
            is_a_vehicle = column.lower() == "train" and len(free) >= 4  # It is among classes.
            names_a_split = _flagged_split(column) not in (None, UNLABELLED) and not is_a_vehicle
            if names_a_split and _are_flags(table.columns[column]):
                _check_split_flag(table, column, options)
                candidates.append(column)
    return (
        _only_one(table, sorted(candidates), "split", options.key("split")) if candidates else None
    )


def splits_in(table: Table, column: str, options: ReadOptions) -> list[str | None]:
    cells, flagged = table.columns[column], _flagged_split(column)
    if flagged and _are_flags(cells):
        unflagged = "test" if flagged == "train" else "train"
        return [flagged if _as_flag(cell) else unflagged for cell in cells]
    splits = [split_in(cell)[0] for cell in cells]
    if None in splits and options.split != "none":
        row, key = splits.index(None), options.key("split")
        fault = f": the split '{cells[row]}' is not train, val or test"
        # A column such as `set` may be about something else, if it names no split at all.
        raise (BrokenTable if any(splits) else InputError)(
            f"{table.where(row)}{fault if cells[row] else ' has no split'}. Correct the column "
            f"'{column}', name another with {key}, or split afresh with {key}=none."
        )
    return splits


def several_labels(where: str, labels: str, options: ReadOptions) -> InputError:
    return InputError(
        f"{where} gives one image several labels: {labels}. Multi-label sets are not supported: "
        f"keep one label for each image, or name one yes-or-no column with {options.key('label')}."
    )


def _marked_columns(table: Table, columns: list[str]) -> list[list[str]]:
    """List, for each row, the yes-or-no columns that say yes."""
    rows = zip(*(table.columns[column] for column in columns), strict=True)
    return [
        [x.strip() for x, cell in zip(columns, row, strict=True) if _as_flag(cell)] for row in rows
    ]


def _one_hot_values(table: Table, columns: list[str], options: ReadOptions) -> list[str]:
    marked = _marked_columns(table, columns)
    for row, names in enumerate(marked):
        if len(names) > 1:
            raise several_labels(table.where(row), quoted(names), options)
    return ["".join(names) for names in marked]


def _check_no_stray_cell(table: Table, columns: list[str], options: ReadOptions) -> None:
    """One stray cell must not take a whole class out of the one-hot columns."""
    for column in columns:
        cells = table.columns[column]
        flags = list(map(_as_flag, cells))
        if {False, True} <= set(flags) and 0 < 4 * flags.count(None) <= len(flags):
            row = flags.index(None)
            raise InputError(
                f"{table.where(row)}: '{cells[row]}' in the column '{column}' is not 0 or 1. "
                f"Correct it, or name the classes' columns with {options.key('label')}=a,b,c."
            )


def _unnamed_one_hot(
    table: Table, flags: list[str], free: list[str], options: ReadOptions
) -> Labels:
    """Take yes-or-no columns as classes only if they mark each row once and have no rival."""
    others = [column for column in free if column not in flags]
    _check_no_stray_cell(table, others, options)
    values = _one_hot_values(table, flags, options)
    rivals = [
        column
        for column in possible_label_columns(table, others)
        if any(
            cell[:1].isalpha() and not MISSING_VALUE.fullmatch(cell)
            for cell in table.columns[column]
        )
    ]
    doubt = None
    if any(values) and not all(values):
        doubt = f"{table.where(values.index(''))} has none of them"
    elif rivals and len(flags) == 2:  # Any yes-or-no property can be written as two columns.
        doubt = f"{quoted(rivals)} may hold the classes instead"
    if doubt:
        key = options.key("label")
        raise InputError(
            f"{table.name}: the yes-or-no columns {quoted(flags)} may not be the classes, as "
            f"{doubt}. Name the label's column with {key}, or one-hot columns with {key}=a,b,c."
        )
    return Labels(values, flags, is_guessed=bool(others) or len(flags) == 2)


def _say_the_same(table: Table, columns: list[str]) -> bool:
    """Tell whether the columns sort the rows alike, as a class's number and its name do."""
    rows = set(zip(*(table.columns[column] for column in columns), strict=True))
    return len(rows) > 1 and all(len(set(table.columns[x])) == len(rows) for x in columns)


def possible_label_columns(table: Table, columns: Collection[str]) -> list[str]:
    """Return the columns whose values repeat, and that are named as nothing else."""
    return [
        column
        for column in columns
        if 1 < len(set(table.columns[column])) <= len(table.columns[column]) / 2
        and not (is_group_heading(column) or _matching([column], NEVER_LABEL))
    ]


def _find_labels(table: Table, options: ReadOptions, free: list[str]) -> Labels | None:
    def of(column: str, is_guessed: bool = False) -> Labels:
        return Labels(table.columns[column], [column], is_guessed)

    if options.label:
        if column := column_named(table.columns, options.label):
            return of(column)
        named = [column_named(table.columns, x.strip()) or "" for x in options.label.split(",")]
        if all(named) and all(_are_flags(table.columns[column]) for column in named):
            return Labels(_one_hot_values(table, named, options), named)
        return None
    flags = [column for column in free if _are_flags(table.columns[column])]
    for candidates in (_matching(free, LABEL), _matching(free, LIKELY_LABEL)):
        if "label" not in map(_simplified, candidates):
            if len(candidates) > 1 and _say_the_same(table, candidates):
                return of(min(candidates, key=lambda column: table.columns[column][0].isdecimal()))
            may_be_a_class = candidates and set(candidates) <= set(flags) and len(flags) > 2
            if may_be_a_class and all(len(names) == 1 for names in _marked_columns(table, flags)):
                continue  # One of the one-hot classes is called `target`, or the like.
        if candidates:
            return of(_only_one(table, candidates, "label", options.key("label")))
    if free and not table.has_header:
        first, *others = (table.columns[column][0] for column in free)
        has_only_a_box = not first.isdecimal() and all(re.fullmatch(r"[-\d.]*", x) for x in others)
        if not others or has_only_a_box:
            return of(free[0], is_guessed=True)
    if len(flags) > 1:
        return _unnamed_one_hot(table, flags, free, options)
    left = [x for x in free if not is_group_heading(x) and not _matching([x], PATH_OR_ID)]
    possible = possible_label_columns(table, free)
    return of(possible[0], is_guessed=True) if len(possible) == 1 == len(left) else None


def _from_lists(table: Table, first_rows: dict[str, int], options: ReadOptions) -> dict[str, str]:
    """Return the one label in each cell such as `['cat']`, or the one-hot `[0, 1, 0]`."""
    lists = {
        cell: [item.strip(" '\"") for item in cell[1:-1].split(",")]
        for cell in first_rows
        if cell.startswith("[") and cell.endswith("]")
    }
    lengths = set(map(len, lists.values()))
    if len(lengths) == 1 and lengths != {1} and all(map(_are_flags, lists.values())):
        lists = {
            cell: [str(index) for index, item in enumerate(items) if _as_flag(item)]
            for cell, items in lists.items()
        }
    for cell, items in lists.items():
        if len(items) > 1:
            raise several_labels(table.where(first_rows[cell]), cell, options)
    return {cell: "".join(items) for cell, items in lists.items()}


def _first_label_of_several(labels: list[str], is_called_tags: bool) -> str | None:
    """Find a cell that holds several labels. `cat dog` does, if `cat` and `dog` are labels too."""
    known = set(labels)
    tokens = {label: frozenset(re.findall(r"[^|;,+/&\s]+", label)) for label in labels}
    pieces = {label: {piece.strip() for piece in re.split("[|;,]", label)} for label in labels}
    token_uses = Counter(token for found in tokens.values() for token in found)
    piece_uses = Counter(piece for found in pieces.values() for piece in found)
    orders = Counter(tuple(sorted(label.split())) for label in labels)
    # Tags combine freely, into more labels than there are words, and of many lengths.
    are_tags = len(labels) > len(token_uses) and len(set(map(len, tokens.values()))) > 2
    has_numbers = any(map(str.isdecimal, labels))
    for label in labels:
        if len(tokens[label]) <= 1:
            continue
        is_shared = [piece_uses[piece] > 1 for piece in pieces[label]]
        is_listed = len(pieces[label]) > 1 and (
            (any(is_shared) if re.search("[|;]", label) else all(is_shared))
            or bool(pieces[label] & known)
        )
        is_reordered = orders[tuple(sorted(label.split()))] > 1
        shares_a_tag = is_called_tags and any(token_uses[token] > 1 for token in tokens[label])
        lists_numbers = has_numbers and all(map(str.isdecimal, label.split()))
        if any(
            [are_tags, is_listed, is_reordered, shares_a_tag, lists_numbers, tokens[label] <= known]
        ):
            return label
    return None


def labels_in(table: Table, options: ReadOptions, free: list[str]) -> Labels | None:
    """Read the labels, with one spelling for each class. `free` are the columns without a role."""
    labels = _find_labels(table, options, [column for column in free if column.strip()])
    if labels is None:
        return None
    first_rows: dict[str, int] = {}
    for row, cell in enumerate(labels.values):
        first_rows.setdefault(cell, row)
    unlisted = _from_lists(table, first_rows, options)
    label_of, row_of, first_spelling = {}, dict[str, int](), dict[str, str]()
    for cell, row in first_rows.items():
        if len(cell) > MAX_NAME_LENGTH and cell not in unlisted:
            raise InputError(
                f"{table.where(row)}: {len(cell):,} characters are too many for a label."
            )
        label = unicodedata.normalize("NFC", unlisted.get(cell, cell))
        label = re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)
        first = first_spelling.setdefault(label.casefold(), label)
        both_missing = MISSING_VALUE.fullmatch(first) and MISSING_VALUE.fullmatch(label)
        if len(label) > 1 and first != label and not both_missing:
            raise InputError(
                f"{table.where(row)}: is '{label}' the class '{first}'? Spell them alike."
            )
        label_of[cell] = label
        row_of.setdefault(label, row)
    is_called_tags = not options.label and labels.columns[0].lower() == "tags"
    if several := _first_label_of_several(list(filter(None, row_of)), is_called_tags):
        raise several_labels(table.where(row_of[several]), f"'{several}'", options)
    return labels._replace(values=[label_of[cell] for cell in labels.values])
