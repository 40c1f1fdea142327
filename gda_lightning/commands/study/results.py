"""What a study's results.json holds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gda_lightning.commands.study.arms import Arm
from gda_lightning.commands.study.cell import Cell
from gda_lightning.commands.study.config import Study
from gda_lightning.commands.study.intervals import Interval, ToSettle
from gda_lightning.commands.study.more_labels import MoreLabels
from gda_lightning.metrics.scores import Scores
from gda_lightning.store.results import IF_ANY, INLINE

HOW_IT_RUNS = ("workers", "launcher", "slurm", "dry_run")


def study_keys(study: Study) -> dict[str, Any]:
    """Return the `study.*` keys that say what is compared."""
    silent = [*HOW_IT_RUNS, *(["arms"] if study.arms == ({},) else [])]
    return {name: x for name, x in study.as_plain().items() if name not in silent}


@dataclass(frozen=True)
class ArmName:
    generator: str
    m_G: int
    model: str
    augment: str
    overrides: dict[str, Any] = field(metadata=IF_ANY)

    @classmethod
    def of(cls, arm: Arm) -> "ArmName":
        return cls(arm.generator, arm.m_G, arm.model, arm.augment, arm.overrides)


@dataclass(frozen=True)
class CellName:
    arm: ArmName = field(metadata=INLINE)
    seed: int
    run: str  # Its folder, within the study's.

    @classmethod
    def of(cls, cell: Cell) -> "CellName":
        return cls(
            ArmName.of(cell.arm), cell.settings.seed, Path(*cell.folder.parts[-2:]).as_posix()
        )


@dataclass(frozen=True)
class CellRow:
    cell: CellName = field(metadata=INLINE)
    steps: int
    scores: dict[str, float] = field(metadata=INLINE)  # As validation_accuracy, and for the metric.
    gap: float
    divergence: float | None
    mixed: float | None
    bound_total: float
    bound_label: str
    bound_vacuous: bool
    copy_rate: float | None
    seconds: float


@dataclass(frozen=True)
class ArmRow:
    """`over_seeds` has the mean of each figure of its cells, and each score's `_sd`."""

    arm: ArmName = field(metadata=INLINE)
    seeds: int
    steps: int
    run: str
    over_seeds: dict[str, float | None] = field(metadata=INLINE)
    bound_label: str
    bound_vacuous: bool
    gain: Interval = field(metadata=INLINE)


@dataclass(frozen=True)
class Recommendation:
    arm: ArmName = field(metadata=INLINE)
    gain: Interval = field(metadata=INLINE)
    scores: dict[str, float] = field(
        metadata=INLINE
    )  # As test_accuracy and baseline_test_accuracy.
    run: str
    command: str


@dataclass(frozen=True)
class PerClass:
    arm: ArmName = field(metadata=INLINE)
    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class Findings:
    arms: list[ArmRow]
    cells: list[CellRow]
    warnings: list[str]
    verdict: str | None = None
    recommendation: Recommendation | None = None
    to_settle: ToSettle | None = None
    per_class: PerClass | None = None


@dataclass(frozen=True)
class Failure:
    cell: CellName = field(metadata=INLINE)
    error: str | None


@dataclass(frozen=True)
class Cost:
    steps: int
    full_grid_steps: int
    seconds: float


@dataclass(frozen=True)
class TriedBaseline:
    """`score` is on the validation images. The gain is the leading synthetic arm's over it."""

    arm: ArmName = field(metadata=INLINE)
    lr: float | None
    weight_decay: float | None
    penalty: float | None
    steps: int
    seeds: int
    score: float
    lead: Interval = field(metadata=INLINE)


@dataclass(frozen=True)
class Baselines:
    best: TriedBaseline
    tried: list[TriedBaseline]


@dataclass(frozen=True)
class Validation:
    folds: int
    repeats: int
    images: int
    groups: int | None


@dataclass(frozen=True)
class Deployed:
    """The refitted winner. `score` is the study's metric on the test images, with 95% limits."""

    cell: CellName = field(metadata=INLINE)
    network: str
    images: int
    steps: int
    score: float
    score_low: float
    score_high: float
    test: Scores


@dataclass(frozen=True)
class LeftOut:
    what: str
    why: str


@dataclass(frozen=True)
class Time:
    planned_minutes: float | None
    minutes: float


@dataclass(frozen=True)
class StudyResults:
    """`leader` is the synthetic arm that came nearest, and `validation_gain` its gain over the
    best baseline. `rules_out` is that interval's upper end. `test_gain` is the same pair's on the
    test images, whatever the verdict.
    """

    data: str
    classes: list[str]
    m_S: int
    metric: str  # Of the gains and the verdict.
    study: dict[str, Any]  # Its keys.
    arms_tried: int
    test_halved: bool
    images: dict[str, int] | None
    findings: Findings = field(metadata=INLINE)
    failed: list[Failure]
    cost: Cost
    command: str
    versions: dict[str, str]
    validation: Validation
    baseline: Baselines | None
    leader: ArmName | None
    validation_gain: Interval | None
    rules_out: float | None
    test_gain: Interval | None
    deployed: Deployed | None
    more_labels: MoreLabels | None
    efficient_size: Any
    left_out: list[LeftOut]
    time: Time
    screening: tuple[()] = ()  # It is always empty, and stays because no field is ever removed.
