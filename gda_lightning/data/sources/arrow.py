"""Parquet files and Hugging Face data sets. Images inside them are unpacked into the cache."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from gda_lightning.data.notes import quoted
from gda_lightning.data.sources.archives import written_once
from gda_lightning.data.sources.tables import Table, as_text
from gda_lightning.data.sources.walking import identity
from gda_lightning.errors import InputError, import_extra
from gda_lightning.store import limits
from gda_lightning.store.files import digest

ROWS_AT_ONCE = 64
STORED_PATH = "(path of the image)"  # the column for the name that an image had when it was packed


def _image_column(schema: Any, name: str, chosen: str | None) -> str | None:
    found = [
        field.name
        for field in schema
        if str(field.type).endswith("binary") or "bytes: " in str(field.type).partition("list")[0]
    ]
    if chosen in schema.names:
        return chosen if chosen in found else None
    if len(found) > 1 and "image" not in found:
        raise InputError(f"{name}: {quoted(found)} all hold images. Choose one with data.image.")
    return "image" if "image" in found else next(iter(found), None)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Hugging Face stores a class as its number, and the names beside the table."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features") or {}
    return {key: x["names"] for key, x in features.items() if isinstance(x, dict) and "names" in x}


def _unpack(schema: Any, batches: Iterable[Any], column: str | None, folder: Path) -> Any:
    names, files = _class_names(schema), list[str]()
    columns: dict[str, list[str]] = defaultdict(list)
    plain = [x.name for x in schema if x.name != column and "binary" not in str(x.type)]
    for batch in batches:
        limits.check_free_space(folder, batch.nbytes, "the next images", "Free some space")
        for key in plain:
            values = batch[key].to_pylist()
            if key in names:
                values = [None if x is None or x < 0 else names[key][x] for x in values]
            columns[key] += map(as_text, values)
        for cell in batch[column].to_pylist() if column else ():
            image = cell if isinstance(cell, dict) else {"bytes": cell}
            columns[STORED_PATH].append(image.get("path") or "")
            if image["bytes"] is None and image.get("path"):
                files.append(image["path"])
            else:
                (file := folder / str(len(files))).write_bytes(image["bytes"] or b"")
                files.append(str(file.absolute()))
    return columns, files if column else None


def _table(
    name: str,
    stamp: object,
    schema: Any,
    batches: Callable[[], Iterable[Any]],
    cache: Path,
    image: str | None,
) -> Table:
    column = _image_column(schema, name, image)
    folder = cache / "unpacked" / digest(stamp, column, str(cache.absolute()))
    columns, files = written_once(folder, lambda x: _unpack(schema, batches(), column, x))
    return Table(name, columns, files=files)


def read_parquet(file: Path, name: str, cache: Path, image: str | None) -> Table:
    import pyarrow
    from pyarrow import parquet

    try:
        opened = parquet.ParquetFile(file, buffer_size=2**20)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from error
    with opened:
        groups = map(opened.metadata.row_group, range(opened.num_row_groups))
        if sum(x.total_byte_size for x in groups) > limits.max_unpacked_bytes(file.stat().st_size):
            raise InputError(
                f"{name} expands more than the limit of {limits.MAX_COMPRESSION_RATIO} times."
            )

        def batches() -> Iterable[Any]:
            try:
                yield from opened.iter_batches(ROWS_AT_ONCE)
            except (pyarrow.ArrowException, OSError) as error:
                raise InputError(f"{name} cannot be read as Parquet: {error}") from error

        try:
            table = _table(name, identity(file), opened.schema_arrow, batches, cache, image)
        except (LookupError, TypeError, json.JSONDecodeError) as error:
            raise InputError(f"{name} does not hold what its header says: {error!r}.") from error
    table.files = table.files and [str(file.parent / x) for x in table.files]
    return table


@lru_cache(1)  # A command reads its data several times, and each load asks the Hub.
def _load(name: str, cache: Path) -> Any:
    datasets = import_extra("datasets", "data.hub")
    repository, _, configuration = name.partition(":")
    try:
        return datasets.load_dataset(repository, configuration or None, cache_dir=str(cache))
    except Exception as error:  # The library's errors have no common base.
        raise InputError(
            f"data.hub={name} cannot be loaded: {error}\nName a configuration as owner/name:its_"
            "name. With a copy of its files at hand, give their folder as data.path."
        ) from error


def read_hub(name: str, cache: Path, image: str | None) -> dict[str, Table]:
    """By the data set's own names for its splits."""
    tables = {}
    for split, rows in _load(name, (cache / "hub").absolute()).items():
        stamp = [identity(file["filename"]) for file in rows.cache_files]
        batches = rows.with_format("arrow").iter(ROWS_AT_ONCE)
        schema = rows.features.arrow_schema
        tables[str(split)] = _table(
            f"{name}/{split}", stamp, schema, batches.__iter__, cache, image
        )
    return tables
