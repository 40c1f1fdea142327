"""report.html: one file that needs nothing else, and in which users' text stays text."""

import base64
import csv
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from gda_lightning.files.storage import atomic
from gda_lightning.report import study_text
from gda_lightning.report.study_figures import draw_accuracy, draw_gaps

Row = dict[str, Any]


def _embedded(file: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()


def _figures(results: Row) -> dict[str, str]:
    found = {}
    with tempfile.TemporaryDirectory(prefix="gda-") as folder:
        for name, draw in (("accuracy", draw_accuracy), ("gaps", draw_gaps)):
            draw(results, file := Path(folder, f"{name}.png"))
            found[name] = _embedded(file)
    return found


def _samples(results: Row, out: Path) -> dict[str, Row]:
    """For each generator, the pictures of its largest cell."""
    rows = sorted(results["screening"] + results["cells"][::-1], key=lambda row: row["m_G"])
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
    template = (files("gda_lightning.report") / "study.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        results=results,
        text=study_text,
        figures=_figures(results) if results["arms"] else None,
        samples=_samples(results, out),
        published=published_table(results) if results["study"]["published"] else None,
    )
    with atomic(out / "report.html") as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
