"""Reads Parquet files and Hugging Face data sets. Images inside them are unpacked to the cache."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from gda_lightning.data.notes import quoted
from gda_lightning.data.sources.archives import written_once
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.sources.tables import Table, as_text
from gda_lightning.data.sources.walking import identity
from gda_lightning.errors import InputError, import_extra
from gda_lightning.store import limits
from gda_lightning.store.files import digest

BATCH_SIZE = 64
STORED_PATH = (
    "(path of the image)"  # This column has the name that an image had when it was packed.
)


def _image_column(schema: Any, name: str, options: ReadOptions) -> str | None:
    """Find the column that holds the images' bytes, if there is one."""
    candidates = [
        field.name
        for field in schema
        if str(field.type).endswith("binary") or "bytes: " in str(field.type).partition("list")[0]
    ]
    if options.image in schema.names:
        return options.image if options.image in candidates else None
    if len(candidates) > 1 and "image" not in candidates:
        raise InputError(
            f"{name}: {quoted(candidates)} all hold images. Choose one with {options.key('image')}."
        )
    return "image" if "image" in candidates else next(iter(candidates), None)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Hugging Face stores a class as its number, and the names in the table's metadata."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features") or {}
    return {key: x["names"] for key, x in features.items() if isinstance(x, dict) and "names" in x}


def _unpack(schema: Any, batches: Iterable[Any], image_column: str | None, folder: Path) -> Any:
    """Write the images into `folder`. Return the other columns as text, and the images' files."""
    class_names, files = _class_names(schema), list[str]()
    columns: dict[str, list[str]] = defaultdict(list)
    others = [x.name for x in schema if x.name != image_column and "binary" not in str(x.type)]
    for batch in batches:
        limits.check_free_space(folder, batch.nbytes, "the next images", "Free some space")
        for column in others:
            values = batch[column].to_pylist()
            if column in class_names:
                values = [None if x is None or x < 0 else class_names[column][x] for x in values]
            columns[column] += map(as_text, values)
        for cell in batch[image_column].to_pylist() if image_column else ():
            image = cell if isinstance(cell, dict) else {"bytes": cell}
            columns[STORED_PATH].append(image.get("path") or "")
            if image["bytes"] is None and image.get("path"):
                files.append(image["path"])
            else:
                file = folder / str(len(files))
                file.write_bytes(image["bytes"] or b"")
                files.append(str(file.absolute()))
    return columns, files if image_column else None


def _cached_table(
    name: str, stamp: object, schema: Any, batches: Iterator[Any], cache: Path, options: ReadOptions
) -> Table:
    image_column = _image_column(schema, name, options)
    folder = cache / "unpacked" / digest(stamp, image_column, str(cache.absolute()))
    columns, files = written_once(folder, partial(_unpack, schema, batches, image_column))
    return Table(name, columns, files=files)


def read_parquet(file: Path, name: str, cache: Path, options: ReadOptions) -> Table:
    import pyarrow
    from pyarrow import parquet

    try:
        opened = parquet.ParquetFile(file, buffer_size=2**20)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from error

    def batches() -> Iterator[Any]:
        try:
            yield from opened.iter_batches(BATCH_SIZE)
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{name} cannot be read as Parquet: {error}") from error

    with opened:
        row_groups = map(opened.metadata.row_group, range(opened.num_row_groups))
        unpacked_bytes = sum(group.total_byte_size for group in row_groups)
        if unpacked_bytes > limits.max_unpacked_bytes(file.stat().st_size):
            raise InputError(
                f"{name} expands more than the limit of {limits.MAX_COMPRESSION_RATIO} times."
            )
        schema = opened.schema_arrow
        try:
            table = _cached_table(name, identity(file), schema, batches(), cache, options)
        except (LookupError, TypeError, json.JSONDecodeError) as error:
            raise InputError(f"{name} does not hold what its header says: {error!r}.") from error
    table.files = table.files and [str(file.parent / path) for path in table.files]
    return table


@lru_cache(1)  # A command reads its data several times, and each load asks the Hub.
def _load_from_hub(name: str, cache: Path) -> Any:
    datasets = import_extra("datasets", "data.hub")
    repository, _, configuration = name.partition(":")
    try:
        return datasets.load_dataset(repository, configuration or None, cache_dir=str(cache))
    except Exception as error:  # The library's errors have no common base.
        raise InputError(
            f"data.hub={name} cannot be loaded: {error}\nName a configuration as owner/name:its_"
            "name. With a copy of its files at hand, give their folder as data.path."
        ) from error


def read_hub(name: str, cache: Path, options: ReadOptions) -> dict[str, Table]:
    """Return a table for each split, under the data set's own name for it."""
    tables = {}
    for split, rows in _load_from_hub(name, (cache / "hub").absolute()).items():
        stamp = [identity(file["filename"]) for file in rows.cache_files]
        batches, schema = rows.with_format("arrow").iter(BATCH_SIZE), rows.features.arrow_schema
        tables[str(split)] = _cached_table(
            f"{name}/{split}", stamp, schema, batches, cache, options
        )
    return tables
