"""CSV, TSV, JSON and JSONL files, as people and programs save them, into columns of text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer

from gda_lightning.data.sources.formats import has_image_suffix, suffix_of
from gda_lightning.data.sources.words import plain_split
from gda_lightning.errors import InputError
from gda_lightning.store.limits import MAX_MANIFEST_BYTES

SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".ndjson", ".parquet")
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
SEPARATORS = ",;\t|"
HEADER_WITHIN = 20  # rows
Rows = list[tuple[int, list[str]]]  # each with its line number
Record = dict[str, Any]


class NotAboutImages(InputError):
    """Among a folder's files, such a one is passed over."""


@dataclass
class Table:
    """Without a header, the columns are called 1, 2 and so on.

    Attributes:
        lines: Each row's line in the file, where it has lines.
        files: Where each row's image was unpacked to, if the table itself holds the images.
    """

    name: str
    columns: dict[str, list[str]]
    lines: Sequence[int] | None = None
    files: list[str] | None = None

    def where(self, row: int) -> str:
        return self.name + (f", line {self.lines[row]}" if self.lines else f", row {row}")


def as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value).strip()


def _text(file: Path, name: str) -> str:
    try:
        if file.stat().st_size > MAX_MANIFEST_BYTES:
            raise InputError(f"{name} is larger than the limit of {MAX_MANIFEST_BYTES >> 20} MB.")
        content = file.read_bytes()
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from error
    matches = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=10)
    # The library ranks by likeness to prose, which a short table is not.
    ranked = sorted(matches, key=lambda x: (x.encoding != "utf_8", x.encoding != "cp1252"))
    if (text := next((x for x in map(str, ranked) if "\0" not in x), None)) is None:
        raise InputError(f"{name} is not text in a known encoding. Save it as CSV in UTF-8.")
    return text.rstrip("\x1a")


