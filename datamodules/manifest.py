"""A table of image paths and labels, as people and spreadsheets save it."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from gda_lightning.datamodules.folders import EXTENSIONS, SPLIT_NAMES, Listing
from gda_lightning.errors import InputError
from gda_lightning.files.limits import LARGEST_MANIFEST

SUFFIXES = (".csv", ".tsv", ".txt")
SEPARATORS = ",;\t|"
HEADER_WITHIN = 20  # rows
HEADINGS = {
    "path": re.compile(r"(image|img|file)?(path|file|filename)|(image|img)(name)?"),
    "label": re.compile(r"(class)?label(name)?|class(name)?|category|target"),
    "split": re.compile(r"split|set|subset|partition"),
}
Rows = list[tuple[int, list[str]]]  # each with its line number


def _text(file: Path) -> str:
    if file.stat().st_size > LARGEST_MANIFEST:
        raise InputError(f"{file} is larger than the limit of {LARGEST_MANIFEST >> 20} MB.")
    content = file.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif 0 in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            if "\0" not in (text := content.decode(encoding)):
                return text.rstrip("\x1a")
        except UnicodeDecodeError:
            continue
    raise InputError(f"{file} is not text in a known encoding. Save it as CSV in UTF-8.")


def _rows(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    stripped = ((reader.line_num, [cell.strip().strip("\ufeff") for cell in row]) for row in reader)
    return [(line, row) for line, row in stripped if any(row)]


def _is_image(cell: str) -> bool:
    return Path(cell).suffix.lower() in EXTENSIONS


def _named_columns(row: list[str], file: Path) -> dict[str, int] | None:
    words = [re.sub(r"[\W_]", "", cell.lower()).removesuffix("s") for cell in row]
    words = [word + "s" if word == "clas" else word for word in words]
    found = {
        role: [place for place, word in enumerate(words) if pattern.fullmatch(word)]
        for role, pattern in HEADINGS.items()
    }
    if not found["path"] or not found["label"]:
        return None
    for role, places in found.items():
        exact = [place for place in places if words[place] == role]
        if len(exact or places) > 1:
            names = " and ".join(repr(row[place]) for place in places)
            raise InputError(f"{file}: both {names} could hold the {role}. Name one '{role}'.")
        found[role] = exact or places
    return {role: places[0] for role, places in found.items() if places}


def _tables(file: Path) -> Iterator[tuple[dict[str, int], list[str] | None, Rows]]:
    """Readings of the file, the likeliest first: the columns, the header and the rows."""
    text, readings = _text(file), []
    for separator in SEPARATORS:
        try:
            readings.append(rows := _rows(text, separator))
        except csv.Error:
            continue
        for index, (_, row) in enumerate(rows[:HEADER_WITHIN]):
            if columns := _named_columns(row, file):
                yield columns, row, rows[index + 1 :]
    for rows in readings:
        if rows and len(first := rows[0][1]) == 2 and sum(map(_is_image, first)) == 1:
            place = int(_is_image(first[1]))
            yield {"path": place, "label": 1 - place}, None, rows


def read_manifest(file: Path) -> Listing:
    """Paths are relative to the file's folder."""
    if not (table := next(_tables(file), None)):
        raise InputError(f"{file} needs a header with the columns 'path' and 'label'.")
    columns, header, rows = table
    listed: dict[str, dict[Path, str]] = {}
    spellings: dict[str, str] = {}
    for line, row in rows:
        if row == header:
            continue
        where = f"{file}, line {line}"
        if any(row[len(header) if header else 2 :]):
            raise InputError(f"{where} has more cells than there are columns. Quote its text.")
        cells = {role: row[place] if place < len(row) else "" for role, place in columns.items()}
        if empty := [role for role, cell in cells.items() if not cell]:
            raise InputError(f"{where} has no {empty[0]}: {row}.")
        if (split := SPLIT_NAMES.get(cells.get("split", "train").lower())) is None:
            raise InputError(f"{where}: the split '{cells['split']}' is not train, val or test.")
        label = re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", cells["label"]))
        if (first := spellings.setdefault(label.casefold(), label)) != label:
            raise InputError(f"{where}: is '{label}' the class '{first}'? Spell them alike.")
        path = file.parent / cells["path"].replace("\\", "/")
        if (other := listed.setdefault(split, {}).setdefault(path, label)) != label:
            raise InputError(f"{where}: {cells['path']} is labelled both '{other}' and '{label}'.")
    if "train" not in listed:
        raise InputError(f"{file} lists no training images.")
    return {split: list(entries.items()) for split, entries in listed.items()}
