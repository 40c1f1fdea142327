"""Writes keys.md from the settings' fields, and api.md from the public docstrings."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from gda_lightning.commands.reference import sections
from gda_lightning.commands.table import COMMANDS

PUBLIC = ("", ".datamodules", ".callbacks", ".classifier", ".generators", ".components", ".theory")
# These members of public classes serve the framework itself, and may change.
INTERNAL = {
    *("DataSettings.decodes_at_the_models_side", "GeneratorSettings.resolved_for"),
    *("ModelSettings.files_digest", "ModelSettings.how_trained", "GapMonitor.measure"),
    *("ImageSet.is_stored", "ImageSet.with_rows_of", "Parts.given", "Parts.with_splits"),
    *("Settings.check_undeclared", "Settings.declared", "rules.rule_for"),
}
MADE = "`make reference` writes this page from the code."


def _cell(text: str) -> str:
    return text.replace("|", "\\|")


def key_lines() -> Iterator[str]:
    yield f"# Keys\n\n{MADE} `gda VERB --help` shows the same."
    yield "[Configuration](configuration.md) has each data set's preset."
    yield "`by_preset` lists the values for `tiny`, `small` and `paper`."
    for verb, command in COMMANDS.items():
        yield f"\n## `gda {verb}`"
        for number, (heading, doc, rows) in enumerate(sections(command.kind)):
            yield from [f"\n### `{heading}`"] if number else []
            yield from [f"\n{doc}"] if doc else []
            yield from ["\n| Key | Default | Meaning |\n|---|---|---|"] if rows else []
            yield from (f"| `{x}` | `{_cell(y)}` | {_cell(z)} |" for x, y, z in rows)


def _signature(item: object) -> str:
    if not callable(item) or (inspect.isclass(item) and issubclass(item, Exception)):
        return ""
    listed = inspect.signature(item).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in listed if x.name not in ("self", "undeclared")]
    return re.sub(r"=\{.*\}|=<[^>]*>", "=...", str(inspect.Signature(bare)))


def _entry(name: str, item: object, depth: int) -> Iterator[str]:
    yield f"\n{'#' * depth} `{name}{_signature(item)}`"
    doc = inspect.cleandoc(item.__doc__ or "")
    summary, _, rest = ("" if doc.startswith(f"{name}(") else doc).partition("\n\n")
    yield from [f"\n{summary}"] if summary.strip() else []
    yield from [f"\n```text\n{rest}\n```"] if rest else []


def api_lines() -> Iterator[str]:
    yield f"# Public API\n\n{MADE} These names, the commands, the keys and the fields of"
    yield "`results.json` are stable. Everything else may change."
    for module in (import_module(f"gda_lightning{name}") for name in PUBLIC):
        yield f"\n## `{module.__name__}`\n\n{inspect.cleandoc(module.__doc__ or '')}"
        for name in module.__all__:
            yield from _entry(name, item := getattr(module, name), 3)
            is_listed = inspect.isclass(item) or inspect.ismodule(item)
            for member, found in vars(item).items() if is_listed else ():
                found = getattr(found, "fget", getattr(found, "__func__", found))
                ours = inspect.isfunction(found) and found.__module__.startswith("gda_lightning")
                is_public = not member.startswith("_") and f"{name}.{member}" not in INTERNAL
                if ours and found.__doc__ and is_public:
                    yield from _entry(f"{name}.{member}", getattr(item, member), 4)


def pages() -> dict[Path, str]:
    made = {"keys.md": key_lines(), "api.md": api_lines()}
    return {Path(__file__).with_name(name): "\n".join(lines) + "\n" for name, lines in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
