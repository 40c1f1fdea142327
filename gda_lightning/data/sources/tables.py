"""Reads CSV, TSV, JSON and JSONL files, as people and programs save them, into columns of text."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count
from pathlib import Path
from typing import Any, NamedTuple

from gda_lightning.data.sources.formats import has_image_suffix, suffix_of
from gda_lightning.data.sources.words import plain_split
from gda_lightning.errors import InputError
from gda_lightning.store.limits import MAX_MANIFEST_BYTES

SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".ndjson", ".parquet")
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp1251", "cp932", "cp949", "gb18030"),
)
SEPARATORS = ",;\t|"
MAX_ROWS_ABOVE_DATA = 20
# A spreadsheet may save 16,384 columns. Past this many, the empty ones are dropped.
MAX_EMPTY_COLUMNS = 64
Record = dict[str, Any]
CellTest = Callable[[str], bool]


class NotAboutImages(InputError):
    """A file lists no images. Among a folder's files, it is passed over."""


class BrokenTable(InputError):
    """A table lists the images, but would lose rows or splits. It is never passed over."""


@dataclass
class Table:
    """Columns of text by their headings. Without a header, those are 1, 2 and so on.

    Attributes:
        lines: The line on which each row starts, if the file has lines.
        files: Where each row's image was unpacked to, if the table itself holds the images.
    """

    name: str
    columns: dict[str, list[str]]
    lines: Sequence[int] | None = None
    files: list[str] | None = None

    @property
    def has_header(self) -> bool:
        return not all(map(str.isdecimal, self.columns))

    def where(self, row: int) -> str:
        return self.name + (f", line {self.lines[row]}" if self.lines else f", row {row}")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value).strip()


def _read_text(file: Path, name: str) -> str:
    import chardet

    try:
        if file.stat().st_size > MAX_MANIFEST_BYTES:
            raise InputError(f"{name} is larger than the limit of {MAX_MANIFEST_BYTES >> 20} MB.")
        content = file.read_bytes()
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from error
    detected = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)
    try:
        return content.decode(detected["encoding"] or "").rstrip("\x1a")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{name} is not text in a known encoding. Save it as UTF-8.") from error


def _separated_rows(text: str, separator: str) -> list[_Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_MANIFEST_BYTES))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    for cells in reader:
        if len(cells) > MAX_EMPTY_COLUMNS:
            del cells[max(MAX_EMPTY_COLUMNS, *compress(count(1), cells), 0) :]
        cells = [cell.strip().strip("\ufeff") for cell in cells]
        if any(cells):
            rows.append(_Row(line, cells))
        line = reader.line_num + 1
    return rows


def _spaced_rows(text: str) -> list[_Row]:
    """Read lines such as `my cat.jpg 3`, where the path's suffix tells where it ends."""
    rows = []
    for line, content in enumerate(text.splitlines(), 1):
        cells = content.split()
        end = next((index + 1 for index, cell in enumerate(cells) if has_image_suffix(cell)), 0)
        if 0 < end < len(cells):
            rest = cells[end:]
            if not any(cell.isdecimal() or plain_split(cell) for cell in rest):
                rest = [" ".join(rest)]  # These are the words of one label.
            cells = [" ".join(cells[:end]), *rest]
        if cells:
            rows.append(_Row(line, cells))
    return rows


def _ways_to_read(text: str) -> Iterator[list[_Row]]:
    for separator in SEPARATORS:
        if separator in text:
            yield _separated_rows(text, separator)
    yield _spaced_rows(text)


def _check_quotes(name: str, rows: list[_Row], is_image: CellTest) -> None:
    """Refuse a cell of several lines that names images: a stray quote has swallowed their rows."""
    for row in rows:
        for cell in row.cells:
            if "\n" in cell or "\r" in cell:
                later_lines = cell.splitlines()[1:]
                pieces = (re.split(f"[{SEPARATORS}]", line) for line in later_lines)
                if any(is_image(piece.strip(' "')) for line in pieces for piece in line):
                    raise BrokenTable(
                        f"{name}, line {row.line} opens a quote that it does not close, so the "
                        "next rows would be read as part of one cell. Close the quote or remove it."
                    )


def _is_comment(cells: list[str], is_image: CellTest) -> bool:
    return cells[0].startswith("#") and not any(map(is_image, cells))


def _table_of(name: str, header: _Row | None, rows: list[_Row], is_image: CellTest) -> Table:
    _check_quotes(name, [header, *rows] if header else rows, is_image)
    if header:
        headings = header.cells
        rows = [row for row in rows if row.cells != headings]  # Joined files repeat their header.
    else:
        headings = [str(number) for number in range(1, 1 + max(compress(count(1), rows[0].cells)))]
    rows = [row for row in rows if not _is_comment(row.cells, is_image)]
    filled: set[int] = set()
    for row in rows:
        if any(row.cells[len(headings) :]):
            raise InputError(
                f"{name}, line {row.line} has more cells than there are columns. Quote its text. "
                "If they are several labels, keep one for each image."
            )
        filled.update(compress(count(), row.cells))
    columns, repeats = {}, Counter[str]()
    for index, heading in enumerate(headings):
        if index in filled or index < MAX_EMPTY_COLUMNS:
            column = [cells[index] if index < len(cells) else "" for _, cells in rows]
            columns[heading + " " * repeats[heading]] = column
            repeats[heading] += 1
    return Table(name, columns, [row.line for row in rows])