def _separated(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    stripped = ((reader.line_num, [cell.strip().strip("\ufeff") for cell in row]) for row in reader)
    return [(line, row) for line, row in stripped if any(row)]


def _spaced(text: str) -> Rows:
    """Lines such as `my cat.jpg 3`, where the path's suffix tells where it ends."""
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        cells = line.split()
        end = next((index + 1 for index, cell in enumerate(cells) if has_image_suffix(cell)), 0)
        if 0 < end < len(cells):
            rest = cells[end:]
            worded = not any(cell.isdecimal() or plain_split(cell) for cell in rest)
            cells = [" ".join(cells[:end]), *([" ".join(rest)] if worded else rest)]
        if cells:
            rows.append((number, cells))
    return rows


def _readings(text: str) -> Iterator[Rows]:
    for separator in SEPARATORS:
        with suppress(csv.Error):
            if separator in text:
                yield _separated(text, separator)
    yield _spaced(text)


def _from_rows(name: str, header: list[str] | None, rows: Rows) -> Table:
    width = len(header) if header else max(i + 1 for i, cell in enumerate(rows[0][1]) if cell)
    rows = [(line, row) for line, row in rows if row != header and not _is_comment(row)]
    for line, row in rows:
        if any(row[width:]):
            raise InputError(
                f"{name}, line {line} has more cells than there are columns. Quote its text. "
                "If they are several labels, keep one for each image."
            )
    columns: dict[str, list[str]] = {}
    for place in range(width):
        heading = header[place] if header else str(place + 1)
        while heading in columns:
            heading += " "
        columns[heading] = [row[place] if place < len(row) else "" for _, row in rows]
    return Table(name, columns, [line for line, _ in rows])


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not any(map(has_image_suffix, row))


def _header_above(rows: Rows, first: int) -> int | None:
    """Of the rows that are shaped like the first one with an image, the topmost."""
    header, width = None, len(rows[first][1])
    for index in reversed(range(first)):
        row = rows[index][1]
        if len(row) != width or sum(map(bool, row)) < min(2, width) or _is_comment(row):
            break
        header = index
    return header


def _delimited(
    name: str, text: str, is_header: Callable[[list[str]], bool], exists: Callable[[str], bool]
) -> Table:
    readings = []
    for rows in _readings(text):
        readings.append(rows)
        for index, (_, row) in enumerate(rows[:HEADER_WITHIN]):
            if is_header(row):
                return _from_rows(name, row, rows[index + 1 :])
    lines = [(n, [x.strip(' \t"')]) for n, x in enumerate(text.splitlines(), 1) if x.strip()]
    for is_image in (exists, has_image_suffix):
        for rows in (*readings, lines):
            for index, (_, row) in enumerate(rows[:HEADER_WITHIN]):
                if (len(row) > 1 or rows is lines) and any(map(is_image, filter(None, row))):
                    if (header := _header_above(rows, index)) is None:
                        return _from_rows(name, None, rows[index:])
                    return _from_rows(name, rows[header][1], rows[header + 1 :])
    raise NotAboutImages(
        f"{name} needs a header with the columns 'path' and 'label', or data.image and "
        "data.label to name its own. No cell in its first rows names an image that is there."
    )


def _coco(content: Record) -> list[Record]:
    names = {x["id"]: x["name"] for x in content.get("categories", ())}
    labels: dict[Any, dict[Any, None]] = {x["id"]: {} for x in content["images"]}
    for annotation in content["annotations"]:
        category = annotation["category_id"]
        labels[annotation["image_id"]][names.get(category, category)] = None
    return [
        {key: x for key, x in image.items() if key != "id"} | {"label": list(labels[image["id"]])}
        for image in content["images"]
    ]


def _records(content: Any, is_image: Callable[[str], bool]) -> list[Record]:
    """One flat record for each image, from the shapes in which JSON commonly holds labels."""
    if isinstance(content, list):
        return [
            x
            if isinstance(x, dict)
            else dict(zip(("path", "label"), x if isinstance(x, list) else [x], strict=False))
            for x in content
        ]
    if {"images", "annotations"} <= content.keys():
        return _coco(content)
    if any(map(is_image, list(content)[:HEADER_WITHIN])) and not any(
        isinstance(x, list) and x and is_image(as_text(x[0])) for x in content.values()
    ):
        return [
            {**(x if isinstance(x, dict) else {"label": x}), "path": path}
            for path, x in content.items()
        ]
    nested = {key: x for key, x in content.items() if isinstance(x, list | dict) and x}
    if splits := [key for key in nested if plain_split(key)]:
        return [{**x, "split": key} for key in splits for x in _records(nested[key], is_image)]
    if {"columns", "data"} <= nested.keys():
        return [dict(zip(nested["columns"], row, strict=True)) for row in nested["data"]]
    lists = {key: list(x.values()) if isinstance(x, dict) else x for key, x in nested.items()}
    of_paths = [key for key, x in lists.items() if isinstance(x[0], str) and is_image(x[0])]
    if len(of_paths) == len(lists) > 1:
        return [{"path": path, "label": key} for key, paths in lists.items() for path in paths]
    if of_paths:
        columns = {key: x for key, x in lists.items() if len(x) == len(lists[of_paths[0]])}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return _records(max(nested.values(), key=len), is_image) if nested else []


def _json(name: str, text: str, exists: Callable[[str], bool]) -> Table:
    try:
        if re.match(r"\s*{.*}\s*[\r\n]\s*{", text):  # a record on each line
            content = [json.loads(line) for line in re.split(r"[\r\n]+", text) if line.strip()]
        else:
            content = json.loads(text)
            content = (
                [content] if isinstance(content, dict) and suffix_of(name) != ".json" else content
            )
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
    file: Path, name: str, is_header: Callable[[list[str]], bool], exists: Callable[[str], bool]
) -> Table:
    """`exists` says whether a cell names an image that is there."""
    text = _text(file, name)
    if "json" in suffix_of(name):
        return _json(name, text, exists)
    return _delimited(name, text, is_header, exists)
