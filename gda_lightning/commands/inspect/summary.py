"""The lines that `gda inspect` prints, from its results alone."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gda_lightning.errors import counted

MAX_CLASSES_LISTED = 40
EXAMPLES = 3
MIN_UNEVEN_RATIO = 1.5
FITTED = {"stretch": "stretched", "pad": "padded", "crop": "centre-cropped"}
DUPLICATES = {
    "identical": "in two splits",
    "near": "nearly the same in two splits",
    "labelled_differently": "identical with different labels",
}


def _one_line(text: str) -> str:
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(x) in "WF") for x in text)


def _class_table(results: Mapping[str, Any]) -> list[str]:
    counts, classes = results["counts"], list(map(_one_line, results["classes"]))
    rows = [("", "class", list(counts))]
    for number, name in enumerate(classes[:MAX_CLASSES_LISTED]):
        rows.append((str(number), name, [f"{x[number]:,}" for x in counts.values()]))
    more = len(classes) - MAX_CLASSES_LISTED
    if more > 0:
        rest = [f"{sum(x[MAX_CLASSES_LISTED:]):,}" for x in counts.values()]
        rows.append(("", f"{more:,} more", rest))
    rows.append(("", "all", [f"{sum(x):,}" for x in counts.values()]))
    if results["groups"]:
        rows.append(("", "groups", [f"{results['groups'][split]:,}" for split in counts]))
    width = max(_width(name) for _, name, _ in rows)
    return [
        f"{number:>4}  {name}{' ' * (width - _width(name))}" + "".join(f"{x:>12}" for x in cells)
        for number, name, cells in rows
    ]


def _as_size(size: list[int]) -> str:
    return "x".join(map(str, size))


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _pixel_lines(results: Mapping[str, Any]) -> list[str]:
    sizes, preparation = results["sizes"], results["preparation"]
    stored, seen = f"all {_as_size(sizes['median'])}", _as_size(preparation["shape"])
    if sizes["distinct"] > 1:
        stored = (
            f"{_as_size(sizes['smallest'])} to {_as_size(sizes['largest'])}, "
            f"median {_as_size(sizes['median'])}, "
            f"up to {sizes['elongation']:g} times as long as wide"
        )
    if sizes["distinct"] > 1 or sizes["median"] != preparation["shape"][:2]:
        seen += f", {FITTED[preparation['fit']]}. data.size and data.fit change that"
    formats = f" ({_tally(results['formats'])})" if results["formats"] else ""
    return [
        f"Sizes (height x width): {stored}.",
        f"Depth: {_tally(results['depths'])}{formats}.",
        f"The network sees {seen}.",
    ]


def inspection_lines(results: Mapping[str, Any]) -> list[str]:
    ratio = results["imbalance"]
    balance = "even" if ratio < MIN_UNEVEN_RATIO else "uneven"
    lines = [
        f"Layout: {_one_line(results['layout'])}.",
        "",
        *_class_table(results),
        "",
        f"The {len(results['classes']):,} classes are {balance}: {ratio:g} to 1 in training.",
        *_pixel_lines(results),
        "Groups: none lies in two splits."
        if results["groups"]
        else "Groups: none; see data.group.",
    ]
    repeats = {
        DUPLICATES[kind]: x["count"] for kind, x in results["duplicates"].items() if x["count"]
    }
    lines.append(f"Duplicates: {_tally(repeats) or 'none found'}.")
    left_out = sum(kind["count"] for kind in results["left_out"])
    lines.append(f"Left out: {counted(left_out, 'file')}.")
    for kind in results["left_out"]:
        examples = ", ".join(kind["files"][:EXAMPLES]) + ", ..." * (kind["count"] > EXAMPLES)
        lines.append(_one_line(f"  {kind['count']:,} ({kind['reason']}): {examples}"))
    notes = [*results["notes"], *(f"Warning: {text}" for text in results["warnings"])]
    return lines + list(map(_one_line, notes))


def summary(results: dict[str, Any], folder: Path) -> list[str]:
    return [*inspection_lines(results), f"As the network will see them: {folder / 'classes.png'}"]