def _header_above(rows: list[_Row], first_with_image: int) -> int | None:
    """Find the header among the rows above the first image that are shaped like the data.

    It is the topmost, since the lower ones may list missing files. Only a row of merged cells,
    which leaves gaps, lies above it.
    """
    data = rows[first_with_image].cells[:MAX_EMPTY_COLUMNS]
    candidates, without_gaps = [], []
    for index in reversed(range(first_with_image)):
        cells = rows[index].cells[:MAX_EMPTY_COLUMNS]
        is_title = len(cells) != len(data) or sum(map(bool, cells)) < min(2, len(data))
        if is_title or _is_comment(cells, has_image_suffix):
            break
        candidates.append(index)
        if all(compress(cells[1:], data[1:])):  # The index column of pandas has no heading.
            without_gaps.append(index)
    return min(without_gaps or candidates, default=None)


def _read_delimited(
    name: str, text: str, is_header: Callable[[list[str]], bool], exists: CellTest
) -> Table:
    """Take the first separator that shows a known header or, failing that, names an image."""

    def is_image(cell: str) -> bool:
        return has_image_suffix(cell) or exists(cell)

    ways = []
    for rows in _ways_to_read(text):
        ways.append(rows)
        for index, row in enumerate(rows[:MAX_ROWS_ABOVE_DATA]):
            if is_header(row.cells):
                return _table_of(name, row, rows[index + 1 :], is_image)
    lines = enumerate(text.splitlines(), 1)
    one_column = [_Row(line, [content.strip(' \t"')]) for line, content in lines if content.strip()]
    for names_an_image in (exists, has_image_suffix):
        for rows in (*ways, one_column):
            for index, (_, cells) in enumerate(rows[:MAX_ROWS_ABOVE_DATA]):
                if (len(cells) > 1 or rows is one_column) and any(map(names_an_image, cells)):
                    header = _header_above(rows, index)
                    if header is None:
                        return _table_of(name, None, rows[index:], is_image)
                    return _table_of(name, rows[header], rows[header + 1 :], is_image)
    raise NotAboutImages(
        f"{name} needs a header with the columns 'path' and 'label'. No cell in its first rows "
        "names an image that is there."
    )


def _coco_records(content: Record) -> list[Record]:
    names = {category["id"]: category["name"] for category in content.get("categories", ())}
    labels: dict[Any, dict[Any, None]] = {image["id"]: {} for image in content["images"]}
    for annotation in content["annotations"]:
        category = annotation["category_id"]
        labels[annotation["image_id"]][names.get(category, category)] = None
    return [
        {key: value for key, value in image.items() if key != "id"}
        | {"label": list(labels[image["id"]])}
        for image in content["images"]
    ]


def _record_of(item: Any) -> Record:
    if isinstance(item, dict):
        return item
    return dict(zip(("path", "label"), item if isinstance(item, list) else [item], strict=False))


def _records(content: Any, is_image: CellTest) -> list[Record]:
    """Make one flat record for each image, from the shapes in which JSON commonly holds labels."""
    if isinstance(content, list):
        return list(map(_record_of, content))
    if {"images", "annotations"} <= content.keys():
        return _coco_records(content)
    lists_images = any(
        isinstance(x, list) and x and is_image(as_text(x[0])) for x in content.values()
    )
    if not lists_images and any(map(is_image, list(content)[:MAX_ROWS_ABOVE_DATA])):
        return [
            {**(value if isinstance(value, dict) else {"label": value}), "path": path}
            for path, value in content.items()
        ]
    nested = {key: x for key, x in content.items() if isinstance(x, list | dict) and x}
    if splits := [key for key in nested if plain_split(key)]:
        return [{**x, "split": key} for key in splits for x in _records(nested[key], is_image)]
    if {"columns", "data"} <= nested.keys():  # This is the "split" orientation of pandas.
        return [dict(zip(nested["columns"], row, strict=True)) for row in nested["data"]]
    lists = {key: list(x.values()) if isinstance(x, dict) else x for key, x in nested.items()}
    path_keys = [key for key, x in lists.items() if isinstance(x[0], str) and is_image(x[0])]
    if len(path_keys) == len(lists) > 1:  # Each class lists its files.
        return [{"path": path, "label": key} for key, paths in lists.items() for path in paths]
    if path_keys:  # Each key is a column.
        columns = {key: x for key, x in lists.items() if len(x) == len(lists[path_keys[0]])}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return _records(max(nested.values(), key=len), is_image) if nested else []


def _read_json(name: str, text: str, exists: CellTest) -> Table:
    lines = [line.strip() for line in re.split(r"[\r\n]+", text) if line.strip()]
    first_line = lines[0] if lines else ""
    has_record_per_line = first_line.startswith("{") and first_line.endswith("}")
    try:
        if has_record_per_line and len(lines) > 1 and lines[1].startswith("{"):
            content = list(map(json.loads, lines))
        else:
            content = json.loads(text)
            if isinstance(content, dict) and suffix_of(name) != ".json":
                content = [content]
        records = _records(content, lambda cell: has_image_suffix(cell) or exists(cell))
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 30) : error.pos + 30]
        raise InputError(f"{name} is not valid JSON: {error.msg}, near {near!r}.") from error
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise NotAboutImages(
            f"{name} holds no labels in a known form. Use records with 'path' and 'label'."
        ) from error
    keys = dict.fromkeys(key for record in records for key in record)
    return Table(name, {str(key): [as_text(x.get(key)) for x in records] for key in keys})


def read_text_table(
    file: Path, name: str, is_header: Callable[[list[str]], bool], exists: CellTest
) -> Table:
    """Read a table in any text format. `exists` tells whether a cell names an image on disk."""
    text = _read_text(file, name)
    if "json" in suffix_of(name):
        return _read_json(name, text, exists)
    return _read_delimited(name, text, is_header, exists)
