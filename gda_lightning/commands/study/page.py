"""report.html: one file that needs nothing else, and in which users' text stays text."""

import base64
import csv
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from gda_lightning.commands.study import answer as study_answer
from gda_lightning.commands.study import summary as study_text
from gda_lightning.commands.study.figures import draw_accuracy, draw_gains, draw_gaps
from gda_lightning.report import words as study_words
from gda_lightning.report.limit_text import limit_lines
from gda_lightning.store.files import atomic, read_json
from gda_lightning.store.results import RESULTS

Row = dict[str, Any]
PICTURES = ("confusion.png", "mistakes.png", "classes.png", "gains.png", "accuracy.png", "gaps.png")


def _embedded(file: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()


def _pictures(results: Row, out: Path) -> dict[str, str]:
    if results["study"]["protocol"] == "tuned":
        if any(row["gain"] is not None for row in results["arms"]):
            draw_gains(results, out / "gains.png")
    elif results["arms"]:
        draw_accuracy(results, out / "accuracy.png")
        draw_gaps(results, out / "gaps.png")
    found = (out / name for name in PICTURES)
    return {file.stem: _embedded(file) for file in found if file.exists()}


def _limit(results: Row, out: Path) -> list[str]:
    """On the error of the classifier that is handed over."""
    if not (chosen := results.get("deployed")) or results["test_halved"]:
        return []
    lines = limit_lines(read_json(out / chosen["run"] / RESULTS))[1:]
    return [" ".join(x.split()).removesuffix(".") for x in lines]


def _samples(results: Row, out: Path) -> dict[str, Row]:
    """For each generator, the pictures of its largest cell."""
    rows = sorted(results["cells"], key=lambda row: (row["m_G"], -row["seed"]))
    largest = {row["generator"]: row for row in rows if row["m_G"]}
    return {
        name: {
            "copy_rate": row["copy_rate"],
            **{x: _embedded(out / row["run"] / f"{x}.png") for x in ("samples", "neighbours")},
        }
        for name, row in largest.items()
    }


def published_table(results: Row) -> list[list[str]]:
    """Our test accuracy, then the paper's. A grid of as many sizes is matched in order."""
    file = files("gda_lightning.configs") / "experiment" / f"{results['study']['published']}.csv"
    theirs = {
        (row["generator"], row["model"], row["augment"], int(row["m_G"])): float(row["accuracy"])
        for row in csv.DictReader(file.read_text().splitlines())
    }
    ours = {
        (row["generator"], row["model"], row["augment"], row["m_G"]): 100 * row["test_accuracy"]
        for row in results["arms"]
        if "overrides" not in row
    }
    sizes, their_sizes = (sorted({key[3] for key in table}) for table in (ours, theirs))
    pairs = list(zip(sizes, their_sizes if len(sizes) == len(their_sizes) else sizes, strict=True))

    def shown(table: dict[Any, float], *key: Any) -> str:
        return f"{table[key]:.2f}" if key in table else "none"

    table = [["m_G: ours (published)", *(f"{mine:,}\n({other:,})" for mine, other in pairs)]]
    for generator, *recipe in sorted({key[:3] for key in ours if key[3]}):
        table.append([", ".join([generator, *recipe])])
        for mine, other in pairs:
            here = shown(ours, generator if mine else "none", *recipe, mine)
            table[-1].append(f"{here}\n({shown(theirs, generator, *recipe, other)})")
    return table


def write_report(results: Row, out: Path) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = (files("gda_lightning.commands.study") / "study.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        results=results,
        text=study_text,
        answer=study_answer,
        is_grid=results["study"]["protocol"] == "grid",
        words=study_words,
        pictures=_pictures(results, out),
        limit=_limit(results, out),
        folder=shlex.quote(f"run={out}"),
        samples=_samples(results, out),
        published=published_table(results) if results["study"]["published"] else None,
    )
    with atomic(out / "report.html") as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
