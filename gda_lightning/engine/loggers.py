"""Lightning loggers for metrics.csv, which is always written, and for W&B."""

import csv
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from gda_lightning.engine.tracking import wandb_run
from gda_lightning.store.files import atomic

SAVE_EVERY_SECONDS = 30


def worth_logging(trainer: Trainer, step: int) -> bool:
    """Tell whether a logger or a callback will read what this step logs.

    Lightning's `log` takes a twentieth of a small network's step, also when it writes nothing.
    """
    every = trainer.log_every_n_steps  # type: ignore[attr-defined]
    return not step or trainer.is_last_batch or bool(every and (step + 1) % every == 0)


class MetricsCsv(Logger):
    """Writes one row for each step. Lightning's CSVLogger would erase a resumed run's rows."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.rows: dict[int, dict[str, Any]] = {}
        self._saved_at = monotonic()

    @property
    def name(self) -> str:
        return "metrics"

    @property
    def version(self) -> int:
        return 0

    def resume(self, step: int) -> None:
        """Read back the rows up to `step`, where the run continues."""
        if self.path.exists():
            with self.path.open(newline="") as file:
                rows = {int(row["step"]): row for row in csv.DictReader(file)}
            self.rows = {number: row for number, row in rows.items() if number <= step}

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing, since the run's config.yaml holds the hyperparameters."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.setdefault(step or 0, {"step": step or 0}).update(metrics)

    @rank_zero_only
    def finalize(self, status: str) -> None:
        rows = [self.rows[step] for step in sorted(self.rows)]
        columns = dict.fromkeys(["step", *(key for row in rows for key in row)])
        with atomic(self.path) as temporary, temporary.open("w", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(rows)
        self._saved_at = monotonic()

    def save(self) -> None:
        """Rewrite the file now and then. Lightning calls this after every logged step."""
        if monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
            self.finalize("running")


@contextmanager
def wandb_logger(
    out: Path, keys: Mapping[str, Any], config: dict[str, Any]
) -> Iterator[WandbLogger]:
    """Yield Lightning's logger for a new W&B run, whose charts count training steps."""
    with wandb_run(out, keys, config=config) as run:
        run.define_metric("trainer/global_step")
        run.define_metric("*", step_metric="trainer/global_step")
        yield WandbLogger(experiment=run, save_dir=out.resolve())
