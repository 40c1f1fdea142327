"""Writes a report.html. The page needs no other file, and users' text stays text in it."""

import base64
import shlex
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gda_lightning.errors import counted
from gda_lightning.report import words
from gda_lightning.store.files import atomic

REPORT = "report.html"


def embedded(file: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()


@cache
def _templates() -> Environment:
    loader = PackageLoader("gda_lightning.report", "templates")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)


def write_page(template: str, out: Path, pictures: Iterable[str], **values: Any) -> None:
    """Fill in the template, which gets the `pictures` that are in `out`, by their stems."""
    files = (out / name for name in pictures)
    page = (
        _templates()
        .get_template(template)
        .render(
            words=words,
            counted=counted,
            pictures={file.stem: embedded(file) for file in files if file.exists()},
            folder=shlex.quote(f"run={out}"),
            **values,
        )
    )
    with atomic(out / REPORT) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
