"""The one place where typed results become JSON."""

import json
import math
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from gda_lightning.store.files import FORMAT, atomic

RESULTS = "results.json"
ANSWERS = "answers.npz"  # It holds the predictions for the held-out images.
INLINE = {"inline": True}  # A field's metadata: its own fields stand in its place.
IF_ANY = {"if_any": True}  # Leave the field out when it is empty.


def as_json(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so they become null."""
    if hasattr(value, "as_dict"):
        return as_json(value.as_dict())
    if is_dataclass(value):
        found: dict[str, Any] = {}
        for field in fields(value):
            item = as_json(getattr(value, field.name))
            if item or field.metadata != IF_ANY:
                found |= item if field.metadata == INLINE else {field.name: item}
        return found
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def stored_form(results: Any) -> dict[str, Any]:
    return {"format": FORMAT, **as_json(results)}


def write_results(path: Path, results: Any) -> None:
    with atomic(path) as temporary:
        text = json.dumps(stored_form(results), indent=2, allow_nan=False)
        temporary.write_text(text + "\n", encoding="utf-8")


@dataclass(frozen=True)
class Finished:
    """A command's folder, and what its results.json holds, whichever release wrote that."""

    folder: Path
    results: dict[str, Any]
