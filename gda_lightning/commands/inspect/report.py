"""The lines that `gda inspect` prints, from its results alone."""

import unicodedata
from collections.abc import Mapping
from typing import Any

MOST_CLASSES_LISTED, EXAMPLES = 40, 3
UNEVEN_FROM = 1.5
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


def _class_table(found: Mapping[str, Any]) -> list[str]:
    counts, classes = found["counts"], list(map(_one_line, found["classes"]))
    rows = [("", "class", list(counts))]
    for number, name in enumerate(classes[:MOST_CLASSES_LISTED]):
        rows.append((str(number), name, [f"{x[number]:,}" for x in counts.values()]))
    if (more := len(classes) - MOST_CLASSES_LISTED) > 0:
        rest = [f"{sum(x[MOST_CLASSES_LISTED:]):,}" for x in counts.values()]
        rows.append(("", f"{more:,} more", rest))
    rows.append(("", "all", [f"{sum(x):,}" for x in counts.values()]))
    if found["groups"]:
        rows.append(("", "groups", [f"{found['groups'][split]:,}" for split in counts]))
    width = max(_width(name) for _, name, _ in rows)
    return [
        f"{number:>4}  {name}{' ' * (width - _width(name))}" + "".join(f"{x:>12}" for x in cells)
        for number, name, cells in rows
    ]


def _by(size: list[int]) -> str:
    return "x".join(map(str, size))


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _pixel_lines(found: Mapping[str, Any]) -> list[str]:
    sizes, preparation = found["sizes"], found["preparation"]
    stored, seen = f"all {_by(sizes['median'])}", _by(preparation["shape"])
    if sizes["distinct"] > 1:
        stored = (
            f"{_by(sizes['smallest'])} to {_by(sizes['largest'])}, median {_by(sizes['median'])}, "
            f"up to {sizes['elongation']:g} times as long as wide"
        )
    if sizes["distinct"] > 1 or sizes["median"] != preparation["shape"][:2]:
        seen += f", {FITTED[preparation['fit']]}. data.size and data.fit change that"
    formats = f" ({_tally(found['formats'])})" if found["formats"] else ""
    return [
        f"Sizes (height x width): {stored}.",
        f"Depth: {_tally(found['depths'])}{formats}.",
        f"The network sees {seen}.",
    ]


def inspection_lines(found: Mapping[str, Any]) -> list[str]:
    ratio = found["imbalance"]
    balance = "even" if ratio < UNEVEN_FROM else "uneven"
    lines = [
        f"Layout: {_one_line(found['layout'])}.",
        "",
        *_class_table(found),
        "",
        f"The {len(found['classes']):,} classes are {balance}: {ratio:g} to 1 in training.",
        *_pixel_lines(found),
        "Groups: none lies in two splits." if found["groups"] else "Groups: none; see data.group.",
    ]
    repeats = {
        DUPLICATES[kind]: x["count"] for kind, x in found["duplicates"].items() if x["count"]
    }
    lines.append(f"Duplicates: {_tally(repeats) or 'none found'}.")
    lines.append(f"Left out: {sum(x['count'] for x in found['left_out']):,} file(s).")
    for kind in found["left_out"]:
        examples = ", ".join(kind["files"][:EXAMPLES]) + ", ..." * (kind["count"] > EXAMPLES)
        lines.append(_one_line(f"  {kind['count']:,} ({kind['reason']}): {examples}"))
    said = [*found["notes"], *(f"Warning: {text}" for text in found["warnings"])]
    return lines + list(map(_one_line, said))
