"""plan.json: a study's timings, and each decision that rested on them.

A resumed study reads its earlier decisions back, so a busier machine does not change them.
"""

import math
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from gda_lightning.commands.study.config import StudySettings
from gda_lightning.store.files import read_json
from gda_lightning.store.results import as_json, write_results

T = TypeVar("T")
PLAN = "plan.json"
USUAL_MINUTES = {False: 20.0, True: 60.0}  # without and with a GPU


def planned_minutes(settings: StudySettings) -> float | None:
    if not isinstance(minutes := settings.study.minutes, str):
        return minutes
    # What is timed here says nothing of a cluster's nodes and its queue.
    return None if settings.study.launcher == "slurm" else USUAL_MINUTES[settings.trainer.on_gpu]


class Budget:
    """`request` is what was asked for. Another request, as in widening, gets a fresh budget."""

    def __init__(
        self, file: Path | None, request: str, minutes: float | None, began: float
    ) -> None:
        stored = read_json(file) if file and file.exists() else {}
        self.file, self._began = file, began
        self.state: dict[str, Any] = {"request": request, "minutes": minutes, "spent_seconds": 0.0}
        self.state |= {"timings": {}, "cell_seconds": {}, "decisions": {}}
        kept = self.state if stored.get("request") == request else ("timings", "cell_seconds")
        self.state |= {name: stored[name] for name in kept if name in stored}
        self.spent_elsewhere: float = self.state["spent_seconds"]

    @property
    def minutes(self) -> float | None:
        return self.state["minutes"]

    @property
    def spent(self) -> float:
        return self.spent_elsewhere + monotonic() - self._began

    @property
    def left(self) -> float:
        return math.inf if self.minutes is None else 60 * self.minutes - self.spent

    def remembered(self, section: str, name: str, work: Callable[[], T]) -> T:
        """`work` gives JSON values."""
        if name not in self.state[section]:
            self.state[section][name] = as_json(work())
            self.save()
        return self.state[section][name]

    def save(self) -> None:
        if self.file:
            write_results(self.file, self.state | {"spent_seconds": round(self.spent, 1)})
