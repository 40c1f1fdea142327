"""One run: what its steps share, and the folder that they write to."""

import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from PIL import Image
from pytorch_lightning.loggers import Logger

from gda_lightning.classifier.learner import Learner, Plan
from gda_lightning.data.duplicates import Duplicates
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.resizing import resampling
from gda_lightning.data.splits import Dataset
from gda_lightning.engine import VERSION
from gda_lightning.engine.fitting import FINAL_CHECKPOINT, Session
from gda_lightning.engine.loggers import wandb_logger
from gda_lightning.engine.ranks import Ranks
from gda_lightning.generators.sources import Source
from gda_lightning.pools.pool import Pool
from gda_lightning.run.config import RunSettings
from gda_lightning.run.plan import learner_for, make_plan
from gda_lightning.store.files import atomic
from gda_lightning.store.results import RESULTS
from gda_lightning.store.run_folder import Inputs, claimed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunFacts:
    """What the results of every run start with."""

    data: str
    classes: list[str]
    generator: str
    m_S: int
    m_G: int
    seed: int
    world_size: int
    computed_in: int | str
    heldout_split: str
    preparation: Preparation
    notes: list[str]
    seconds: dict[str, float]
    warnings: list[str]
    warning_kinds: list[str]  # One for each warning, by which a study merges those of its trials.
    versions: dict[str, str]


@dataclass(frozen=True)
class Run:
    """A run's inputs and plan, which never change, and the notes and timings that it gathers."""

    settings: RunSettings
    data: Dataset
    source: Source | None
    plan: Plan
    ranks: Ranks
    loggers: list[Logger] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    warning_kinds: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    _session_folders: set[Path] = field(default_factory=set)

    @classmethod
    def planned(
        cls, settings: RunSettings, data: Dataset, source: Source | None, ranks: Ranks
    ) -> Self:
        """Return the run under rank 0's plan, with no more synthetic images than there are."""
        if source and isinstance(pool := source.origin, Pool) and settings.mG > len(pool.samples):
            settings = replace(settings, mG=len(pool.samples), out=settings.folder)
        plan = ranks.share(make_plan(settings, data, settings.folder) if ranks.leads else None)
        assert plan is not None
        return cls(settings, data, source, plan, ranks.in_precision(plan.precision))

    @property
    def out(self) -> Path:
        return self.settings.folder

    @property
    def learner(self) -> Learner:
        return learner_for(self.settings, self.plan)

    @property
    def resampling(self) -> str:
        """How the real images were resized for the generator."""
        return resampling(self.data, (self.source.real if self.source else self.data).train.shape)

    @cached_property
    def duplicates(self) -> Duplicates:
        return self.data.duplicates(self.data.may_hold_near_copies)

    def unless_finished(
        self, work: Callable[[], Any], inputs: Inputs | None = None
    ) -> dict[str, Any]:
        """Claim the folder, call `work` on every rank, and return what results.json then holds.

        Call it after all checks of the input, so that a mistake leaves no folder behind.
        """
        settings, ranks = self.settings, self.ranks
        inputs = {**self.data.digests(), **(inputs or {})}
        if weights := settings.model.files_digest():
            inputs["model's files"] = weights
        if self.source:
            inputs["generator"] = self.source.identity
        claim = claimed(settings, self.out, inputs, self.plan.precision)
        with ExitStack() as stack:
            if ranks.share(ranks.leads and stack.enter_context(claim)):
                log.info("This run is already finished.")
                return ranks.written_once(self.out / RESULTS, work)
            if not settings.data.is_public:
                log.info("%s", self.data.describe())
                for note in self.data.notes(self.duplicates):
                    if note.warning:
                        self.warn(note.kind, note.text)
                    else:
                        self.tell(note.text)
            if ranks.leads:
                self.data.write_groups(self.out)
            if ranks.leads and settings.logger == "wandb":
                logged = settings.as_plain() | {"out": str(self.out)}
                self.loggers.append(
                    stack.enter_context(wandb_logger(self.out, logged["wandb"], logged))
                )
            results = ranks.written_once(self.out / RESULTS, work)
            if ranks.leads:  # The stored classifiers now stand in for the final checkpoints.
                for folder in self._session_folders:
                    (folder / FINAL_CHECKPOINT).unlink(missing_ok=True)
                    with suppress(OSError):
                        (folder / FINAL_CHECKPOINT).parent.rmdir()
            return results

    def facts(self) -> RunFacts:
        return RunFacts(
            data=self.data.name,
            classes=self.data.classes,
            generator=self.settings.generator.name,
            m_S=len(self.data.train),
            m_G=self.settings.mG,
            seed=self.settings.seed,
            world_size=self.ranks.world_size,
            computed_in=self.plan.precision,
            heldout_split=self.data.heldout_split,
            preparation=self.data.preparation,
            notes=self.notes,
            seconds=self.seconds,
            warnings=self.warnings,
            warning_kinds=self.warning_kinds,
            versions=versions(),
        )

    def session(self, folder: Path, logged: bool = True) -> Session:
        self._session_folders.add(folder)
        every, loggers = self.settings.checkpoint_every, self.loggers if logged else ()
        return Session(self.ranks, folder, self.settings.seed, every, loggers)

    def tell(self, message: str) -> None:
        self.notes.append(message)
        log.info("%s", message)

    def warn(self, kind: str, message: str) -> None:
        """Warn the user now and in the results. `kind` names the fault, whatever its figures."""
        self.warning_kinds.append(kind)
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


def versions() -> dict[str, str]:
    return {
        "gda_lightning": VERSION,
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "pytorch-lightning", "numpy")},
    }
