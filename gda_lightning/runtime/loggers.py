"""metrics.csv, which is always written, and W&B."""

import csv
import logging
import netrc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import urlparse

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from gda_lightning.files.storage import atomic

log = logging.getLogger(__name__)
SAVE_EVERY_SECONDS = 30


def worth_logging(trainer: Trainer, step: int) -> bool:
    """Whether the loggers, or callbacks at an epoch's end, will read what this step logs.

    Lightning's `log` takes a twentieth of a small network's step, also when it writes nothing.
    """
    every = trainer.log_every_n_steps  # type: ignore[attr-defined]
    return not step or trainer.is_last_batch or bool(every and (step + 1) % every == 0)


class MetricsCsv(Logger):
    """One row per step. Lightning's CSVLogger would erase the rows of a resumed run."""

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
        if self.path.exists():
            with self.path.open(newline="") as file:
                rows = {int(row["step"]): row for row in csv.DictReader(file)}
            self.rows = {number: row for number, row in rows.items() if number <= step}

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The run's config.yaml holds these."""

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
        """Lightning asks after every logged step, so rewrite the file at a bounded rate."""
        if monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
            self.finalize("running")


def _has_wandb_credentials() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False


@contextmanager
def _environment_defaults(values: dict[str, str]) -> Iterator[None]:
    added = {key: value for key, value in values.items() if key not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for key in added:
            os.environ.pop(key, None)


@contextmanager
def wandb_logger(
    out: Path, arguments: Mapping[str, Any], config: dict[str, Any]
) -> Iterator[WandbLogger]:
    """A new W&B run, also when training resumes: syncing a resumed one erases its history."""
    folder = out.resolve()
    mode = os.environ.get("WANDB_MODE", "online")
    if mode == "online" and not _has_wandb_credentials():
        mode = "offline"
    defaults = {f"WANDB_{kind}_DIR": str(folder / "wandb") for kind in ("CACHE", "DATA", "CONFIG")}
    if mode != "online":
        defaults["WANDB_ERROR_REPORTING"] = "false"
    with _environment_defaults(defaults):
        import wandb

        def start(mode: Any) -> Any:
            return wandb.init(
                **{**arguments, "name": arguments["name"] or folder.name},
                dir=folder,
                config=config,
                mode=mode,
                reinit="create_new",
                settings=wandb.Settings(silent=True, console="off"),
            )

        try:
            run = start(mode)
        except wandb.errors.Error as error:
            log.warning("W&B could not start online: %s", error)
            run = start(mode := "offline")
        if mode == "online":
            log.info("W&B run: %s", run.url)
        elif mode == "offline":
            log.info("W&B is offline. To upload the run: wandb sync %s", Path(run.dir).parent)
        run.define_metric("trainer/global_step")
        run.define_metric("*", step_metric="trainer/global_step")
        status = 1
        try:
            yield WandbLogger(experiment=run, save_dir=folder)
            status = 0
        finally:
            run.finish(exit_code=status)
            if wandb.run is None:
                wandb.teardown()  # Its service would keep writing logs under this run's folder.
