"""What the steps of one run share."""

import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

from PIL import Image
from pytorch_lightning.loggers import Logger

from gda_lightning import __version__
from gda_lightning.datamodules.splits import Dataset
from gda_lightning.files.storage import atomic
from gda_lightning.quality.features import Features
from gda_lightning.runtime.fitting import Session
from gda_lightning.runtime.ranks import Ranks
from gda_lightning.settings import Config

log = logging.getLogger(__name__)


@dataclass
class Run:
    config: Config
    data: Dataset
    ranks: Ranks
    features: Features | None
    loggers: list[Logger] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def out(self) -> Path:
        return Path(self.config["out"])

    def session(self, folder: Path, logged: bool = True) -> Session:
        loggers = self.loggers if logged else ()
        return Session(
            self.ranks, folder, self.config["seed"], self.config["checkpoint_every"], loggers
        )

    def warn(self, message: str) -> None:
        """Tell the user now, and keep it for the results."""
        self.warnings.append(message)
        log.warning("%s", message)

    def log_metrics(self, metrics: dict[str, float | None], step: int) -> None:
        for logger in self.loggers:
            logger.log_metrics({key: x for key, x in metrics.items() if x is not None}, step)

    def log_picture(self, name: str) -> None:
        for logger in self.loggers:
            if hasattr(logger, "log_image"):
                logger.log_image(name, [str(self.out / f"{name}.png")])

    def save_picture(self, name: str, picture: Image.Image) -> None:
        with atomic(self.out / f"{name}.png") as temporary:
            picture.save(temporary)
        self.log_picture(name)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self.seconds[stage] = round(self.seconds.get(stage, 0) + perf_counter() - start, 2)

    @staticmethod
    def versions() -> dict[str, str]:
        return {
            "gda_lightning": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in ("torch", "pytorch-lightning", "numpy")},
        }
